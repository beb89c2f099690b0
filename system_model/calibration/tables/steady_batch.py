"""The watts of runs that record their mean batch and not their prompts, as the ML.ENERGY leaderboard's do."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Annotated

from pydantic import Field

from ...constants.fitting import UNRECORDED_PROMPT_TOKENS, UNRECORDED_PROMPT_WEIGHT
from .kind import Context, Predictor, TableKind
from .power import ServingPower
from .serving import ServingAggregated
from .serving_rows import AggregatedRow, Degree, EngineRow

Mean = Annotated[float, Field(ge=1, le=10**9)]


class SteadyBatchRow(EngineRow):
    tp: Degree
    attn_dp: Degree = 1
    moe_tp: Degree | None = None
    moe_ep: Degree | None = None
    mean_batch: Mean
    mean_osl: Mean
    mean_isl: Mean | None = None

    @property
    def context(self) -> int:
        return self.as_loop().context

    def as_loop(self) -> AggregatedRow:
        isl, osl = round(self.mean_isl or UNRECORDED_PROMPT_TOKENS), round(self.mean_osl)
        shared = self.model_dump(include=set(AggregatedRow.model_fields))
        return AggregatedRow(**shared, isl=isl, osl=osl, concurrency=round(self.mean_batch))


class SteadyBatchPower(TableKind[SteadyBatchRow]):
    name = "steady_batch_power"
    row = SteadyBatchRow
    measured, fits = ServingPower.measured, ServingPower.fits
    fills_memory = runs_steps = True

    def prepare(self, rows: Sequence[SteadyBatchRow], context: Context) -> Predictor:
        return ServingPower(ServingAggregated()).prepare([row.as_loop() for row in rows], context)

    def fold(self, row: SteadyBatchRow) -> Hashable:
        return row.gpu, row.model, row.tp, row.attn_dp

    def notes(self, rows: Sequence[SteadyBatchRow]) -> Iterator[str]:
        yield f"Of a table of {self.name}, only the watts are predicted and scored, and not the latencies or the rates."
        if not all(row.mean_isl for row in rows):
            yield f"Rows without mean_isl are taken to have prompts of {UNRECORDED_PROMPT_TOKENS} tokens."

    def weights(self, row: SteadyBatchRow) -> tuple[float, ...]:
        return (1.0 if row.mean_isl else UNRECORDED_PROMPT_WEIGHT,)
