"""Watts and joules. Nothing is fitted to measured power, so every constant is assumed."""
