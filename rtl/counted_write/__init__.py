from .core import CountedWrite

__all__ = ["CountedWrite"]
