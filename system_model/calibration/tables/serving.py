"""Whole models under a serving engine: closed loops, aggregated or disaggregated, and single forward passes."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import astuple
from math import ceil, inf
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from ....common.errors import InputError
from ....common.table import Count, Row
from ...constants.calibration_file import Calibration
from ...constants.fitted_engines import Arrivals, BenchmarkDrafts, Engine, Handover, Remainder
from ...constants.fitting import DISAGGREGATED_TPOT_WEIGHT, DISAGGREGATED_TTFT_WEIGHT, THROUGHPUT_WEIGHT, TTFT_WEIGHT
from ...forward.layout import ParallelDegrees
from ...forward.placement import build_worker
from ...forward.precision import choose_precision, precision_notes
from ...forward.settings import WorkerSettings
from ...forward.worker import Worker
from ...inference.closed_loop import loop_latency, price_loop
from ...inference.passes import decode_step, prefill_step
from ...inference.phases import Decode, Prefill, mean_lengths, price_prefill
from ...inference.pools import decode_rates, join_pools, prefill_rates, price_decode_worker
from ...inference.speculation import Speculation
from ...inference.stacking import stack
from ...models.dtypes import BF16, FP8
from ...models.model import Model
from ...workloads.batch import Batch
from ...workloads.workload import Workload
from .acceptance import DraftTokens
from .kind import Context, CountOrZero, Predictor, TableKind

Degree = Annotated[int, Field(ge=1, le=1024)]

_WITHIN_A_FOLD = ("concurrency", "prefill_batch", "decode_batch", "batch", "spec_tokens", "config_id")
_AS_IF_IT_FITTED = "Those rows are priced as if all their requests did."
_TUNED_CACHE = "Rows with no kv_dtype are taken to cache in FP8 where their load overflows the engine's default, BF16."


class EngineRow(Row):
    engine: Literal["trtllm", "vllm", "sglang"]
    model: str
    gemm_dtype: str | None = None
    moe_dtype: str | None = None
    kv_dtype: str | None = None

    @property
    @abstractmethod
    def context(self) -> int:
        """The longest that a sequence grows."""


class LoopRow(EngineRow):
    isl: Count
    osl: Count
    concurrency: Count
    length_spread: Annotated[float, Field(ge=0, le=1)] = 0
    spec_tokens: DraftTokens = 0
    config_id: str | None = None
    """Rows that share one are held out together."""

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


class _Workers:
    """Builds each distinct worker of a table once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._built: dict[Hashable, Worker] = {}

    def with_likely_cache(self, row: LoopRowT, pool: str, users: float) -> LoopRowT:
        """Benchmarks are tuned, so a quantised model whose `users` overflow a BF16 cache had an FP8 one."""
        if row.kv_dtype is None and (worker := self._build(row, pool)).precision.kv == BF16:
            room = worker.room(int(row.context * (1 - row.length_spread / 2))) * worker.layout.attn_dp
            if room < users and worker.precision.weights.mode != BF16.mode:
                self._context.note(worker.model, _TUNED_CACHE)
                return row.model_copy(update={"kv_dtype": FP8.name})
        return row

    def of(self, row: EngineRow, pool: str = "") -> Worker:
        worker = self._build(row, pool)
        self._context.saw_context(worker.model, row.context)
        if worker.room(row.context) < 1:
            where = f"{worker.layout} of {worker.device.name} in {worker.precision.weights.name}"
            self._context.note(worker.model, f"Warning: not one request fits in memory on {where}. {_AS_IF_IT_FITTED}")
        return worker

    def _dtypes(self, row: EngineRow, model: Model) -> list[str | None]:
        """Sources write fp8 for any checkpoint in FP8, and an engine runs that with the scales that it has."""
        named, own = [row.gemm_dtype, row.moe_dtype], model.checkpoint_dtype
        if FP8.name not in named or not own or own.name != "fp8_block":
            return named
        self._context.note(model, "Rows in fp8 are taken to run the checkpoint's own fp8_block.")
        return [own.name if name == FP8.name else name for name in named]

    def _build(self, row: EngineRow, pool: str) -> Worker:
        degrees = [getattr(row, pool + name, 1) for name in ("tp", "pp", "attn_dp", "moe_tp", "moe_ep")]
        drafts = bool(getattr(row, "spec_tokens", 0))
        key = (drafts, row.gpu, row.engine, row.model, row.gemm_dtype, row.moe_dtype, row.kv_dtype, *degrees)
        if key not in self._built:
            tp, pp, attn_dp, moe_tp, ep = degrees
            model, device = self._context.model(row.model), self._context.device(row.gpu, engine=row.engine)
            precision = choose_precision(model, device, *self._dtypes(row, model), row.kv_dtype)
            if not model.has_experts:
                ep = 1
            elif moe_tp and not ep:
                ep = max(tp * attn_dp // moe_tp, 1)
            elif moe_tp and moe_tp * ep != tp * attn_dp:
                raise InputError(f"moe_tp x moe_ep = {moe_tp} x {ep} must equal tp x attn_dp = {tp} x {attn_dp}")
            asked, settings = ParallelDegrees(tp, pp, attn_dp, ep), WorkerSettings(drafts=drafts)
            self._built[key] = worker = build_worker(model, device, precision, asked, settings)
            self._context.note(model, *precision_notes(model, device, precision), worker.cut_scale_blocks)
        return self._built[key]


class _EngineKind(TableKind[EngineRowT]):
    """Prices each row's steps once. A predictor then only combines those with an engine's constants."""

    runs_steps = True

    @abstractmethod
    def price(self, row: EngineRowT, workers: _Workers) -> tuple[Any, ...]:
        """Numbers, in tuples that may nest."""

    @abstractmethod
    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: EngineRowT) -> Sequence[Any]:
        """Each measured column, for the stacked prices of rows that share their constants with `like`."""

    def prepare(self, rows: Sequence[EngineRowT], context: Context) -> Predictor:
        workers, places = _Workers(context), defaultdict(list)
        for index, row in enumerate(rows):
            places[row.engine, getattr(row, "phase", "")].append(index)
        batches = [(np.array(at), stack([self.price(rows[n], workers) for n in at])) for at in places.values()]
        presets = np.array([context.system(row.gpu).parts.gpu.preset for row in rows])
        on_preset = [{name: presets[at] == name for name in set(presets[at].tolist())} for at, _ in batches]

        def predict(calibration: Calibration) -> np.ndarray:
            values = np.empty((len(rows), len(self.measured)))
            for (at, priced), masks in zip(batches, on_preset, strict=True):
                like, columns_on = rows[at[0]], dict[Remainder, np.ndarray]()
                for preset, mask in masks.items():
                    # While the engines are fitted, all architectures have the same share, and one answer serves.
                    if (remainder := calibration.get(Remainder, preset)) not in columns_on:
                        engine = calibration.get(Engine, like.engine).on(remainder)
                        columns_on[remainder] = np.transpose(self.columns(priced, engine, calibration, like))
                    values[at[mask]] = columns_on[remainder][mask]
            return values

        return predict

    def fold(self, row: EngineRowT) -> Hashable:
        own = vars(row)
        return own.get("config_id") or tuple(value for name, value in own.items() if name not in _WITHIN_A_FOLD)


