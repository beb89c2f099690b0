"""Watts and joules: what work draws, the clock that the power limit leaves, and what the building supplies."""
