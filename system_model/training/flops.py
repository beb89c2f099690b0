"""The arithmetic that a model needs, whatever runs it."""

from ..models.layers import GroupedAttention, LatentAttention, Model, Recurrent, Sublayer


def flops_per_token(model: Model, seq: int) -> float:
    """Forward and backward: three products for each of the forward pass's, and two operations a MAC."""
    layers = sum(
        count * (layer.matrix_params() + layer.routed_params(active=True) + mixing_macs(layer, seq))
        for layer, count in model.sublayers.items()
    )
    return 6 * (layers + model.vocabulary * model.hidden)


def mixing_macs(layer: Sublayer, seq: float) -> float:
    """Between tokens, as in attention: the mean for a token of a sequence this long."""
    if isinstance(layer, GroupedAttention):
        keys = _mean_keys(min(seq, layer.window), 0) if layer.chunked else _mean_keys(seq, layer.window)
        return keys * layer.heads * 2 * layer.head_dim
    if isinstance(layer, LatentAttention):
        return _mean_keys(seq, layer.selected) * layer.heads * (layer.nope_dim + layer.rope_dim + layer.value_dim)
    return 2 * layer.state_elements if isinstance(layer, Recurrent) else 0


def _mean_keys(seq: float, most: float) -> float:
    """That a causal query sees, if it sees at most `most` of them; 0 is no limit."""
    most = min(seq, most or seq)
    return most - most * (most - 1) / (2 * seq)
