"""Benches, simulator runs and cycle measurement."""
