"""The columns of the tables that time a whole model under a serving engine."""

from abc import abstractmethod
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, model_validator

from ....common.table import Count, Row
from .acceptance import DraftTokens
from .kind import CountOrZero

Degree = Annotated[int, Field(ge=1, le=1024)]


class EngineRow(Row):
    engine: Literal["trtllm", "vllm", "sglang"]
    model: str
    gemm_dtype: str | None = None
    moe_dtype: str | None = None
    kv_dtype: str | None = None
    spec_tokens: DraftTokens = 0

    @property
    @abstractmethod
    def context(self) -> int:
        """The longest that a sequence grows."""


class LoopRow(EngineRow):
    isl: Count
    osl: Count
    concurrency: Count
    length_spread: Annotated[float, Field(ge=0, le=1)] = 0
    tokens_per_step: Annotated[float, Field(ge=1)] | None = None
    """What a step yields, if it was recorded."""
    config_id: str | None = None
    """Rows that share one are held out together."""

    @model_validator(mode="after")
    def _yields_no_more_than_it_drafts(self) -> Self:
        if self.tokens_per_step and self.tokens_per_step > 1 + self.spec_tokens:
            raise ValueError(f"tokens_per_step cannot exceed 1 + spec_tokens = {1 + self.spec_tokens}")
        return self

    @property
    def drafts(self) -> tuple[int, float]:
        """The draft's length, and the tokens that a step yields or else 0."""
        return self.spec_tokens, self.tokens_per_step or 0

    @property
    def context(self) -> int:
        return self.isl + self.osl

    @property
    def undefined(self) -> tuple[str, ...]:
        return ("tpot_ms",) if self.osl == 1 else ()


class AggregatedRow(LoopRow):
    tp: Degree
    pp: Degree = 1
    attn_dp: Degree = 1
    moe_tp: Degree | None = None
    moe_ep: Degree | None = None


class DisaggregatedRow(LoopRow):
    prefill_workers: Count
    prefill_batch: Count | None = None
    prefill_tp: Degree
    prefill_pp: Degree = 1
    prefill_attn_dp: Degree = 1
    prefill_moe_tp: Degree | None = None
    prefill_moe_ep: Degree | None = None
    decode_workers: Count
    decode_batch: Count | None = None
    decode_tp: Degree
    decode_pp: Degree = 1
    decode_attn_dp: Degree = 1
    decode_moe_tp: Degree | None = None
    decode_moe_ep: Degree | None = None


class PassRow(EngineRow):
    tp: Degree
    attn_dp: Degree = 1
    moe_tp: Degree | None = None
    moe_ep: Degree | None = None
    phase: Literal["prefill", "decode"]
    batch: Count
    new_tokens: Count
    past_kv_tokens: CountOrZero

    @property
    def context(self) -> int:
        return self.past_kv_tokens + self.new_tokens


EngineRowT = TypeVar("EngineRowT", bound=EngineRow)
LoopRowT = TypeVar("LoopRowT", bound=LoopRow)
