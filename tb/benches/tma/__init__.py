"""The verification of `tma`."""
