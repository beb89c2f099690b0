"""`serve_trace`: a trace of requests through the event-driven simulator."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

from ...common.errors import InputError
from ...common.files import distinct_outputs
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..constants.assumed_serving import GPUS_PER_PREFILL_GPU
from ..constants.calibration_file import Calibration
from ..forward.placement import prefill_system
from ..forward.precision import require_computable
from ..hardware.catalog import load_system
from ..hardware.changes import is_rubin, system_without
from ..hardware.given_figures import unused_figures
from ..hardware.notes import hardware_notes
from ..hardware.schema import System
from ..power.facility import write_power
from ..power.notes import power_notes, weakest_power_status
from ..power.wall import rated_w
from ..serving.cluster import Cluster
from ..serving.exports import write_requests, write_timeline
from ..serving.intervals import Interval, intervals_of
from ..serving.layouts import demand_of, longest_request
from ..serving.plan import Plan, Planner, Pool, choose_kv_link
from ..serving.results import (
    Goodput,
    Percentiles,
    PoolUse,
    PowerUse,
    close_ledger,
    goodput,
    percentiles_ms,
    pool_use,
    power_use,
)
from ..serving.sequence import Ledger
from ..serving.settings import ServingSettings
from ..workloads.session import Session
from ..workloads.source import TraceReading, Traffic, load_traffic
from ..workloads.trace_options import TraceOptions
from .options import ServeOptions
from .scenario import Scenario

UNVALIDATED = "Step times are calibrated, but no measured trace checks the queueing, so no error band applies."


@dataclass(frozen=True)
class Served(Result):
    """What happened to a trace's requests in the simulated cluster."""

    workload: str
    trace: TraceReading
    model: str
    system: str
    engine: str
    dtype: str
    kv_dtype: str
    preemption: str
    """What the pool that decodes does when its KV cache runs out."""
    gpus: int
    requests: int
    completed: int
    rejected: int
    rejections: dict[str, int]
    """How many were rejected for each reason."""
    input_tokens: int
    """The prompt tokens of the completed requests."""
    output_tokens: int
    """The tokens generated for the completed requests."""
    duration_s: float
    tokens_per_s: float
    tokens_per_s_per_gpu: float
    ttft_ms: Percentiles
    tpot_ms: Percentiles
    end_to_end_ms: Percentiles
    goodput: Goodput
    pools: list[PoolUse]
    kv_link: str | None
    """The link that the KV cache crosses between the pools."""
    ledger: Ledger
    joules_per_token: float | None
    """The energy at the wall for each output token."""
    power: PowerUse
    files: list[Path]
    """The files that were written."""
    notes: list[str]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""
    tokens_per_joule: float
    tokens_per_s_per_mw: float
    """For each megawatt that the building must provide, with every GPU at its limit or its cap."""
    power_status: str
    """Whether the watts are "fitted" to this architecture's, "extrapolated" from another's, or "assumed"."""
    intervals: list[Interval]
    """The run from its start to its end, in up to 20 equal spans."""

    def to_rows(self) -> list[FlatRow]:
        """One row for the run, with each pool under its role, as in `pools.decode.utilisation`.

        For a row for each request, give `serve_trace` an `output`.
        """
        pools = {f"pools.{pool.role}.{name}": cell for pool in self.pools for name, cell in row_of(pool).items()}
        return [row_of(self, without=("power.trace",)) | pools]

    def _short_form(self) -> ShortForm:
        figures = self._figures("completed", "rejected", "tokens_per_s_per_gpu", "goodput.share", "joules_per_token")
        latencies = [
            {"latency": name} | row_of(getattr(self, name)) for name in ("ttft_ms", "tpot_ms", "end_to_end_ms")
        ]
        status = [f"{self.trace}.", *(f"Rejected {count:,}: {why}" for why, count in self.rejections.items())]
        title = f"{self.workload}: {self.model} {self.dtype} on {self.gpus:,} GPUs of {self.system}"
        return ShortForm(title, figures, latencies, ("latency", "mean", "p50", "p90", "p99", "max"), status)


