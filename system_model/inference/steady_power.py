"""The mean power of a deployment under a steady load. It is a mix of steps, each of which keeps the power limit."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from ..constants.fitted_engines import Engine
from ..constants.search import BATCH_LADDER
from ..costs.device import Device, cached_cost
from ..costs.numbers import Number, is_any, minimum
from ..forward.worker import Worker
from ..hardware.schema import System
from ..power.wall import rated_w, wall_w
from ..workloads.tail import Tail
from ..workloads.workload import Workload
from .batch_curve import BatchCurve
from .closed_loop import Latency, Loop, SteadyState
from .deployment import Deployment, Disaggregation
from .phases import Decode, Prefill, decode_context, mean_lengths, price_decode, price_prefill
from .pools import prefill_pool


class PoolPower(NamedTuple):
    system: System
    worker: Worker
    workers: int
    gpu_w: float
    """The mean watts of one of its GPUs."""


class SteadyPower(NamedTuple):
    pools: list[PoolPower]
    tokens_per_s: float
    clock_shares: dict[str, float]
    """For "prefill" and "decode", the clock that the power limit leaves a step, over the full one."""

    @property
    def gpu_power_w(self) -> float:
        return self._total(lambda pool: pool.gpu_w) / self._total(lambda _: 1)

    @property
    def tokens_per_joule(self) -> float:
        """At the wall."""
        return self.tokens_per_s / self._total(lambda pool: wall_w(pool.system.parts, pool.gpu_w))

    @property
    def tokens_per_s_per_mw(self) -> float:
        """For each megawatt that the building must provide, with every GPU at its limit."""
        provided_w = self._total(lambda pool: rated_w(pool.system.parts, pool.worker.device.settings.power_cap_w))
        return 1e6 * self.tokens_per_s / provided_w

    def _total(self, of_one_gpu: Callable[[PoolPower], float]) -> float:
        return sum(pool.workers * pool.worker.layout.gpus * of_one_gpu(pool) for pool in self.pools)


def loop_w(loop: Loop, latency: Latency, engine: Engine) -> Number:
    """The watts of the mean GPU of a worker that prefills and decodes. A rank without users decodes a dummy."""
    prefill_share, decode_share, prompts = latency.shares
    prefilling_w, decoding_w = loop.prefill.busy_w(engine, prompts), sum(loop.decode.draw(engine))
    return loop.decode.power.idle_w + loop.rank_share * prefill_share * prefilling_w + decode_share * decoding_w


def prefill_w(prefill: Prefill, engine: Engine, prompts_per_s: Number) -> Number:
    """The watts of a GPU whose rank gets prompts at this rate. It is taken to gather them into full steps."""
    most = prefill.most_prompts
    busy_share = prompts_per_s * prefill.occupied_steps * prefill.times(engine).gpu_s(most) / most
    return prefill.power.idle_w + minimum(busy_share, 1) * prefill.busy_w(engine, most)


def decode_w(steps: Sequence[Decode], batches: tuple[Number, ...], engine: Engine, batch: Number) -> Number:
    """The watts of a GPU whose worker holds this mean batch. Below one request, it is at times without any."""
    weights = zip(BatchCurve(batches, ()).weights(batch), steps, strict=True)
    busy_w = sum(weight * sum(step.draw(engine)) for weight, step in weights if is_any(weight > 0))
    return steps[0].power.idle_w + minimum(batch, 1) * busy_w


def one_pool_power(deployment: Deployment, state: SteadyState) -> SteadyPower:
    worker, loop = deployment.worker, state.loop
    engine = worker.device.engine
    pool = PoolPower(deployment.system, worker, 1, loop_w(loop, state.latency, engine))
    clocks = {"prefill": loop.prefill.clock_share(engine), "decode": loop.decode.governed(engine).clock_share}
    return SteadyPower([pool], state.tokens_per_s_per_gpu * worker.layout.gpus, clocks)


def split_power(
    deployment: Deployment, split: Disaggregation, workload: Workload, spread: float, tokens_per_s: float, tpot_s: float
) -> SteadyPower:
    """Prompts are dealt in proportion to the prefill pools' rates, and Little's law gives the decode batch."""
    worker, (isl, osl) = deployment.worker, mean_lengths(workload, spread)
    engine, requests_per_s = worker.device.engine, tokens_per_s / osl
    batch = requests_per_s * (osl - 1) * tpot_s / split.decode_workers
    ladder = [each * worker.layout.attn_dp for each in BATCH_LADDER]
    around = next((pair for pair in pairwise(ladder) if batch <= pair[1]), ladder[-2:])
    # A batch on the ladder needs no step of the next size, which may not fit.
    batches = tuple(around) if batch > around[0] else (around[0],)
    steps = [
        price_decode(worker, each, decode_context(worker, workload, spread, each), deployment.speculation)[0]
        for each in batches
    ]
    pools = [PoolPower(deployment.system, worker, split.decode_workers, decode_w(steps, batches, engine, batch))]

    priced = [_prefiller(each.worker.device, each.worker, isl, workload.tail) for each in split.prefillers]
    capacity = sum(each.workers * rate for each, (_, rate) in zip(split.prefillers, priced, strict=True))
    for each, (prefill, rate) in zip(split.prefillers, priced, strict=True):
        prompts_per_s = requests_per_s * rate / capacity / each.worker.layout.attn_dp
        pools.append(PoolPower(*each, prefill_w(prefill, each.worker.device.engine, prompts_per_s)))
    clocks = {
        "prefill": priced[0][0].clock_share(split.prefillers[0].worker.device.engine),
        "decode": steps[-1].governed(engine).clock_share,
    }
    return SteadyPower(pools, tokens_per_s, clocks)


@cached_cost
def _prefiller(_device: Device, worker: Worker, isl: float, tail: Tail | None) -> tuple[Prefill, float]:
    """Its steps, and the requests that it serves a second."""
    ranks = worker.layout.attn_dp
    return price_prefill(worker, isl, ranks, inf, tail, deepest_of=ranks)[0], prefill_pool(
        worker, isl, tail
    ).requests_per_s
