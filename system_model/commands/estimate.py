"""`estimate`: one deployment's figures, where its time goes, and what to beware of."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from ...common.options import keyword_front
from ..forward.layout import Layout, degrees_of
from ..forward.placement import place, prefill_system
from ..forward.step import bounds_by_entry
from ..inference.operating_point import (
    Deployment,
    Disaggregation,
    OperatingPoint,
    Pools,
    joules_per_token,
    operating_point,
)
from ..models.model import context_notes
from ..workloads.workload import Workload
from .evidence import Accuracy, assess_accuracy, input_statuses
from .options import DeploymentOptions, EstimateOptions
from .scenario import Scenario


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
    """How many of `concurrency` the KV cache holds at once."""
    tokens_per_step: float
    """Speculative decoding raises this above 1."""
    layout: Layout
    """With `pools`, this and the memory are a decode worker's."""
    pools: Pools | None
    gpus: int
    ttft_ms: float
    tpot_ms: float
    tokens_per_s_per_gpu: float
    """This counts output tokens."""
    tokens_per_s_per_user: float
    joules_per_token: float
    """The energy at the wall for each output token. The power model's constants are assumed."""
    memory_gb_per_gpu: float
    memory_gb: dict[str, float]
    """The parts of `memory_gb_per_gpu`."""
    breakdown: dict[str, float]
    """Milliseconds. The "prefill." entries add up to the TTFT, and the "decode." ones to the TPOT."""
    bounds: dict[str, str]
    """What limits each operation of `breakdown`. The entries without a bound are waits."""
    inputs: dict[str, list[str]]
    """The inputs' names, by how they are known: measured, announced, observed, inferred or assumed."""
    accuracy: Accuracy
    notes: tuple[str, ...]


@keyword_front(EstimateOptions)
def estimate(options: EstimateOptions) -> Estimate:
    """Latency, throughput and memory with `concurrency` requests in flight.

    One worker prefills and decodes, unless `decode_workers` or a `prefill_` option is given; then `tp`, `pp`,
    `attn_dp` and `ep` are a decode worker's. With no `tp`, `pp` or `attn_dp`, the fewest GPUs that fit are chosen.
    A load that overflows the KV cache is refused, unless `queue` lets requests wait.
    `sparse_attention` keeps two of every four scores, which is lossy.
    """
    return estimate_scenario(Scenario.load(options), options)


def estimate_scenario(scenario: Scenario, options: DeploymentOptions) -> Estimate:
    deployment, workload = _deploy(scenario, options), Workload(options.isl, options.osl, options.concurrency)
    worker, precision = deployment.worker, deployment.worker.precision
    point = operating_point(deployment, workload, options.length_spread)
    running = min(point.running * (options.decode_workers or 1), workload.concurrency)
    memory = worker.memory(replace(workload, concurrency=point.running))
    if running < workload.concurrency:
        room = worker.device.usable_memory_bytes - memory.weights - memory.activations
        memory = memory._replace(kv_cache=min(memory.kv_cache, room))
    return Estimate(
        model=scenario.model.name,
        system=scenario.system.name,
        engine=deployment.engine,
        dtype=precision.weights.name,
        moe_dtype=precision.experts.name if scenario.model.has_experts else None,
        kv_dtype=precision.kv.name,
        sparse_attention=scenario.inference.sparse_attention,
        isl=workload.isl,
        osl=workload.osl,
        concurrency=workload.concurrency,
        running=running,
        tokens_per_step=deployment.speculation.tokens_per_step,
        layout=worker.layout,
        pools=point.pools,
        gpus=deployment.gpus,
        ttft_ms=point.ttft_s * 1e3,
        tpot_ms=point.tpot_s * 1e3,
        tokens_per_s_per_gpu=point.tokens_per_s_per_gpu,
        tokens_per_s_per_user=1 / point.tpot_s,
        joules_per_token=joules_per_token(deployment, point, workload, options.length_spread),
        memory_gb_per_gpu=sum(memory) / 1e9,
        memory_gb={name: size / 1e9 for name, size in memory._asdict().items()},
        breakdown={f"{title}.{name}": s * 1e3 for title, named in point.seconds.items() for name, s in named.items()},
        bounds={
            f"{title}.{name}": bound
            for title, phase in point.phases.items()
            for name, bound in (bounds_by_entry(phase.step.kernels) | {"host": "host"}).items()
        },
        inputs=input_statuses(scenario.system),
        accuracy=_accuracy(scenario, deployment, workload),
        notes=tuple(_notes(scenario, options, deployment, point, running)),
    )


