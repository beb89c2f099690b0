"""The commands on blocks, as Python functions."""
