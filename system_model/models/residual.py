"""Residual connections that do more than add a branch's output to one stream."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HyperConnection:
    """The residual is several streams. Each token chooses how its branch reads them, writes them and mixes them."""

    streams: int

    def params(self, hidden: int) -> int:
        """A projection of all the streams with its biases, and three scales."""
        return (2 + self.streams) * self.streams * (self.streams * hidden + 1) + 3

    def output_params(self, hidden: int) -> int:
        """The same for one last reading of the streams."""
        return self.streams * (self.streams * hidden + 1) + 1


@dataclass(frozen=True)
class AttentionResidual:
    """A branch reads a softmax-weighted sum of its own block of layers' outputs and of each earlier block's."""

    earlier_blocks: float
    """The mean over the model's branches, so that layers of one shape are still priced once."""

    @classmethod
    def in_blocks(cls, block_layers: int, depth: int) -> "AttentionResidual":
        """The embedding is the first block. Each closes between the two branches of the next one's first layer."""
        return cls(sum(-(-index // block_layers) + index // block_layers + 1 for index in range(depth)) / (2 * depth))

    def params(self, hidden: int) -> int:
        """A query and a norm."""
        return 2 * hidden


Residual = HyperConnection | AttentionResidual
