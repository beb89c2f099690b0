"""A whole step: micro-batches through the pipeline, the gradients' exchange, and the optimiser."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import ceil, hypot
from typing import NamedTuple

from ..constants.assumed_training import GRADIENT_BYTES, LAUNCHES_PER_UNFUSED_EXPERT, OPTIMISER_BYTES, WEIGHT_BYTES
from ..constants.fitted_engines import TrainingEngine
from ..costs.energy import Work, total_work, transfer_work
from ..costs.links import send
from ..costs.slowing import clocked_seconds
from ..models.dtypes import ACTIVATION_BYTES
from ..models.layers.experts import MixtureOfExperts
from ..power.draw import power_model
from ..power.governor import Demand, Governed, govern
from .job import Job
from .work import Task, TaskKind, gather_task, head_tasks, layer_tasks, streaming_task

BUBBLE, DATA_PARALLEL, OPTIMISER = "pipeline_bubble", "communication.data_parallel", "optimiser"


class Totals(NamedTuple):
    """Tasks added up by name, so that the engine's constants can be tried on them quickly."""

    busy_s: dict[tuple[str, TaskKind], float]
    waits_s: dict[str, float]
    transfers_s: dict[str, float]
    bounds: dict[str, str]
    kernels: float
    demand: Demand
    """The work of all the tasks, and the times of those that are no transfers."""


class PricedJob(NamedTuple):
    """The parts of a step that the engine's constants do not change."""

    layers: Totals
    head: Totals
    exchange: Totals
    """The transfers between stages, and between copies of the weights."""
    optimiser: Task


class Stretch(NamedTuple):
    """A part of a step that runs at one clock."""

    run: Governed
    work: Work
    """The mean GPU's."""


class Timing(NamedTuple):
    seconds: dict[str, float]
    """These add up to the step."""
    overlapped_s: dict[str, float]
    bounds: dict[str, str]
    stage: Stretch
    """One micro-batch in one stage."""
    optimiser: Stretch

    @property
    def step_s(self) -> float:
        return sum(self.seconds.values())


def total(tasks: Sequence[Task]) -> Totals:
    busy, waits, transfers, bounds, kernels = defaultdict(float), defaultdict(float), defaultdict(float), {}, 0.0
    # In rising order, so that a name's bound is that of its longest task.
    for phase, name, kind, cost, _, repeats in sorted(tasks, key=lambda task: task.repeats * task.cost.busy_s):
        kernels += repeats
        key = f"{'communication' if kind is TaskKind.TRANSFER else phase}.{name}"
        bounds[key] = cost.bound
        if kind is TaskKind.TRANSFER:
            transfers[key] += repeats * cost.seconds
            continue
        busy[key, kind] += repeats * cost.busy_s
        for wait, seconds in cost.waits:
            waits[f"waits.{wait}"] += repeats * seconds
    costs = [(task.cost, task.repeats) for task in tasks if task.kind is not TaskKind.TRANSFER]
    demand = Demand(total_work([(task.work, task.repeats) for task in tasks]), clocked_seconds(costs))
    return Totals(busy, waits, transfers, bounds, kernels, demand)


def price_job(job: Job, micro_batch: tuple[Totals, Totals] | None = None) -> PricedJob:
    """`micro_batch` holds the layers and the head of a job that differs only in its pipeline and its FSDP."""
    layers, head = micro_batch or (total(layer_tasks(job)), total(head_tasks(job)))
    # The state is read and written, the gradient is read for its norm and for the update, and the weight is written.
    moved_bytes = job.optimised_params * (2 * OPTIMISER_BYTES + 2 * GRADIENT_BYTES + WEIGHT_BYTES)
    return PricedJob(layers, head, total([*_exchange(job)]), streaming_task(job, "", OPTIMISER, moved_bytes))


