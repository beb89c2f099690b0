"""Thin commands over the Python functions."""
