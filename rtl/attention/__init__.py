"""One attention head: the key-value cache, the score and value stages, and the block that joins them."""

from .core import Attention

__all__ = ["Attention"]
