"""Online softmax: the running maximum, the exponentials, the running sum, and the block that joins them."""

from .core import Softmax

__all__ = ["Softmax"]