@keyword_front(ServeOptions)
def serve_trace(options: ServeOptions) -> Served:
    """Serve `trace`: a file, or a generator such as "poisson:rate=20,requests=1000".

    One pool of `gpus` prefills and decodes, unless `decode_gpus` or a `prefill_` option is given; then `tp`, `pp`,
    `cp`, `attn_dp` and `ep` are a decode worker's. `output` gets a CSV row for each request.
    """
    files = distinct_outputs(options.output, options.timeline, options.power_csv)
    scenario = Scenario.load(options)
    calibration = Calibration(scenario.calibration)
    sessions, reading, trace_notes = _traffic(options)
    longest = longest_request(sessions, options.max_context or inf)
    of_prefill = load_system(options.prefill_system or scenario.system)
    if is_rubin(of_prefill):
        of_prefill = system_without(of_prefill, scenario.missing)
    with scenario.noting_refusals(longest):
        plan = _plan(scenario, of_prefill, options, calibration, sessions)
    cluster = Cluster(plan, options.group(ServingSettings), options.progress)
    cluster.run(sessions)

    ledger, sequences, pools = close_ledger(cluster), cluster.sequences, plan.pools
    done = [sequence for sequence in sequences if not sequence.rejection]
    duration_s = max(cluster.env.now, 1e-9)
    power, full_trace = power_use(cluster, duration_s, options.power_budget_kw)
    if options.output is not None:
        write_requests(options.output, cluster)
    if options.timeline is not None:
        write_timeline(options.timeline, cluster, full_trace)
    if options.power_csv is not None:
        write_power(options.power_csv, full_trace)
    gpus, tokens = sum(pool.gpus for pool in pools), ledger.generated_tokens
    provided_w = sum(pool.gpus * rated_w(pool.system.parts, options.power_cap_w) for pool in pools)
    notes = [
        *_pool_notes(pools),
        *hardware_notes(scenario.blocks, scenario.system, of_prefill),
        *scenario.serving_notes(longest),
    ]
    return Served(
        workload=str(options.trace),
        trace=reading,
        model=scenario.model.name,
        system=scenario.system.name,
        engine=options.engine,
        dtype=pools[0].worker.precision.weights.name,
        kv_dtype=pools[0].worker.precision.kv.name,
        preemption=pools[-1].preemption,
        gpus=gpus,
        requests=len(sequences),
        completed=len(done),
        rejected=len(sequences) - len(done),
        rejections=dict(Counter(sequence.rejection for sequence in sequences if sequence.rejection)),
        input_tokens=sum(sequence.request.input_tokens for sequence in done),
        output_tokens=tokens,
        duration_s=duration_s,
        tokens_per_s=tokens / duration_s,
        tokens_per_s_per_gpu=tokens / duration_s / gpus,
        ttft_ms=percentiles_ms([sequence.ttft_s for sequence in done]),
        tpot_ms=percentiles_ms([sequence.tpot_s for sequence in done]),
        end_to_end_ms=percentiles_ms([sequence.finish_s - sequence.arrival_s for sequence in done]),
        goodput=goodput(sequences, duration_s, options.max_ttft_ms, options.max_tpot_ms),
        pools=[pool_use(cluster, pool, duration_s) for pool in pools],
        kv_link=pools[-1].kv_link if len(pools) > 1 else None,
        ledger=ledger,
        joules_per_token=power.joules / tokens if tokens else None,
        power=power,
        files=files,
        notes=list(dict.fromkeys([*trace_notes, UNVALIDATED, *notes, *calibration.notes()])),
        unused=unused_figures(scenario.blocks, scenario.system, of_prefill),
        tokens_per_joule=tokens / power.joules,
        tokens_per_s_per_mw=1e6 * tokens / duration_s / provided_w,
        power_status=weakest_power_status(pool.worker.device for pool in pools),
        intervals=intervals_of(done, full_trace),
    )