_LOOP_COLUMNS = ("ttft_ms", "tpot_ms", "tokens_per_s_per_gpu")


def _tokens_per_step(draft_tokens: np.ndarray, calibration: Calibration, engine: str) -> np.ndarray:
    if not draft_tokens.any():
        return np.ones_like(draft_tokens)
    chances = astuple(calibration.get(BenchmarkDrafts, engine))
    by_length = [Speculation(length, *chances).tokens_per_step for length in range(int(draft_tokens.max()) + 1)]
    return np.array(by_length)[draft_tokens.astype(int)]


class ServingAggregated(_EngineKind[AggregatedRow]):
    name = "serving_aggregated"
    row = AggregatedRow
    measured = _LOOP_COLUMNS
    fits = (Engine, Remainder, Arrivals, BenchmarkDrafts)
    fills_memory = True

    def price(self, row: AggregatedRow, workers: _Workers) -> tuple[Any, ...]:
        row = workers.with_likely_cache(row, "", row.concurrency)
        worker, workload = workers.of(row), Workload(row.isl, row.osl, row.concurrency)
        loop = price_loop(worker, workload, row.length_spread, Speculation(row.spec_tokens)).loop
        return loop, row.spec_tokens, row.concurrency / worker.layout.gpus

    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: AggregatedRow) -> Sequence[Any]:
        loop, draft_tokens, users_per_gpu = priced
        per_step = _tokens_per_step(draft_tokens, calibration, like.engine)
        loop = loop._replace(decode=loop.decode._replace(tokens_per_step=per_step))
        latency = loop_latency(loop, engine, calibration.get(Arrivals, like.engine))
        return 1e3 * latency.ttft_s, 1e3 * latency.tpot_s, users_per_gpu * latency.tokens_per_s(loop.osl)

    def weights(self, row: AggregatedRow) -> tuple[float, ...]:
        return TTFT_WEIGHT, 0 if row.undefined else 1, THROUGHPUT_WEIGHT


