"""The golden matrix product again, compiled and threaded. Tests hold it to the plain one, bit for bit."""

from .tiles import compute_fast

__all__ = ["compute_fast"]
