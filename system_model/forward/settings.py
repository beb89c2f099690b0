"""What a worker is set up with, beyond its layout."""

from typing import NamedTuple


class WorkerSettings(NamedTuple):
    chunk_tokens: int | None = None
    redundant_experts: int = 0
    """The fewest copies of experts in each layer."""
    drafts: bool = False
    """It holds a drafter, with its weights and its KV cache."""


PLAIN_WORKER = WorkerSettings()
