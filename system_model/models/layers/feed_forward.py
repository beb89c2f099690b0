"""The dense feed-forward layer."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from ..reader import ConfigReader
from ..sublayer import Matrix, Split, Sublayer, divide


def feed_forward_matrices(hidden: int, width: int, gated: bool) -> dict[str, Matrix]:
    """The gate's projection is fused with the way up."""
    return {"up": Matrix(hidden, 2 * width if gated else width), "down": Matrix(width, hidden)}


@dataclass(frozen=True)
class FeedForward(Sublayer):
    checkpoint_modules = ("mlp", "feed_forward", "block_sparse_moe", "mixer", "ffn")
    checkpoint_names: ClassVar = {"up": ("up_proj", "gate_up_proj"), "down": ("down_proj",)}
    fused_names: ClassVar = {"up": (("gate_proj", "gate_up_proj"),)}

    width: int
    gated: bool = True

    def matrices(self) -> dict[str, Matrix]:
        return feed_forward_matrices(self.hidden, self.width, self.gated)

    def checkpoint_parts(self, experts: Collection[int]) -> dict[str, list[list[str]]]:
        return {name: parts if self.gated else parts[:1] for name, parts in super().checkpoint_parts(experts).items()}

    def unfused_matrices(self) -> Iterator[tuple[str, Matrix]]:
        yield from feed_forward_matrices(self.hidden, self.width, gated=False).items()

    def shard(self, split: Split) -> Self:
        return replace(self, width=divide(self.width, "feed-forward columns", split.tp, "tp"))

    def describe(self) -> str:
        kind = "gated feed-forward" if self.gated else "feed-forward"
        return f"{kind}: width {self.width}"


def read_feed_forward(reader: ConfigReader, _index: int) -> FeedForward:
    config, gated = reader.config, reader.family.gated
    width = config.intermediate_size_mlp or config.intermediate_size
    if width is None:
        raise reader.refusal("a dense feed-forward layer needs intermediate_size")
    small_params = reader.post_norm_params
    if config.mlp_bias:
        small_params += sum(m.outputs for m in feed_forward_matrices(config.hidden_size, width, gated).values())
    return FeedForward(config.hidden_size, width, gated, small_params=small_params)
