"""The tensor copy unit: a descriptor cache, the set-up of a tile, and the walk over it."""

from .core import Tma

__all__ = ["Tma"]
