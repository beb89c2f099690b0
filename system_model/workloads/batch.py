"""The tokens of one forward pass."""

from collections.abc import Iterable
from typing import NamedTuple


class Batch(NamedTuple):
    """Sequences of one shape. A step of chunked prefill has several of these."""

    sequences: float
    """The sequences of the fullest attention-DP rank."""
    all_sequences: float
    """The sequences of all ranks together, which meet in the experts."""
    new_tokens: float
    past_tokens: float
    decode: bool = False
    """A decode with more than one new token verifies a draft."""

    @property
    def tokens(self) -> float:
        return self.sequences * self.new_tokens

    @property
    def context(self) -> float:
        """A sequence's tokens after this pass."""
        return self.past_tokens + self.new_tokens


class Load(NamedTuple):
    """A step's batches. Each has its own attention kernel, and they share every matmul."""

    batches: tuple[Batch, ...]
    tokens: float
    all_tokens: float
    """The tokens of all the GPUs that share the experts."""
    sampled: float
    """The tokens that need logits: all of a decode's, and a prompt's last."""


def load_of(batches: Iterable[Batch]) -> Load:
    kept, tokens, all_tokens, sampled = [], 0, 0, 0
    for batch in batches:
        if own_tokens := batch.tokens:
            kept.append(batch)
        tokens += own_tokens
        all_tokens += batch.all_sequences * batch.new_tokens
        sampled += own_tokens if batch.decode else batch.sequences
    return Load(tuple(kept), tokens, all_tokens, sampled)
