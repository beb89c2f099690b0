"""The figures of a finished simulation: latencies, goodput, the pools' use and power."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from ...common.errors import CheckFailed
from ..forward.layout import Layout
from ..power.draw import Draw, power_model
from ..power.facility import SUMMARY_SAMPLES, PowerTrace, coolant_litres_per_min, power_trace
from ..power.wall import around_w, rated_w
from .cluster import Cluster
from .plan import Pool
from .sequence import Ledger, SequenceState
from .server import BURST_FIELDS, Server

_SECONDS = BURST_FIELDS.index("seconds")


@dataclass(frozen=True)
class Percentiles:
    """The distribution of one latency over the requests. All are None if no request has that latency."""

    mean: float | None
    p10: float | None
    p50: float | None
    p90: float | None
    p95: float | None
    p99: float | None
    max: float | None


@dataclass(frozen=True)
class Goodput:
    """The requests that met both latency limits."""

    max_ttft_ms: float
    max_tpot_ms: float
    share: float
    """Their share of all requests, rejected ones too."""
    requests_per_s: float
    tokens_per_s: float


@dataclass(frozen=True)
class PoolUse:
    """One pool of workers, and how busy it was."""

    role: str
    """It is "prefill", "decode", or "worker" for a pool that does both."""
    gpu: str
    gpus: int
    workers: int
    layout: Layout
    utilisation: float
    """The share of the GPUs' time that they spent in steps."""
    peak_kv_share: float
    """The most of its KV cache that any rank used, without prefixes that nobody was using."""
    mean_clock_share: float
    worker_utilisation: list[float]
    """The share of its time that each worker spent in steps."""


@dataclass(frozen=True)
class PowerUse:
    """Power and energy at the wall."""

    joules: float
    joules_by_part: dict[str, float]
    mean_kw: float
    peak_kw: float
    """The largest sample of the full trace. Samples are 50 ms long for runs of up to 13 hours."""
    smoothed_peak_kw: float
    """The same after smoothing by stored energy."""
    rated_kw: float
    coolant_litres_per_min: float
    """The flow that carries `smoothed_peak_kw`."""
    budget_kw: float
    gpus_in_budget: int
    """The GPUs that fit the budget when each draws its share of `smoothed_peak_kw`."""
    gpus_in_budget_at_rated: int
    trace: PowerTrace
    """The trace, thinned to at most 400 samples."""
    gpu_power_w: float
    """The mean watts of a GPU itself."""


def percentiles_ms(seconds: Sequence[float]) -> Percentiles:
    values = 1e3 * np.array(seconds)
    if not len(values := values[~np.isnan(values)]):
        return Percentiles(*(None for _ in fields(Percentiles)))
    return Percentiles(float(values.mean()), *np.percentile(values, [10, 50, 90, 95, 99, 100]).tolist())


def goodput(sequences: Sequence[SequenceState], duration_s: float, max_ttft_ms: float, max_tpot_ms: float) -> Goodput:
    # An answer of one token has no TPOT, and so cannot miss its limit.
    good = [each for each in sequences if 1e3 * each.ttft_s <= max_ttft_ms and not 1e3 * each.tpot_s > max_tpot_ms]
    tokens = sum(each.generated_tokens for each in good)
    return Goodput(max_ttft_ms, max_tpot_ms, len(good) / len(sequences), len(good) / duration_s, tokens / duration_s)


def bursts_of(server: Server) -> np.ndarray:
    return np.frombuffer(server.bursts).reshape(-1, len(BURST_FIELDS))


def pool_use(cluster: Cluster, pool: Pool, duration_s: float) -> PoolUse:
    servers, layout = [server for server in cluster.servers if server.pool is pool], pool.worker.layout
    bursts = dict(zip(BURST_FIELDS, np.vstack([bursts_of(server) for server in servers]).T, strict=True))
    busy_s = float(bursts["seconds"].sum())
    peak_pages = max(rank.cache.peak_pages for server in servers for rank in server.ranks)
    return PoolUse(
        role=pool.role,
        gpu=pool.worker.device.name,
        gpus=pool.gpus,
        workers=pool.workers,
        layout=layout,
        utilisation=busy_s * layout.gpus / pool.gpus / duration_s,
        peak_kv_share=peak_pages / max(pool.paging.capacity_pages, 1),
        mean_clock_share=float(np.average(bursts["clock_share"], weights=bursts["seconds"])) if busy_s else 1.0,
        worker_utilisation=[float(bursts_of(each)[:, _SECONDS].sum()) / duration_s for each in servers],
    )


