"""The operations of each type of residual branch, in a file of its own."""
