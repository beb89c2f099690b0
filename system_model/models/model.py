"""A model as a stack of layers: its parameters and its cache."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import ceil

from .dtypes import BF16, Dtype
from .sublayer import ROUTED, Sublayer

Layer = tuple[Sublayer, ...]


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    vocabulary: int
    tied_embeddings: bool
    layers: tuple[Layer, ...]
    max_context: int | None = None
    notes: tuple[str, ...] = ()
    """What the checkpoint holds beyond these layers, and what of it was ignored."""
    draft_layers: tuple[Layer, ...] = ()
    """Multi-token prediction, a module each. They are counted apart from `layers`."""
    checkpoint_dtype: Dtype | None = None
    """The format that holds most of the checkpoint's quantised weights, if its config names a quantisation."""
    checkpoint_kv: Dtype | None = None
    stored_head: Dtype = BF16
    engine_picks_inputs: bool = False
    """The checkpoint has MXFP4 weights, and says nothing of the activations."""
    small_params: int = 0
    """What joins the residual's streams or blocks before the last norm."""

    @cached_property
    def sublayers(self) -> Counter[Sublayer]:
        """Models repeat a few shapes, so each is priced once and multiplied."""
        return Counter(sublayer for layer in self.layers for sublayer in layer)

    @cached_property
    def sublayer_indices(self) -> list[list[int]]:
        """For each layer, the places of its sublayers in `sublayers`."""
        places = {sublayer: index for index, sublayer in enumerate(self.sublayers)}
        return [[places[sublayer] for sublayer in layer] for layer in self.layers]

    @cached_property
    def has_experts(self) -> bool:
        return any(sublayer.routed_params() for sublayer in self.sublayers)

    @property
    def residual_width(self) -> int:
        return self.layers[0][0].residual_width

    def vocabulary_shard(self, tp: int) -> int:
        return ceil(self.vocabulary / tp)

    def params(self, *, active: bool = False) -> int:
        embeddings = (1 if self.tied_embeddings else 2) * self.vocabulary * self.hidden
        layers = sum(count * sublayer.params(active=active) for sublayer, count in self.sublayers.items())
        return embeddings + layers + self.hidden + self.small_params

    def stored_params(self, *, routed: bool) -> Counter[Dtype | None]:
        """The parameters of the routed experts, or of the layers' other matrices, by their dtype in the checkpoint."""
        params: Counter[Dtype | None] = Counter()
        for sublayer, count in self.sublayers.items():
            dense = {name: matrix.inputs * matrix.outputs for name, matrix in sublayer.matrices().items()}
            for name, size in ({ROUTED: sublayer.routed_params()} if routed else dense).items():
                params[sublayer.stored_dtype(name)] += count * size
        return +params

    def draft_params(self) -> int:
        """A module also joins a hidden state to an embedding, with three norms. It borrows both tables."""
        layers = sum(sublayer.params() for layer in self.draft_layers for sublayer in layer)
        return layers + len(self.draft_layers) * (2 * self.hidden + 3) * self.hidden

    def cache_bytes(self, context: int, kv: Dtype) -> float:
        """One sequence's keys and values, index keys and recurrent state."""
        return sum(count * sublayer.cache_bytes(context, kv) for sublayer, count in self.sublayers.items())


def context_notes(model: Model, context: int) -> list[str]:
    """A note and not an error, since RoPE scaling stretches a model's context."""
    if model.max_context is None or context <= model.max_context:
        return []
    return [f"{context:,} tokens exceed the model's context of {model.max_context:,}."]
