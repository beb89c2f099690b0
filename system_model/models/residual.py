"""Residual connections that do more than add a branch's output to one stream."""

from typing import NamedTuple


class HyperConnection(NamedTuple):
    """The residual is several streams. Each token chooses how its branch reads them, writes them and mixes them."""

    streams: int

    @property
    def mixes(self) -> int:
        return (2 + self.streams) * self.streams

    def params(self, hidden: int) -> int:
        """A projection of all the streams with its biases, and three scales."""
        return self.mixes * (self.streams * hidden + 1) + 3

    def output_params(self, hidden: int) -> int:
        """The same for one last reading of the streams, where that is learned."""
        return self.streams * (self.streams * hidden + 1) + 1