def _pool_notes(pools: list[Pool]) -> Iterator[str]:
    for pool in pools:
        layout = pool.worker.layout
        if idle := pool.gpus % layout.gpus:
            yield f"{idle} GPUs of the {pool.role} pool fit no worker of {layout}, and stand idle."
        yield from pool.worker.notes
        yield from power_notes(pool.worker.device)
        if pool.preemption == "swap" and not pool.host_pages:
            yield "The host has no room to swap to, so a preempted request is computed again; give host_kv_gb."


def _plan(
    scenario: Scenario, of_prefill: System, options: ServeOptions, calibration: Calibration, sessions: Sequence[Session]
) -> Plan:
    system, prefill_degrees = scenario.system, options.degrees("prefill_")
    prefill = prefill_system(of_prefill)
    has_own_gpus = prefill.parts != system.parts
    asks_for_two = any((options.prefill_gpus, options.decode_gpus, options.prefill_system, *prefill_degrees))
    is_split = asks_for_two or (has_own_gpus and not options.gpus)
    if not is_split and (options.kv_link != "auto" or options.kv_link_gb_per_s):
        raise InputError("a KV link joins two pools; give prefill_gpus or decode_gpus")
    precision = scenario.precision(scenario.device())
    if is_split:  # both pools hold the same weights and cache
        require_computable(scenario.device(prefill), precision)
    max_context = options.max_context or scenario.model.max_context or inf
    planner = Planner(
        model=scenario.model,
        precision=precision,
        device_of=lambda each: scenario.device(each, calibration),
        calibration=calibration,
        engine=options.engine,
        speculation=scenario.speculation,
        worker_settings=scenario.worker_settings,
        settings=options.group(ServingSettings),
        demand=demand_of(sessions, max_context),
        max_context=max_context,
        kv_link=choose_kv_link(options.kv_link, prefill, system) if is_split else options.kv_link,
    )
    if not is_split:
        return planner.plan([planner.pool("worker", system, options.gpus or system.parts.rack.gpus, options.degrees())])
    prefill_gpus, decode_gpus = _pool_sizes(system, prefill if has_own_gpus else None, options)
    prefill_pool = planner.pool("prefill", prefill, prefill_gpus, prefill_degrees)
    return planner.plan([prefill_pool, planner.pool("decode", system, decode_gpus, options.degrees())])


def _traffic(options: ServeOptions) -> Traffic:
    return load_traffic(
        options.trace, options.group(TraceOptions),
        limit=options.limit, speedup=options.speedup, seed=options.seed, prefix_reuse=options.prefix_reuse,
    )  # fmt: skip


def _pool_sizes(system: System, own: System | None, options: ServeOptions) -> tuple[int, int]:
    """What is left out is the rest of `gpus` or of a rack. A prefill pool with its `own` GPUs takes a rack of those."""
    gpus, prefill_gpus, decode_gpus = options.gpus, options.prefill_gpus, options.decode_gpus
    if own:
        prefill_gpus = prefill_gpus or own.parts.rack.prefill_gpus or own.parts.rack.gpus
        return prefill_gpus, decode_gpus or gpus or system.parts.rack.gpus
    if gpus and prefill_gpus and decode_gpus and gpus != prefill_gpus + decode_gpus:
        raise InputError(f"gpus is {gpus}, but the pools have {prefill_gpus} + {decode_gpus}")
    total = gpus or system.parts.rack.gpus
    prefill_gpus = prefill_gpus or (total - decode_gpus if decode_gpus else total // GPUS_PER_PREFILL_GPU)
    decode_gpus = decode_gpus or total - prefill_gpus
    if min(prefill_gpus, decode_gpus) < 1:
        raise InputError(f"one pool takes all {total} GPUs; give both prefill_gpus and decode_gpus")
    return prefill_gpus, decode_gpus
