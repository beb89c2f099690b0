"""Where one deployment settles under a steady load: its latencies by cause, its throughput and its energy."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from ..forward.layout import Layout
from ..forward.worker import Worker
from ..hardware.schema import System
from ..workloads.workload import Workload
from .closed_loop import steady_state
from .phases import Phase, mean_lengths, running_lengths
from .pools import decode_pool, join_pools, prefill_pool
from .prefill_sites import side_by_side
from .speculation import Speculation
from .steady_power import decode_work, prefill_work, worker_w


class Prefillers(NamedTuple):
    """Equal workers that only prefill."""

    system: System
    """As they see it."""
    worker: Worker
    workers: int


class Disaggregation(NamedTuple):
    prefillers: tuple[Prefillers, ...]
    """One pool, or that on a system's prefill GPUs and then that on its main ones."""
    decode_workers: int


@dataclass(frozen=True)
class Deployment:
    system: System
    worker: Worker
    """It prefills and decodes or, with `split`, is one of the decode pool."""
    split: Disaggregation | None
    speculation: Speculation

    @property
    def gpus(self) -> int:
        if self.split is None:
            return self.worker.layout.gpus
        prefill_gpus = sum(each.worker.layout.gpus * each.workers for each in self.split.prefillers)
        return self.worker.layout.gpus * self.split.decode_workers + prefill_gpus


@dataclass(frozen=True)
class Pools:
    prefill_workers: int
    prefill_layout: Layout
    prefill_gpu: str
    prefill_memory_gb_per_gpu: float
    decode_workers: int
    prefill_load: float
    """The share of the prefill pool's capacity that is used. At 1 it limits the throughput."""
    balanced_prefill_workers: float | None
    """How many would just keep the decode workers full. None if a request has no token to decode."""
    decode_batch: float
    """The mean number of requests that one decode worker runs."""
    main_prefill_workers: int = 0
    main_prefill_layout: Layout | None = None
    """A second prefill pool, on the GPUs that also decode."""
    main_prefill_share: float = 0
    """The share of the prompts that go to it."""


class OperatingPoint(NamedTuple):
    seconds: dict[str, dict[str, float]]
    """For "prefill" and "decode", the parts of the TTFT and of the TPOT."""
    phases: dict[str, Phase]
    tokens_per_s_per_gpu: float
    running: int
    """The requests that one worker's KV cache holds."""
    pools: Pools | None

    @property
    def ttft_s(self) -> float:
        return sum(self.seconds["prefill"].values())

    @property
    def tpot_s(self) -> float:
        return sum(self.seconds["decode"].values())


def operating_point(deployment: Deployment, workload: Workload, length_spread: float) -> OperatingPoint:
    if deployment.split:
        return _disaggregated(deployment, deployment.split, workload, length_spread)
    state = steady_state(deployment.worker, workload, length_spread=length_spread, speculation=deployment.speculation)
    phases = {"prefill": state.prefill, "decode": state.decode}
    seconds = {title: phase.seconds for title, phase in phases.items()}
    return OperatingPoint(seconds, phases, state.tokens_per_s_per_gpu, state.running, None)


def _disaggregated(deployment: Deployment, split: Disaggregation, workload: Workload, spread: float) -> OperatingPoint:
    worker = deployment.worker
    (first, *others), decode_workers = split
    share = replace(workload, concurrency=ceil(workload.concurrency / decode_workers))
    over_network = deployment.gpus > min(worker.device.domain_gpus, first.worker.device.domain_gpus)
    isl, _ = mean_lengths(workload, spread)
    kinds = [(prefill_pool(each.worker, isl, workload.tail), each.workers) for each in split.prefillers]
    prefill = side_by_side(*kinds)
    decode = decode_pool(
        worker, share, length_spread=spread, speculation=deployment.speculation, over_network=over_network
    )
    joined = join_pools(prefill, 1, decode, decode_workers, workload.concurrency)
    assert prefill.phase
    queue_s = max(joined.ttft_s - prefill.latency_s - decode.transfer_s, 0)
    seconds = {
        "prefill": prefill.phase.seconds | {"kv_transfer": decode.transfer_s, "queue": queue_s},
        "decode": decode.breakdown_s(joined.decoding),
    }
    decoded_per_s = decode.running / (decode.later_tokens * decode.full_tpot_s)
    first_per_s = kinds[0][0].requests_per_s
    others_per_s = sum(pool.requests_per_s * workers for pool, workers in kinds[1:])
    balanced_workers = max(decode_workers * decoded_per_s - others_per_s, 0) / first_per_s
    pools = Pools(
        prefill_workers=first.workers,
        prefill_layout=first.worker.layout,
        prefill_gpu=first.worker.device.name,
        prefill_memory_gb_per_gpu=sum(first.worker.memory(workload.prompts(1))) / 1e9,
        decode_workers=decode_workers,
        prefill_load=joined.prefill_load,
        balanced_prefill_workers=balanced_workers if decode.osl > 1 else None,
        decode_batch=joined.decoding,
        main_prefill_workers=others[0].workers if others else 0,
        main_prefill_layout=others[0].worker.layout if others else None,
        main_prefill_share=others_per_s / prefill.requests_per_s,
    )
    phases = {"prefill": prefill.phase, "decode": decode.nearest_phase(joined.decoding)}
    return OperatingPoint(seconds, phases, joined.tokens_per_s_per_gpu, decode.running, pools)


def joules_per_token(deployment: Deployment, point: OperatingPoint, workload: Workload, length_spread: float) -> float:
    """The energy at the wall for each output token."""
    worker, parts = deployment.worker, deployment.system.parts
    isl, osl = mean_lengths(workload, length_spread)
    tokens_per_s = point.tokens_per_s_per_gpu * deployment.gpus
    requests_per_s, decode_workers = tokens_per_s / osl, deployment.split.decode_workers if deployment.split else 1
    later_per_s = tokens_per_s * (1 - 1 / osl) / decode_workers
    (running_isl, running_osl), tail = running_lengths(workload, length_spread), workload.tail
    decode = decode_work(worker, running_isl + running_osl / 2, point.tpot_s, later_per_s, deployment.speculation)
    if deployment.split is None or point.pools is None:
        return worker_w(parts, worker, prefill_work(worker, isl, requests_per_s, tail), decode) / tokens_per_s
    watts, main_share = decode_workers * worker_w(parts, worker, decode), point.pools.main_prefill_share
    for each, share in zip(deployment.split.prefillers, (1 - main_share, main_share), strict=False):
        work = prefill_work(each.worker, isl, share * requests_per_s / each.workers, tail)
        watts += each.workers * worker_w(each.system.parts, each.worker, work, busy_share=point.pools.prefill_load)
    return watts / tokens_per_s
