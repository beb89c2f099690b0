"""A model's size: its parameters and its KV cache."""

from collections import Counter
from dataclasses import dataclass

from ..dtypes import Dtype
from .layers import Model


@dataclass(frozen=True)
class ModelSummary:
    name: str
    total_params: int
    active_params: int
    """All but the routed experts that a token skips."""
    active_params_without_embedding: int
    """Also without the input table, of which a token reads one row. Some publishers count this way."""
    draft_params: int
    """Of the multi-token prediction layers, which no other count includes."""
    kv_bytes_per_sequence: int
    """With index keys and recurrent state, which keep their own formats."""
    context: int
    kv_dtype: str
    checkpoint_dtype: str | None
    """None unless the config names a quantisation."""
    hidden_size: int
    layers: int
    sublayers: dict[str, int]
    """How many there are of each kind."""
    notes: tuple[str, ...]


def summarise_model(model: Model, context: int, kv: Dtype) -> ModelSummary:
    active = model.params(active=True)
    sublayers = Counter(sublayer.describe() for layer in model.layers for sublayer in layer)
    return ModelSummary(
        name=model.name,
        total_params=model.params(),
        active_params=active,
        active_params_without_embedding=active - (not model.tied_embeddings) * model.vocabulary * model.hidden,
        draft_params=model.draft_params(),
        kv_bytes_per_sequence=round(model.cache_bytes(context, kv)),
        context=context,
        kv_dtype=kv.name,
        checkpoint_dtype=model.checkpoint_dtype.name if model.checkpoint_dtype else None,
        hidden_size=model.hidden,
        layers=len(model.layers),
        sublayers=dict(sublayers),
        notes=(*model.notes, *context_notes(model, context)),
    )


def context_notes(model: Model, context: int) -> list[str]:
    """A note and not an error, since RoPE scaling stretches a model's context."""
    if model.max_context is None or context <= model.max_context:
        return []
    return [f"{context:,} tokens exceed the model's context of {model.max_context:,}."]
