"""The golden matrix product and attention again, compiled and threaded. Tests hold them to the plain ones' bits."""

from .attention import attend_fast
from .tiles import compute_fast

__all__ = ["attend_fast", "compute_fast"]