def power_use(cluster: Cluster, duration_s: float, budget_kw: float | None) -> tuple[PowerUse, PowerTrace]:
    """The joules are the workers' own sums, and the trace is built from their steps. Left out, the budget is rated."""
    pools, power = cluster.plan.pools, cluster.plan.pools[-1].system.parts.power
    gpus, standing = sum(pool.gpus for pool in pools), Counter[str]()
    for pool in pools:
        each_w = {"gpu_idle": power_model(pool.worker.device).idle_w} | around_w(pool.system.parts)
        standing.update({name: watts * pool.gpus for name, watts in each_w.items()})
    joules = {name: watts * duration_s for name, watts in standing.items()}
    joules |= {name: sum(server.joules[n] for server in cluster.servers) for n, name in enumerate(Draw._fields)}
    joules["tool_calls"] = power.busy_core_w * sum(seconds for _, seconds in cluster.tool_calls)
    joules["supply_losses"] = sum(joules.values()) * (1 / power.supply_efficiency - 1)

    bursts = [bursts_of(server)[:, :3] for server in cluster.servers]
    bursts.append(np.array([(*call, power.busy_core_w) for call in cluster.tool_calls]))
    trace = power_trace(bursts, standing.total(), duration_s, gpus, power)
    rated_kw = sum(pool.gpus * rated_w(pool.system.parts) for pool in pools) / 1e3
    budget_kw, smoothed_kw = budget_kw or rated_kw, max(trace.grid_w) / 1e3
    use = PowerUse(
        joules=sum(joules.values()),
        joules_by_part=joules,
        mean_kw=sum(joules.values()) / duration_s / 1e3,
        peak_kw=max(trace.load_w) / 1e3,
        smoothed_peak_kw=smoothed_kw,
        rated_kw=rated_kw,
        coolant_litres_per_min=coolant_litres_per_min(1e3 * smoothed_kw, power),
        budget_kw=budget_kw,
        gpus_in_budget=int(budget_kw / max(smoothed_kw, 1e-9) * gpus),
        gpus_in_budget_at_rated=int(budget_kw / rated_kw * gpus),
        trace=trace.thinned(SUMMARY_SAMPLES),
        gpu_power_w=sum(joules[name] for name in ("gpu_idle", *Draw._fields)) / duration_s / gpus,
    )
    return use, trace


def close_ledger(cluster: Cluster) -> Ledger:
    """Refuses a run that lost or invented a request, a token or a page."""
    ledger, accepted = cluster.ledger, [sequence for sequence in cluster.sequences if not sequence.rejection]
    caches = [rank.cache for server in cluster.servers for rank in server.ranks]
    ledger.pages_taken = sum(cache.taken_pages for cache in caches)
    ledger.pages_returned = sum(cache.returned_pages for cache in caches)
    ledger.pages_cached = sum(cache.available_pages - cache.free_pages for cache in caches)
    reused = ledger.reused_gpu_tokens + ledger.reused_host_tokens + ledger.reused_storage_tokens
    balances = {
        "finished requests": (sum(sequence.finish_s >= sequence.arrival_s for sequence in accepted), len(accepted)),
        "output tokens": (ledger.generated_tokens, sum(sequence.request.output_tokens for sequence in accepted)),
        "prompt tokens": (
            ledger.prefilled_tokens + reused - ledger.discarded_tokens,
            sum(sequence.request.input_tokens for sequence in accepted),
        ),
        "KV pages": (ledger.pages_returned + ledger.pages_cached, ledger.pages_taken),
        "swapped pages": (sum(cache.host.swapped_pages for cache in caches), 0),
    }
    for name, (counted, expected) in balances.items():
        if counted != expected:
            raise CheckFailed(f"the simulation counted {counted:,} {name}, and should have {expected:,}")
    return ledger