class ServingDisaggregated(_EngineKind[DisaggregatedRow]):
    name = "serving_disaggregated"
    row = DisaggregatedRow
    measured = _LOOP_COLUMNS
    fits = (Engine, Remainder, Handover, BenchmarkDrafts)
    fills_memory = True

    def price(self, row: DisaggregatedRow, workers: _Workers) -> tuple[Any, ...]:
        row = workers.with_likely_cache(row, "decode_", row.concurrency / row.decode_workers)
        prefiller, decoder = workers.of(row, "prefill_"), workers.of(row, "decode_")
        users = ceil(row.concurrency / row.decode_workers)
        workload = Workload(row.isl, row.osl, min(users, (row.decode_batch or users) * row.decode_attn_dp))
        isl, _ = mean_lengths(workload, row.length_spread)
        prefill, _ = price_prefill(prefiller, isl, row.prefill_attn_dp, inf)
        gpus = prefiller.layout.gpus * row.prefill_workers + decoder.layout.gpus * row.decode_workers
        over_network = gpus > decoder.device.domain_gpus
        steps, _ = price_decode_worker(decoder, workload, row.length_spread, Speculation(row.spec_tokens), over_network)
        counts = row.prefill_attn_dp, prefiller.layout.gpus, row.prefill_workers, row.decode_workers, row.concurrency
        return prefill, steps, row.spec_tokens, *counts

    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: DisaggregatedRow) -> Sequence[Any]:
        prefill, steps, draft_tokens, ranks, gpus, prefill_workers, decode_workers, users = priced
        engine, per_step = (
            calibration.get(Engine, like.engine),
            _tokens_per_step(draft_tokens, calibration, like.engine),
        )
        steps = steps._replace(steps=tuple(each._replace(tokens_per_step=per_step) for each in steps.steps))
        pool = prefill_rates(prefill, ranks, gpus, engine, calibration.get(Handover, like.engine))
        joined = join_pools(pool, prefill_workers, decode_rates(steps, engine), decode_workers, users)
        return 1e3 * joined.ttft_s, 1e3 * joined.tpot_s, joined.tokens_per_s_per_gpu

    def notes(self, rows: Sequence[DisaggregatedRow]) -> Iterator[str]:
        if any(row.prefill_batch for row in rows):
            yield "prefill_batch has no effect: a prefill worker with a queue fills its chunk of tokens."

    def weights(self, row: DisaggregatedRow) -> tuple[float, ...]:
        return DISAGGREGATED_TTFT_WEIGHT, 0 if row.undefined else DISAGGREGATED_TPOT_WEIGHT, THROUGHPUT_WEIGHT


class ForwardPass(_EngineKind[PassRow]):
    """`batch` is per attention-DP rank, as in the serving tables."""

    name = "forward_pass"
    row = PassRow
    measured = ("step_ms",)
    fits = (
        Engine,
        Remainder,
    )

    def price(self, row: PassRow, workers: _Workers) -> tuple[Any, ...]:
        decode = row.phase == "decode"
        batch = Batch(row.batch, row.batch * row.attn_dp, row.new_tokens, row.past_kv_tokens, decode=decode)
        if decode:
            return Decode(decode_step(workers.of(row), batch).totals, row.batch, 1)
        totals = prefill_step(workers.of(row), batch).totals
        return Prefill(totals, totals, most_prompts=1, chunks=1, stages=1, lone=totals)

    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: PassRow) -> Sequence[Any]:
        return [1e3 * (priced.step_s(engine) if like.phase == "decode" else priced.times(engine).step_s(1))]
