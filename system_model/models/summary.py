"""A model's size: its parameters and its KV cache."""

from dataclasses import dataclass

from ..dtypes import Dtype
from .layers import Model


@dataclass(frozen=True)
class ModelSummary:
    name: str
    total_params: int
    active_params: int
    """All but the routed experts that a token skips."""
    kv_bytes_per_sequence: int
    context: int
    kv_dtype: str
    hidden_size: int
    layers: int
    sublayers: dict[str, int]
    """How many there are of each kind."""
    notes: tuple[str, ...]


def summarise_model(model: Model, context: int, kv: Dtype) -> ModelSummary:
    return ModelSummary(
        name=model.name,
        total_params=model.params(),
        active_params=model.params(active=True),
        kv_bytes_per_sequence=round(model.kv_elements(context) * kv.element_bytes),
        context=context,
        kv_dtype=kv.name,
        hidden_size=model.hidden,
        layers=len(model.layers),
        sublayers={sublayer.describe(): count for sublayer, count in model.sublayers.items()},
        notes=(*model.notes, *context_notes(model, context)),
    )


def context_notes(model: Model, context: int) -> list[str]:
    """A note and not an error, since RoPE scaling stretches a model's context."""
    if model.max_context is None or context <= model.max_context:
        return []
    return [f"{context:,} tokens exceed the model's context of {model.max_context:,}."]
