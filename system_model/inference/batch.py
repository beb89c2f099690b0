"""The tokens of one forward pass."""

from typing import NamedTuple


class Batch(NamedTuple):
    """Sequences of one shape. A step of chunked prefill has several of these."""

    sequences: float
    """On the fullest attention-DP rank."""
    all_sequences: float
    """On all ranks together; these meet in the experts."""
    new_tokens: float
    past_tokens: float
    decode: bool = False
    """With more than one new token, it verifies a draft."""

    @property
    def tokens(self) -> float:
        return self.sequences * self.new_tokens


class Load(NamedTuple):
    """A step's batches. Each has its own attention kernel, and they share every matmul."""

    batches: tuple[Batch, ...]
    tokens: float
    all_tokens: float
    sampled: float
    """The tokens that need logits: all of a decode's, and a prompt's last."""


def load_of(batches: tuple[Batch, ...]) -> Load:
    return Load(
        tuple(batch for batch in batches if batch.tokens),
        sum(batch.tokens for batch in batches),
        sum(batch.all_sequences * batch.new_tokens for batch in batches),
        sum(batch.tokens if batch.decode else batch.sequences for batch in batches),
    )
