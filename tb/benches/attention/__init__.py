"""The verification of `attention`."""
