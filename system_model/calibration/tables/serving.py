"""Whole models under a serving engine: closed loops, aggregated or disaggregated, and single forward passes."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import astuple
from math import ceil, inf
from typing import Any

import numpy as np

from ...constants.calibration_file import Calibration
from ...constants.fitted_engines import Arrivals, BenchmarkDrafts, Engine, Handover, Remainder
from ...constants.fitting import DISAGGREGATED_TPOT_WEIGHT, DISAGGREGATED_TTFT_WEIGHT, THROUGHPUT_WEIGHT, TTFT_WEIGHT
from ...inference.closed_loop import Latency, Loop, loop_latency, price_loop
from ...inference.passes import decode_step, prefill_step
from ...inference.phases import Decode, Prefill, mean_lengths, price_prefill
from ...inference.pools import (
    JoinedPools,
    decode_rates,
    join_pools,
    prefill_rates,
    price_decode_worker,
)
from ...inference.speculation import Speculation
from ...inference.stacking import stack
from ...inference.steady_power import decode_w, loop_w, prefill_w
from ...power.draw import PowerModel, serving_power
from ...workloads.batch import Batch
from ...workloads.workload import Workload
from .kind import Context, Predictor, TableKind
from .serving_rows import AggregatedRow, DisaggregatedRow, EngineRowT, LoopRow, LoopRowT, PassRow
from .serving_workers import Workers

_WITHIN_A_FOLD = (
    "concurrency",
    "prefill_batch",
    "decode_batch",
    "batch",
    "spec_tokens",
    "tokens_per_step",
    "config_id",
)
_LOOP_COLUMNS = ("ttft_ms", "tpot_ms", "tokens_per_s_per_gpu")


class _EngineKind(TableKind[EngineRowT]):
    """Prices each row's steps once. A predictor then only combines those with an engine's constants."""

    runs_steps = is_governed = True

    @abstractmethod
    def price(self, row: EngineRowT, workers: Workers) -> tuple[Any, ...]:
        """Numbers, in tuples that may nest."""

    @abstractmethod
    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: EngineRowT) -> Sequence[Any]:
        """Each measured column, for the stacked prices of rows that share their constants with `like`."""

    def prepare(self, rows: Sequence[EngineRowT], context: Context) -> Predictor:
        workers = Workers(context)
        return self.predictor(rows, [self.price(row, workers) for row in rows], context)

    def predictor(self, rows: Sequence[EngineRowT], prices: Sequence[Any], context: Context) -> Predictor:
        places = defaultdict(list)
        for index, row in enumerate(rows):
            places[row.engine, getattr(row, "phase", "")].append(index)
        batches = [(np.array(at), stack([prices[n] for n in at])) for at in places.values()]
        presets = np.array([context.system(row.gpu).parts.gpu.preset for row in rows])
        on_preset = [{name: presets[at] == name for name in set(presets[at].tolist())} for at, _ in batches]

        def predict(calibration: Calibration) -> np.ndarray:
            values = np.empty((len(rows), len(self.measured)))
            for (at, priced), masks in zip(batches, on_preset, strict=True):
                like, columns_on = rows[at[0]], dict[Remainder, np.ndarray]()
                for preset, mask in masks.items():
                    # While the engines are fitted, all architectures have the same share, and one answer serves.
                    if (remainder := calibration.get(Remainder, preset)) not in columns_on:
                        engine = calibration.get(Engine, like.engine).on(remainder.remainder_share)
                        columns_on[remainder] = np.transpose(self.columns(priced, engine, calibration, like))
                    values[at[mask]] = columns_on[remainder][mask]
            return values

        return predict

    def fold(self, row: EngineRowT) -> Hashable:
        own = vars(row)
        return own.get("config_id") or tuple(value for name, value in own.items() if name not in _WITHIN_A_FOLD)


class LoopKind(_EngineKind[LoopRowT]):
    measured = _LOOP_COLUMNS
    fills_memory = True

    @abstractmethod
    def watts(self, priced: Any, engine: Engine, calibration: Calibration, like: LoopRowT, power: PowerModel) -> Any:
        """The mean GPU's, for the same prices on GPUs that draw as `power` says."""


def _tokens_per_step(drafts: tuple[np.ndarray, np.ndarray], calibration: Calibration, engine: str) -> np.ndarray:
    lengths, recorded = drafts
    if not (guessed := lengths * (recorded == 0)).any():
        return np.maximum(recorded, 1)
    chances = astuple(calibration.get(BenchmarkDrafts, engine))
    by_length = np.array([Speculation(length, *chances).tokens_per_step for length in range(int(guessed.max()) + 1)])
    return np.maximum(recorded, by_length[guessed.astype(int)])


def _draft_notes(rows: Sequence[LoopRow]) -> Iterator[str]:
    if any(row.spec_tokens and not row.tokens_per_step for row in rows):
        yield "Rows with spec_tokens and no tokens_per_step take the acceptance that is fitted to their engine's runs."


