"""Where one deployment settles under a steady load: its latencies by cause, its throughput and its energy."""

from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

from ..forward.layout import Layout
from ..workloads.workload import Workload
from .closed_loop import steady_state
from .deployment import Deployment, Disaggregation
from .phases import Phase, mean_lengths
from .pools import decode_pool, join_pools, prefill_pool
from .prefill_sites import side_by_side
from .steady_power import SteadyPower, one_pool_power, split_power


@dataclass(frozen=True)
class Pools:
    """A deployment whose prefill and decode run on separate workers."""

    prefill_workers: int
    prefill_layout: Layout
    prefill_gpu: str
    prefill_memory_gb_per_gpu: float
    decode_workers: int
    prefill_load: float
    """The share of the prefill pool's capacity that is used. At 1 it limits the throughput."""
    balanced_prefill_workers: float | None
    """The prefill workers that would just keep the decode workers full. None if a request has no token to decode."""
    decode_batch: float
    """The mean number of requests that one decode worker runs."""
    main_prefill_workers: int = 0
    """The workers of a second prefill pool, on the kind of GPU that also decodes."""
    main_prefill_layout: Layout | None = None
    main_prefill_share: float = 0
    """The share of the prompts that go to that second pool."""


class OperatingPoint(NamedTuple):
    seconds: dict[str, dict[str, float]]
    """For "prefill" and "decode", the parts of the TTFT and of the TPOT."""
    phases: dict[str, Phase]
    tokens_per_s_per_gpu: float
    running: int
    """The requests that one worker's KV cache holds."""
    pools: Pools | None
    power: SteadyPower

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
    return OperatingPoint(
        seconds, phases, state.tokens_per_s_per_gpu, state.running, None, one_pool_power(deployment, state)
    )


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
    power = split_power(deployment, split, workload, spread, joined.tokens_per_s_per_gpu * joined.gpus, joined.tpot_s)
    return OperatingPoint(seconds, phases, joined.tokens_per_s_per_gpu, decode.running, pools, power)
