"""The systolic tensor core: a cell, a mesh of cells, and the wrapper that skews and drains it."""

from .core import TensorCore

__all__ = ["TensorCore"]
