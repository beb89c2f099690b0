"""The verification of `exp_unit`."""
