"""An estimate as users get it: the figures, where the time goes, and what to beware of."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from ..hardware.schema import System
from ..models.summary import context_notes
from ..power.steady import decode_work, prefill_work, worker_w
from .closed_loop import steady_state
from .evidence import Accuracy, input_statuses, judge
from .phases import Phase, Speculation, mean_lengths
from .placement import prefill_system
from .pools import decode_pool, join_pools, prefill_pool
from .step import ASSUMED_OPERATIONS, bounds_by_name
from .worker import Layout, Worker, Workload

LOSSY = "2:4 attention is on. It is lossy: half the scores are dropped, which changes the model's output."


class Service(NamedTuple):
    """What is asked of the workers."""

    workload: Workload
    engine: str
    length_spread: float
    speculation: Speculation


class Disaggregation(NamedTuple):
    prefiller: Worker
    prefill_workers: int
    decode_workers: int


@dataclass(frozen=True)
class Pools:
    prefill_workers: int
    prefill_layout: Layout
    prefill_gpu: str
    prefill_memory_gb_per_gpu: float
    decode_workers: int
    prefill_load: float
    """The share of the prefill pool's capacity that is used. At 1 it limits the throughput."""
    balanced_prefill_workers: float
    """How many would just keep the decode workers full."""


@dataclass(frozen=True)
class Estimate:
    model: str
    system: str
    engine: str
    dtype: str
    moe_dtype: str | None
    kv_dtype: str
    sparse_attention: bool
    """Scores are compressed 2:4, which is lossy."""
    isl: int
    osl: int
    concurrency: int
    running: int
    """Of `concurrency`, the requests that the KV cache holds at once."""
    tokens_per_step: float
    """Above 1 with speculative decoding."""
    layout: Layout
    """With `pools`, this and the memory are a decode worker's."""
    pools: Pools | None
    gpus: int
    ttft_ms: float
    tpot_ms: float
    tokens_per_s_per_gpu: float
    """Output tokens."""
    tokens_per_s_per_user: float
    joules_per_token: float
    """For each output token, at the wall. The power model's constants are assumed."""
    memory_gb_per_gpu: float
    memory_gb: dict[str, float]
    """The parts of `memory_gb_per_gpu`."""
    breakdown: dict[str, float]
    """Milliseconds. The "prefill." entries add up to the TTFT, and the "decode." ones to the TPOT."""
    bounds: dict[str, str]
    """What limits each operation of `breakdown`. The entries without a bound are waits."""
    inputs: dict[str, list[str]]
    """By how they are known: measured, announced, observed, inferred or assumed."""
    accuracy: Accuracy
    notes: tuple[str, ...]


class _Outcome(NamedTuple):
    seconds: dict[str, dict[str, float]]
    phases: dict[str, Phase]
    tokens_per_s_per_gpu: float
    running: int
    """On one worker."""
    pools: Pools | None


def summarise_estimate(
    system: System, worker: Worker, service: Service, split: Disaggregation | None, notes: Iterable[str]
) -> Estimate:
    """With `split`, `worker` is one of the decode pool."""
    workload, precision = service.workload, worker.precision
    outcome = _disaggregated(worker, service, split) if split else _aggregated(worker, service)
    ttft_s, tpot_s = (sum(outcome.seconds[title].values()) for title in ("prefill", "decode"))
    running = min(outcome.running * (split.decode_workers if split else 1), workload.concurrency)
    memory = worker.memory(replace(workload, concurrency=outcome.running))
    if running < workload.concurrency:
        room = worker.device.usable_memory_bytes - memory.weights - memory.activations
        memory = memory._replace(kv_cache=min(memory.kv_cache, room))
        notes = (*notes, f"The KV cache holds {running:,} of the {workload.concurrency:,} requests; the others wait.")
    if assumed := [name for name in ASSUMED_OPERATIONS if any(name in named for named in outcome.seconds.values())]:
        notes = (*notes, f"Assumed, since no table times it: the cost of {' and '.join(assumed)}.")
    return Estimate(
        model=worker.model.name,
        system=system.name,
        engine=service.engine,
        dtype=precision.weights.name,
        moe_dtype=precision.experts.name if worker.model.has_experts else None,
        kv_dtype=precision.kv.name,
        sparse_attention=worker.device.attention_path.sparse,
        isl=workload.isl,
        osl=workload.osl,
        concurrency=workload.concurrency,
        running=running,
        tokens_per_step=service.speculation.tokens_per_step,
        layout=worker.layout,
        pools=outcome.pools,
        gpus=_gpus(worker, split),
        ttft_ms=ttft_s * 1e3,
        tpot_ms=tpot_s * 1e3,
        tokens_per_s_per_gpu=outcome.tokens_per_s_per_gpu,
        tokens_per_s_per_user=1 / tpot_s,
        joules_per_token=_joules_per_token(system, worker, service, split, outcome),
        memory_gb_per_gpu=sum(memory) / 1e9,
        memory_gb={name: size / 1e9 for name, size in memory._asdict().items()},
        breakdown={f"{title}.{name}": s * 1e3 for title, named in outcome.seconds.items() for name, s in named.items()},
        bounds={
            f"{title}.{name}": bound
            for title, phase in outcome.phases.items()
            for name, bound in (bounds_by_name(phase.kernels.operations) | {"host": "host"}).items()
        },
        inputs=input_statuses(system),
        accuracy=_accuracy(system, worker, service, split),
        notes=(*notes, *_caveats(system, worker, service, split), *worker.device.calibration.notes()),
    )


