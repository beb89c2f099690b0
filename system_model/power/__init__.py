"""Watts and joules. No measured power is public, so every constant is assumed."""
