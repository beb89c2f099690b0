"""What a worker is set up with, beyond its layout."""

from typing import NamedTuple

from ..constants.assumed_serving import PREFILL_CHUNK_TOKENS


class WorkerSettings(NamedTuple):
    chunk_tokens: int | None = None
    redundant_experts: int = 0
    """The fewest copies of experts in each layer."""
    drafts: bool = False
    """It holds a drafter, with its weights and its KV cache."""

    def chunk_for(self, cp: int) -> int:
        """Unless it is given, a chunk keeps each GPU as busy as it is without context parallelism."""
        return self.chunk_tokens or PREFILL_CHUNK_TOKENS * cp


PLAIN_WORKER = WorkerSettings()