class ServingAggregated(LoopKind[AggregatedRow]):
    name = "serving_aggregated"
    row = AggregatedRow
    fits = (Engine, Remainder, Arrivals, BenchmarkDrafts)

    def price(self, row: AggregatedRow, workers: Workers) -> tuple[Any, ...]:
        row = workers.with_likely_cache(row, "", row.concurrency)
        worker, workload = workers.of(row), Workload(row.isl, row.osl, row.concurrency)
        loop = price_loop(worker, workload, row.length_spread, Speculation(row.spec_tokens)).loop
        return loop, row.drafts, row.concurrency / worker.layout.gpus

    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: AggregatedRow) -> Sequence[Any]:
        loop, drafts, users_per_gpu = priced
        _, latency = self._settled(loop, drafts, engine, calibration, like)
        return 1e3 * latency.ttft_s, 1e3 * latency.tpot_s, users_per_gpu * latency.tokens_per_s(loop.osl)

    def watts(
        self, priced: Any, engine: Engine, calibration: Calibration, like: AggregatedRow, power: PowerModel
    ) -> Any:
        loop, drafts, _ = priced
        loop = loop._replace(prefill=loop.prefill._replace(power=power), decode=loop.decode._replace(power=power))
        return loop_w(*self._settled(loop, drafts, engine, calibration, like), engine)

    def _settled(
        self, loop: Loop, drafts: Any, engine: Engine, calibration: Calibration, like: AggregatedRow
    ) -> tuple[Loop, Latency]:
        per_step = _tokens_per_step(drafts, calibration, like.engine)
        loop = loop._replace(decode=loop.decode._replace(tokens_per_step=per_step))
        return loop, loop_latency(loop, engine, calibration.get(Arrivals, like.engine))

    def notes(self, rows: Sequence[AggregatedRow]) -> Iterator[str]:
        return _draft_notes(rows)

    def weights(self, row: AggregatedRow) -> tuple[float, ...]:
        return TTFT_WEIGHT, 0 if row.undefined else 1, THROUGHPUT_WEIGHT


class ServingDisaggregated(LoopKind[DisaggregatedRow]):
    name = "serving_disaggregated"
    row = DisaggregatedRow
    fits = (Engine, Remainder, Handover, BenchmarkDrafts)

    def price(self, row: DisaggregatedRow, workers: Workers) -> tuple[Any, ...]:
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
        return prefill, steps, row.drafts, *counts

    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: DisaggregatedRow) -> Sequence[Any]:
        joined = self._settled(priced, engine, calibration, like)
        return 1e3 * joined.ttft_s, 1e3 * joined.tpot_s, joined.tokens_per_s_per_gpu

    def watts(
        self, priced: Any, engine: Engine, calibration: Calibration, like: DisaggregatedRow, power: PowerModel
    ) -> Any:
        prefill, steps, *rest = priced
        _, ranks, gpus, prefill_workers, decode_workers, _ = rest
        prefill = prefill._replace(power=power)
        steps = steps._replace(steps=tuple(each._replace(power=power) for each in steps.steps))
        joined = self._settled((prefill, steps, *rest), engine, calibration, like)
        requests_per_s = joined.tokens_per_s_per_gpu * joined.gpus / steps.osl
        prefilling_w = prefill_w(prefill, engine, requests_per_s / prefill_workers / ranks)
        batch = requests_per_s * (steps.osl - 1) * joined.tpot_s / decode_workers
        decoding_w = decode_w(steps.steps, steps.batches, engine, batch)
        return decoding_w + (prefilling_w - decoding_w) * gpus * prefill_workers / joined.gpus

    def _settled(self, priced: Any, engine: Engine, calibration: Calibration, like: DisaggregatedRow) -> JoinedPools:
        prefill, steps, drafts, ranks, gpus, prefill_workers, decode_workers, users = priced
        per_step = _tokens_per_step(drafts, calibration, like.engine)
        steps = steps._replace(steps=tuple(each._replace(tokens_per_step=per_step) for each in steps.steps))
        pool = prefill_rates(prefill, ranks, gpus, engine, calibration.get(Handover, like.engine))
        return join_pools(pool, prefill_workers, decode_rates(steps, engine), decode_workers, users)

    def notes(self, rows: Sequence[DisaggregatedRow]) -> Iterator[str]:
        yield from _draft_notes(rows)
        if any(row.prefill_batch for row in rows):
            yield "prefill_batch has no effect: a prefill worker with a queue fills its chunk of tokens."

    def weights(self, row: DisaggregatedRow) -> tuple[float, ...]:
        return DISAGGREGATED_TTFT_WEIGHT, 0 if row.undefined else DISAGGREGATED_TPOT_WEIGHT, THROUGHPUT_WEIGHT


class ForwardPass(_EngineKind[PassRow]):
    """`batch` is per attention-DP rank, as in the serving tables. A decode runs the drafter `spec_tokens` times."""

    name = "forward_pass"
    row = PassRow
    measured = ("step_ms",)
    fits = (Engine, Remainder)

    def price(self, row: PassRow, workers: Workers) -> tuple[Any, ...]:
        decode = row.phase == "decode"
        batch = Batch(row.batch, row.batch * row.attn_dp, row.new_tokens, row.past_kv_tokens, decode=decode)
        worker = workers.of(row)
        power = serving_power(worker.device, worker.precision.weights)
        if decode:
            return Decode(decode_step(worker, batch, row.spec_tokens).totals, row.batch, 1, power, row.spec_tokens)
        totals = prefill_step(worker, batch).totals
        return Prefill(totals, totals, most_prompts=1, chunks=1, stages=1, power=power, lone=totals)

    def columns(self, priced: Any, engine: Engine, calibration: Calibration, like: PassRow) -> Sequence[Any]:
        return [1e3 * (priced.step_s(engine) if like.phase == "decode" else priced.times(engine).step_s(1))]
