"""`serve-trace` as a Python function."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from pathlib import Path
from random import Random

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.errors import InputError, require_choice, require_counts, require_range
from ...common.files import PathLike, require_writable
from ...common.jobs import Progress, silent
from .. import defaults
from ..calibration.store import CalibrationFile, load_calibration
from ..costs.device import Device
from ..hardware.catalog import load_system
from ..hardware.measured import replacement_notes
from ..hardware.schema import System
from ..inference import placement
from ..inference.engine import ENGINES
from ..inference.phases import checked_speculation
from ..inference.summary import LOSSY
from ..models.catalog import load_model
from ..models.precision import choose_precision
from ..power.draw import ASSUMED
from ..workloads.generators import parse_generator
from ..workloads.session import Session
from ..workloads.traces import read_trace
from .cluster import ROUTERS, Cluster
from .exports import write_power, write_requests, write_timeline
from .layouts import demand_of
from .plan import KV_LINKS, Planner, choose_kv_link
from .results import Served, close_ledger, goodput, percentiles_ms, pool_use, power_use

_MAX_GPUS = 100_000
_MAX_SPAN_S = 1e9
_UNVALIDATED = "Step times are calibrated, but no measured trace checks the queueing, so no error band applies."


def serve_trace(
    trace: PathLike,
    *,
    model: PathLike = defaults.MODEL,
    system: PathLike = defaults.SYSTEM,
    dtype: str | None = None,
    moe_dtype: str | None = None,
    kv_dtype: str | None = None,
    engine: str = defaults.ENGINE,
    gpus: int | None = None,
    prefill_gpus: int | None = None,
    decode_gpus: int | None = None,
    prefill_system: PathLike | None = None,
    tp: int | None = None,
    pp: int | None = None,
    attn_dp: int | None = None,
    ep: int | None = None,
    prefill_tp: int | None = None,
    prefill_pp: int | None = None,
    prefill_attn_dp: int | None = None,
    prefill_ep: int | None = None,
    draft_tokens: int = 0,
    acceptance: float = defaults.ACCEPTANCE,
    sparse_attention: bool = False,
    max_batch: int = defaults.MAX_BATCH,
    max_context: int | None = None,
    router: str = "prefix",
    prefix_reuse: bool = True,
    kv_link: str = "auto",
    kv_link_gb_per_s: float | None = None,
    host_kv_gb: float | None = None,
    storage_kv_gb: float = 0.0,
    power_cap_w: float | None = None,
    power_budget_kw: float | None = None,
    max_ttft_ms: float = defaults.MAX_TTFT_MS,
    max_tpot_ms: float = defaults.MAX_TPOT_MS,
    speedup: float = 1.0,
    limit: int | None = None,
    seed: int = 0,
    output: PathLike | None = None,
    timeline: PathLike | None = None,
    power_csv: PathLike | None = None,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
    progress: Progress = silent,
) -> Served:
    """Serve `trace`: a file, or a generator such as "poisson:rate=20,requests=1000".

    One pool of `gpus` prefills and decodes, unless `decode_gpus` or a `prefill_` option is given; then `tp`, `pp`,
    `attn_dp` and `ep` are a decode worker's. `output` gets a CSV row for each request.
    """
    ways = placement.checked_ways(tp, pp, attn_dp, ep)
    prefill_ways = placement.checked_ways(prefill_tp, prefill_pp, prefill_attn_dp, prefill_ep, prefix="prefill_")
    speculation = checked_speculation(draft_tokens, acceptance)
    require_counts(_MAX_GPUS, gpus=gpus, prefill_gpus=prefill_gpus, decode_gpus=decode_gpus)
    require_counts(10**9, max_batch=max_batch, max_context=max_context, limit=limit)
    _require_within(0, inf, max_ttft_ms=max_ttft_ms, max_tpot_ms=max_tpot_ms)
    _require_within(0, 1e9, host_kv_gb=host_kv_gb, storage_kv_gb=storage_kv_gb, power_cap_w=power_cap_w)
    _require_within(1e-6, 1e9, speedup=speedup, kv_link_gb_per_s=kv_link_gb_per_s, power_budget_kw=power_budget_kw)
    require_choice("engine", engine, ENGINES)
    require_choice("router", router, ROUTERS)
    require_choice("kv_link", kv_link, KV_LINKS)
    files = _distinct_outputs(trace, output, timeline, power_csv)

    hardware, loaded = load_system(system), load_model(model)
    prefill_hardware = placement.prefill_system(load_system(prefill_system) if prefill_system else hardware)
    replacements, constants = given_blocks(blocks), load_calibration(calibration)
    has_own_gpus = prefill_hardware.parts != hardware.parts
    split = any((prefill_gpus, decode_gpus, prefill_system, *prefill_ways.values())) or (has_own_gpus and not gpus)
    if not split and (kv_link != "auto" or kv_link_gb_per_s):
        raise InputError("a KV link joins two pools; give prefill_gpus or decode_gpus")
    precision = choose_precision(loaded, Device(hardware, replacements, constants), dtype, moe_dtype, kv_dtype)
    if split:  # both pools hold the same weights and cache
        names = (precision.weights.name, precision.experts.name if moe_dtype else None, precision.kv.name)
        choose_precision(loaded, Device(prefill_hardware, replacements, constants), *names)
    sessions, context = _sessions(trace, speedup, limit, seed), max_context or loaded.max_context or inf
    planner = Planner(
        loaded, precision, replacements, constants, engine, speculation,
        sparse_attention, demand_of(sessions, context), context, max_batch,
        choose_kv_link(kv_link, prefill_hardware, hardware) if split else kv_link, kv_link_gb_per_s,
        host_kv_gb, storage_kv_gb, power_cap_w,
    )  # fmt: skip
    if split:
        sizes = _pool_sizes(hardware, prefill_hardware if has_own_gpus else None, gpus, prefill_gpus, decode_gpus)
        pools = [
            planner.pool("prefill", prefill_hardware, sizes[0], prefill_ways),
            planner.pool("decode", hardware, sizes[1], ways),
        ]
    else:
        pools = [planner.pool("worker", hardware, gpus or hardware.parts.rack.gpus, ways)]

    cluster = Cluster(planner.plan(pools), router, prefix_reuse, seed, progress)
    cluster.run(sessions)
    ledger, flights = close_ledger(cluster), cluster.flights
    done = [flight for flight in flights if not flight.rejection]
    duration_s = max(cluster.env.now, 1e-9)
    power, full_trace = power_use(cluster, duration_s, power_budget_kw)
    if output is not None:
        write_requests(output, cluster)
    if timeline is not None:
        write_timeline(timeline, cluster, full_trace)
    if power_csv is not None:
        write_power(power_csv, full_trace)
    all_gpus, tokens = sum(pool.gpus for pool in pools), ledger.generated_tokens
    return Served(
        workload=str(trace),
        model=loaded.name,
        system=hardware.name,
        engine=engine,
        dtype=precision.weights.name,
        gpus=all_gpus,
        requests=len(flights),
        completed=len(done),
        rejected=len(flights) - len(done),
        rejections=dict(Counter(flight.rejection for flight in flights if flight.rejection)),
        input_tokens=sum(flight.request.input_tokens for flight in done),
        output_tokens=tokens,
        duration_s=duration_s,
        tokens_per_s=tokens / duration_s,
        tokens_per_s_per_gpu=tokens / duration_s / all_gpus,
        ttft_ms=percentiles_ms([flight.ttft_s for flight in done]),
        tpot_ms=percentiles_ms([flight.tpot_s for flight in done]),
        end_to_end_ms=percentiles_ms([flight.finish_s - flight.arrival_s for flight in done]),
        goodput=goodput(flights, duration_s, max_ttft_ms, max_tpot_ms),
        pools=[pool_use(cluster, pool, duration_s) for pool in pools],
        kv_link=planner.kv_link if split else None,
        ledger=ledger,
        joules_per_token=power.joules / tokens if tokens else None,
        power=power,
        files=files,
        notes=[
            _UNVALIDATED,
            ASSUMED,
            *(
                f"{idle} GPUs of the {pool.role} pool fit no worker of {pool.worker.layout}, and stand idle."
                for pool in pools
                if (idle := pool.gpus % pool.worker.layout.gpus)
            ),
            *[LOSSY] * sparse_attention,
            *replacement_notes(hardware, replacements),
            *constants.notes(),
        ],
    )


def _require_within(lowest: float, highest: float, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None:
            require_range(name, value, lowest, highest)


def _distinct_outputs(trace: PathLike, *outputs: PathLike | None) -> list[Path]:
    require_writable(*outputs)
    paths = [Path(path) for path in outputs if path is not None]
    if len({path.resolve() for path in (Path(trace), *paths)}) <= len(paths):
        raise InputError("the trace and each output need a file of their own")
    return paths


def _sessions(trace: PathLike, speedup: float, limit: int | None, seed: int) -> Sequence[Session]:
    generator = parse_generator(trace) if isinstance(trace, str) and not Path(trace).is_file() else None
    sessions = generator.generate(Random(seed))[:limit] if generator else read_trace(trace, limit=limit)
    if (span_s := sessions[-1].arrival_s / speedup) > _MAX_SPAN_S:
        raise InputError(f"{trace} spans {span_s:.3g} s, and the limit is {_MAX_SPAN_S:g}; check its unit of time")
    return [Session(arrival_s / speedup, requests) for arrival_s, requests in sessions]


def _pool_sizes(
    system: System, own: System | None, gpus: int | None, prefill_gpus: int | None, decode_gpus: int | None
) -> tuple[int, int]:
    """What is left out is the rest of `gpus` or of a rack. A prefill pool with its `own` GPUs takes a rack of those."""
    if own:
        prefill_gpus = prefill_gpus or own.parts.rack.prefill_gpus or own.parts.rack.gpus
        return prefill_gpus, decode_gpus or gpus or system.parts.rack.gpus
    if gpus and prefill_gpus and decode_gpus and gpus != prefill_gpus + decode_gpus:
        raise InputError(f"gpus is {gpus}, but the pools have {prefill_gpus} + {decode_gpus}")
    total = gpus or system.parts.rack.gpus
    prefill_gpus = prefill_gpus or (total - decode_gpus if decode_gpus else total // 3)
    decode_gpus = decode_gpus or total - prefill_gpus
    if min(prefill_gpus, decode_gpus) < 1:
        raise InputError(f"one pool takes all {total} GPUs; give both prefill_gpus and decode_gpus")
    return prefill_gpus, decode_gpus