def _deploy(scenario: Scenario, options: DeploymentOptions) -> Deployment:
    model, device = scenario.model, scenario.device()
    precision, decode_workers = scenario.precision(device), options.decode_workers or 1
    must_fit = Workload(options.isl, options.osl, 1 if options.queue else ceil(options.concurrency / decode_workers))
    worker, split = place(model, device, precision, must_fit, options.degrees()), None
    prefill_degrees = options.degrees("prefill_")
    if options.prefill_workers or options.decode_workers or any(prefill_degrees):
        prefill_device = scenario.device(prefill_system(scenario.system), device.calibration)
        prefiller = place(model, prefill_device, precision, Workload(options.isl, 1, 1), prefill_degrees)
        split = Disaggregation(prefiller, options.prefill_workers or 1, decode_workers)
    return Deployment(scenario.system, worker, split, scenario.inference.engine, scenario.speculation)


def _accuracy(scenario: Scenario, deployment: Deployment, workload: Workload) -> Accuracy:
    worker, split = deployment.worker, deployment.split
    columns = {"engine": deployment.engine, "gemm_dtype": worker.precision.weights.name, **vars(workload)}
    if scenario.model.has_experts:
        columns["moe_dtype"] = worker.precision.experts.name
    layouts = {"": worker.layout}
    if split:
        layouts = {"prefill_": split.prefiller.layout, "decode_": worker.layout}
        columns |= {"prefill_workers": split.prefill_workers, "decode_workers": split.decode_workers}
    for pool, layout in layouts.items():
        # The measured tables call EP moe_ep.
        columns |= {pool + ("moe_ep" if name == "ep" else name): degree for name, degree in degrees_of(layout).items()}
    others = []
    if scenario.inference.draft_tokens:
        others.append("speculative decoding was not measured")
    if scenario.inference.sparse_attention:
        others.append("2:4 attention was not measured")
    table = "serving_disaggregated" if split else "serving_aggregated"
    return assess_accuracy(scenario.calibration, table, scenario.system, scenario.model, columns, others)


def _notes(
    scenario: Scenario, options: DeploymentOptions, deployment: Deployment, point: OperatingPoint, running: int
) -> Iterator[str]:
    worker, speculation = deployment.worker, deployment.speculation
    yield from scenario.blocks_notes
    if not options.degrees().fixes_gpus:
        yield "The layout is the smallest that fits, which need not be the fastest."
    if running < options.concurrency:
        yield f"The KV cache holds {running:,} of the {options.concurrency:,} requests; the others wait."
    operations = (kernel.operation for phase in point.phases.values() for kernel in phase.step.kernels)
    if assumed := sorted({each.entry for each in operations if not each.is_measured}):
        yield f"Assumed, since no table times it: the cost of {' and '.join(assumed)}."
    yield from context_notes(scenario.model, options.isl + options.osl)
    yield from scenario.lossy_notes
    if worker.layout.gpus > worker.device.domain_gpus:
        yield f"The worker spans NVLink domains of {worker.device.domain_gpus}, over the network."
    if (prefill_gpu := scenario.system.parts.prefill_gpu) and not deployment.split:
        yield f"One pool prefills and decodes, so the {prefill_gpu.name} GPUs are unused."
    if drafts := speculation.draft_tokens:
        yield f"Assumed: each of {drafts} drafted tokens is accepted {speculation.acceptance:.0%} of the time."
    yield from worker.device.calibration.notes()