def _gpus(worker: Worker, split: Disaggregation | None) -> int:
    if split is None:
        return worker.layout.gpus
    return worker.layout.gpus * split.decode_workers + split.prefiller.layout.gpus * split.prefill_workers


def _aggregated(worker: Worker, service: Service) -> _Outcome:
    workload, engine, spread, speculation = service
    state = steady_state(worker, workload, engine, length_spread=spread, speculation=speculation)
    phases = {"prefill": state.prefill, "decode": state.decode}
    seconds = {title: phase.seconds for title, phase in phases.items()}
    return _Outcome(seconds, phases, state.tokens_per_s_per_gpu, state.running, None)


def _disaggregated(worker: Worker, service: Service, split: Disaggregation) -> _Outcome:
    workload, engine, spread, speculation = service
    prefiller, prefill_workers, decode_workers = split
    share = replace(workload, concurrency=ceil(workload.concurrency / decode_workers))
    over_network = _gpus(worker, split) > min(worker.device.domain_gpus, prefiller.device.domain_gpus)
    prefill = prefill_pool(prefiller, mean_lengths(workload, spread)[0], engine)
    decode = decode_pool(
        worker, share, engine, length_spread=spread, speculation=speculation, over_network=over_network
    )
    joined = join_pools(prefill, prefill_workers, decode, decode_workers, workload.concurrency)
    assert prefill.phase and decode.phase
    queue_s = max(joined.ttft_s - prefill.latency_s - decode.transfer_s, 0)
    seconds = {
        "prefill": prefill.phase.seconds | {"kv_transfer": decode.transfer_s, "queue": queue_s},
        # The operations were priced for a full worker, and shrink alike when it is not.
        "decode": {name: s * joined.tpot_s / decode.tpot_s for name, s in decode.phase.seconds.items()},
    }
    pools = Pools(
        prefill_workers=prefill_workers,
        prefill_layout=prefiller.layout,
        prefill_gpu=prefiller.device.name,
        prefill_memory_gb_per_gpu=sum(prefiller.memory(Workload(workload.isl, 1, 1))) / 1e9,
        decode_workers=decode_workers,
        prefill_load=joined.prefill_load,
        balanced_prefill_workers=decode_workers * decode.tokens_per_s / decode.osl / prefill.requests_per_s,
    )
    phases = {"prefill": prefill.phase, "decode": decode.phase}
    return _Outcome(seconds, phases, joined.tokens_per_s_per_gpu, decode.running, pools)


def _joules_per_token(
    system: System, worker: Worker, service: Service, split: Disaggregation | None, outcome: _Outcome
) -> float:
    isl, osl = mean_lengths(service.workload, service.length_spread)
    tokens_per_s, tpot_s = outcome.tokens_per_s_per_gpu * _gpus(worker, split), sum(outcome.seconds["decode"].values())
    prefiller, prefill_workers, decode_workers = split or (worker, 1, 1)
    prefill = prefill_work(prefiller, isl, tokens_per_s / osl / prefill_workers)
    later_per_s = tokens_per_s * (1 - 1 / osl) / decode_workers
    decode = decode_work(worker, isl + osl / 2, tpot_s, later_per_s, service.speculation)
    if outcome.pools is None:
        return worker_w(system.parts, worker, prefill, decode) / tokens_per_s
    prefill_w = worker_w(prefill_system(system).parts, prefiller, prefill, busy_share=outcome.pools.prefill_load)
    return (prefill_workers * prefill_w + decode_workers * worker_w(system.parts, worker, decode)) / tokens_per_s


def _accuracy(system: System, worker: Worker, service: Service, split: Disaggregation | None) -> Accuracy:
    model, precision = worker.model, worker.precision
    columns = {"engine": service.engine, "gemm_dtype": precision.weights.name, **vars(service.workload)}
    if model.has_experts:
        columns["moe_dtype"] = precision.experts.name
    layouts = {"": worker.layout}
    if split:
        layouts = {"prefill_": split.prefiller.layout, "decode_": worker.layout}
        columns |= {"prefill_workers": split.prefill_workers, "decode_workers": split.decode_workers}
    for pool, layout in layouts.items():
        ways = {"tp": layout.tp, "pp": layout.pp, "attn_dp": layout.attn_dp, "moe_ep": layout.ep}
        columns |= {pool + name: count for name, count in ways.items()}
    unmeasured = {
        "speculative decoding": service.speculation.draft_tokens > 0,
        "2:4 attention": worker.device.attention_path.sparse,
    }
    others = [f"{name} was not measured" for name, used in unmeasured.items() if used]
    table = "serving_disaggregated" if split else "serving_aggregated"
    return judge(worker.device.calibration.file, table, system, model, columns, others)


def _caveats(system: System, worker: Worker, service: Service, split: Disaggregation | None) -> list[str]:
    notes = context_notes(worker.model, service.workload.isl + service.workload.osl)
    if worker.device.attention_path.sparse:
        notes.append(LOSSY)
    if worker.layout.gpus > worker.device.domain_gpus:
        notes.append(f"The worker spans NVLink domains of {worker.device.domain_gpus}, over the network.")
    if (prefill_gpu := system.parts.prefill_gpu) and not split:
        notes.append(f"One pool prefills and decodes, so the {prefill_gpu.name} GPUs are unused.")
    if drafts := service.speculation.draft_tokens:
        notes.append(
            f"Assumed: each of {drafts} drafted tokens is accepted {service.speculation.acceptance:.0%} of the time."
        )
    return notes
