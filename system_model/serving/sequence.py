"""One request's sequence on its way through the simulation, and the counts that must balance at the end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import nan

from ..workloads.session import Request


@dataclass(slots=True, eq=False)
class SequenceState:
    session: int
    turn: int
    request: Request
    arrival_s: float
    rejection: str = ""
    blocks: Sequence[int] = ()
    """The prompt's whole prefix blocks, if they may be shared."""
    computed_tokens: int = 0
    """During a prefill, the prompt's tokens that are cached or in a step."""
    generated_tokens: int = 0
    context: int = field(init=False)
    """The prompt and the generated tokens. It is kept, since every step reads it several times."""
    reused_tokens: int = 0
    preemptions: int = 0
    first_token_s: float = nan
    finish_s: float = nan
    prefill_worker: str = ""
    decode_worker: str = ""

    def __post_init__(self) -> None:
        self.context = self.request.input_tokens

    def generate(self, tokens: int) -> None:
        self.generated_tokens += tokens
        self.context += tokens

    @property
    def ttft_s(self) -> float:
        return self.first_token_s - self.arrival_s

    @property
    def tpot_s(self) -> float:
        later_tokens = self.request.output_tokens - 1
        return (self.finish_s - self.first_token_s) / later_tokens if later_tokens > 0 else nan


@dataclass
class Ledger:
    """Counts of tokens and KV pages, which the workers keep independently of the requests' own records."""

    prefilled_tokens: int = 0
    reused_gpu_tokens: int = 0
    reused_host_tokens: int = 0
    reused_storage_tokens: int = 0
    discarded_tokens: int = 0
    """The tokens of preempted sequences that were not swapped out, and so had to be prefilled or found again."""
    generated_tokens: int = 0
    swaps: int = 0
    recomputations: int = 0
    pages_taken: int = 0
    pages_returned: int = 0
    pages_cached: int = 0
    """Prefixes still on the GPUs at the end."""