def _exchange(job: Job) -> Iterable[Task]:
    """One micro-batch's sends and FSDP traffic, and the step's one exchange between copies of the weights."""
    device, layout, (dense, routed) = job.device, job.layout, job.params
    if layout.pp > 1:
        sent_bytes = job.tokens * job.model.residual_width * ACTIVATION_BYTES / layout.tp
        cost = send(device, sent_bytes, leaves_domain=layout.gpus > device.domain_gpus)
        yield Task("", "pipeline", TaskKind.TRANSFER, cost, transfer_work(sent_bytes), 2 * layout.vp)
    layers = ceil(len(job.model.layers) / layout.pp)
    groups = (
        (dense, layout.dp * layout.cp, layout.fsdp, layout.tp),
        (routed, layout.expert_copies, job.expert_fsdp, layout.ep),
    )
    for params, copies, shards, stride in groups:
        if params and shards > 1:
            # A layer is gathered for each pass, in the form that the matmuls read.
            for op, size, passes in (("all_gather", job.dtype.element_bytes, 2), ("reduce_scatter", GRADIENT_BYTES, 1)):
                yield gather_task(job, "fsdp", op, params * size / layers, shards, stride)._replace(
                    repeats=passes * layers
                )
        if params and copies // shards > 1:
            for op, size in (("reduce_scatter", GRADIENT_BYTES), ("all_gather", WEIGHT_BYTES)):
                task = gather_task(job, "data_parallel", op, params * size / shards, copies // shards, stride * shards)
                # It mostly hides behind the micro-batches, so each of them takes a share of its energy.
                yield task._replace(work=task.work.times(1 / job.micro_batches))


def schedule(job: Job, priced: PricedJob, engine: TrainingEngine) -> Timing:
    """The step as the slowest pipeline stage sees it."""
    layout, count = job.layout, job.micro_batches
    layers, head = _compute(priced.layers, engine), _compute(priced.head, engine)
    transfers = priced.layers.transfers_s
    # Experts cannot start before their tokens arrive, nor the next layer before they return.
    beside = {name: seconds for name, seconds in transfers.items() if name != "communication.expert_parallel"}
    layers |= transfers | _exposed(beside, sum(layers.values()), engine)
    if job.model.has_experts and not job.fuses_experts:
        host_s = _eager_launches(job, priced) * engine.host_launch_us * 1e-6
        # The queue drains at every layer, so the GPU also waits when the host is only nearly as slow as it.
        layers["host"] = hypot(host_s, gpu_s := sum(layers.values())) - gpu_s

    share, has_head = _slowest_stage(job, sum(layers.values()), sum(head.values()))
    stage = {name: share * seconds for name, seconds in layers.items()}
    if has_head:
        stage |= {name: stage.get(name, 0) + seconds for name, seconds in head.items()}
    between = dict(priced.exchange.transfers_s)
    once = {name: between.pop(name) for name in [DATA_PARALLEL] if name in between}
    stage |= _exposed(between, sum(stage.values()), engine)
    governed = _governed_stage(job, priced, stage, share, has_head=has_head)
    stage["power_limit"] = (stage_s := governed.run.seconds) - governed.run.free_s

    seconds = {name: count * each for name, each in stage.items()}
    if layout.pp > 1:
        # With fewer micro-batches than stages, each must still pass through all of them in turn.
        slots = max(count + (layout.pp - 1) / layout.vp, layout.pp + (count - 1) / layout.vp)
        seconds[BUBBLE] = (slots - count) * stage_s
    # Gradients leave during the last micro-batch's backward pass, and weights arrive during the first's forward one.
    seconds |= _exposed(once, stage_s, engine)
    demand = total([priced.optimiser]).demand
    optimiser = govern(power_model(job.device), demand, priced.optimiser.cost.seconds, busy_share=1)
    seconds[OPTIMISER] = optimiser.seconds

    alone = {name: count * share * each for name, each in transfers.items()}
    alone |= {name: count * each for name, each in between.items()} | once
    bounds = priced.head.bounds | priced.layers.bounds | priced.exchange.bounds | {OPTIMISER: "memory", "host": "host"}
    overlapped_s = {name: max(0.0, each - seconds[name]) for name, each in alone.items()}
    return Timing(seconds, overlapped_s, bounds, governed, Stretch(optimiser, demand.work))


def _governed_stage(job: Job, priced: PricedJob, stage: dict[str, float], share: float, *, has_head: bool) -> Stretch:
    """The limit holds on the slowest stage. What shows of its transfers and its waits keeps its speed."""
    layers, head, exchange = priced.layers.demand, priced.head.demand, priced.exchange.demand.work
    own = layers.times(share).plus(head.times(has_head))
    stage_s = sum(stage.values())
    waiting_s = sum(each for name, each in stage.items() if name.startswith(("communication.", "host", "waits.")))
    clocked_s = tuple(waiting_s + (stage_s - waiting_s) * each / own.clocked_s[0] for each in own.clocked_s)
    run = govern(power_model(job.device), Demand(own.work.plus(exchange), clocked_s), stage_s, 1 - waiting_s / stage_s)
    return Stretch(run, layers.work.plus(head.work).times(1 / job.layout.pp).plus(exchange))


def _compute(totals: Totals, engine: TrainingEngine) -> dict[str, float]:
    shares = {
        TaskKind.TENSOR: engine.kernel_efficiency,
        TaskKind.SCAN: engine.scan_share,
        TaskKind.ELEMENTWISE: 1,
        TaskKind.UNFUSED_ROUTING: engine.unfused_routing_share,
    }
    seconds = dict(totals.waits_s)
    for (name, kind), busy_s in totals.busy_s.items():
        seconds[name] = seconds.get(name, 0) + busy_s / shares[kind]
    return seconds


def _exposed(transfers_s: dict[str, float], beside_s: float, engine: TrainingEngine) -> dict[str, float]:
    """What shows of transfers that run beside `beside_s` of other work, which can hide no more than its own length."""
    alone_s = sum(transfers_s.values())
    hidden_s = (1 - engine.exposed_share) * min(alone_s, beside_s)
    return {name: seconds * (1 - hidden_s / alone_s) for name, seconds in transfers_s.items()}


def _eager_launches(job: Job, priced: PricedJob) -> float:
    """Unfused experts wait for their row counts on the host, which rules out a graph and launches each expert alone."""
    experts = sum(count * shard.resident_experts for shard, count in job.shards if isinstance(shard, MixtureOfExperts))
    return priced.layers.kernels + LAUNCHES_PER_UNFUSED_EXPERT * experts


def _slowest_stage(job: Job, layers_s: float, head_s: float) -> tuple[float, bool]:
    """Its share of the layers, and whether it has the head, when whole layers are dealt out as evenly as can be."""
    stages, depth = job.layout.pp, len(job.model.layers)
    if stages == 1:
        return 1, True

    def slowest(last: int) -> tuple[float, float, bool]:
        others = ceil((depth - last) / (stages - 1)) / depth
        return max((others * layers_s, others, False), (last / depth * layers_s + head_s, last / depth, True))

    _, share, has_head = min(map(slowest, range(depth // stages + 1)))
    return share, has_head
