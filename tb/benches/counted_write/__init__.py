"""The verification of `counted_write`."""
