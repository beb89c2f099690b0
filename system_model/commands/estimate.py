"""`estimate`: one deployment's figures, where its time goes, and what to beware of."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

from ...common.errors import InputError
from ...common.files import PathLike, require_writable
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..forward.layout import Layout, degrees_of
from ..forward.placement import place, prefill_system
from ..forward.step import bounds_by_entry
from ..forward.worker import Worker
from ..hardware.schema import System
from ..inference.deployment import Deployment, Disaggregation, Prefillers
from ..inference.layer_timeline import write_layer_timeline
from ..inference.operating_point import OperatingPoint, Pools, operating_point
from ..inference.time_sources import tpot_shares
from ..models.dtypes import KV_DTYPES
from ..power.notes import power_notes, weakest_power_status
from ..workloads.workload import Workload
from .evidence import Accuracy, assess_accuracy, input_statuses
from .lengths import LengthSummary, Requests, requests_of
from .options import DeploymentOptions, EstimateOptions
from .scenario import Scenario

ASSUMED_COST = "Assumed, since no table times it:"
NO_TPOT = "A request of one output token has no TPOT."
SLOWER_POOL = "With two prefill pools, the TTFT is that of the slower one."
SMALLEST_LAYOUT = (
    "The layout is the smallest that fits, which need not be the fastest. "
    "To find a better one, run `sweep` with the same model, system and lengths."
)
_STARVED_LOAD = 0.999


@dataclass(frozen=True)
class Estimate(Result):
    """The latency, throughput, memory and power of one deployment under a steady load."""

    model: str
    system: str
    engine: str
    dtype: str
    """The weights' format."""
    moe_dtype: str | None
    """The routed experts' format."""
    kv_dtype: str
    sparse_attention: bool
    """Scores are compressed 2:4, which is lossy."""
    isl: int
    """The input tokens of a request."""
    osl: int
    """The output tokens of a request."""
    concurrency: int
    """The requests in flight."""
    running: int
    """How many of `concurrency` the KV cache holds at once."""
    tokens_per_step: float
    """Speculative decoding raises this above 1."""
    layout: Layout
    """A worker's parallel degrees. With `pools`, this and the memory are those of a decode worker."""
    pools: Pools | None
    """None if one worker both prefills and decodes."""
    gpus: int
    """The GPUs of all workers."""
    ttft_ms: float
    """The time to the first token."""
    tpot_ms: float | None
    """The time for each later token. It is None for requests of one output token."""
    tokens_per_s_per_gpu: float
    """This counts output tokens."""
    tokens_per_s_per_user: float | None
    """It is None whenever `tpot_ms` is."""
    joules_per_token: float
    """The energy at the wall for each output token."""
    memory_gb_per_gpu: float
    memory_gb: dict[str, float]
    """The parts of `memory_gb_per_gpu`."""
    usable_memory_gb_per_gpu: float
    """The memory in use if the engine makes all the KV cache that it may."""
    kv_cache_tokens: int
    """The tokens that one attention-DP rank's cache holds, in sequences of `isl` + `osl`."""
    breakdown: dict[str, float]
    """Milliseconds. The "prefill." entries add up to the TTFT, and the "decode." ones to the TPOT."""
    bounds: dict[str, str]
    """What limits each operation of `breakdown`. The entries without a bound are waits and fitted losses."""
    inputs: dict[str, list[str]]
    """The inputs' names, by how they are known: measured, announced, observed, inferred or assumed."""
    accuracy: Accuracy
    """How far to trust the figures."""
    notes: tuple[str, ...]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""
    launch: str
    """How the kernels follow each other: as `launch` asked, or as the engine does on this GPU."""
    time_from: dict[str, float] | None
    """The shares of the TPOT that come from the blocks' cycles ("rtl"), from the system file's memory and links
    ("system"), and from fitted or assumed constants ("fitted")."""
    redundant_experts: int
    """The copies of experts in each layer, rounded up so that all the GPUs of `layout` hold equally many."""
    lengths: LengthSummary | None
    """The distribution, if the lengths have one. Then `isl` and `osl` are its means, rounded."""
    gpu_power_w: float
    """The mean watts of a GPU itself, over all pools."""
    tokens_per_joule: float
    """Output tokens for each joule at the wall."""
    tokens_per_s_per_mw: float
    """For each megawatt that the building must provide, with every GPU at its limit or its cap."""
    clock_shares: dict[str, float]
    """For "prefill" and "decode", the clock that the power limit leaves a step, over the full one."""
    power_status: str
    """Whether the watts are "fitted" to this architecture's, "extrapolated" from another's, or "assumed"."""

    def to_rows(self) -> list[FlatRow]:
        """One row, so that those of many estimates make a table. It leaves out `inputs` and `bounds`."""
        return [row_of(self, without=("inputs", "bounds"))]

    def _short_form(self) -> ShortForm:
        placed = f"{self.gpus:,} GPUs in pools" if self.pools else self.layout
        load = f"{self.isl:,} tokens in, {self.osl:,} out, concurrency {self.concurrency:,}"
        figures = self._figures(
            "ttft_ms", "tpot_ms", "tokens_per_s_per_gpu", "memory_gb_per_gpu", "gpu_power_w", "tokens_per_joule"
        )
        title = f"{self.model} {self.dtype} on {self.system}, {placed}: {load}"
        return ShortForm(title, figures, status=[str(self.accuracy)])


@keyword_front(EstimateOptions)
def estimate(options: EstimateOptions) -> Estimate:
    """Latency, throughput and memory with `concurrency` requests in flight.

    One worker prefills and decodes, unless `decode_workers` or a `prefill_` option is given; then `tp`, `pp`, `cp`,
    `attn_dp` and `ep` are a decode worker's. With no `tp`, `pp` or `attn_dp`, the fewest GPUs that fit are chosen.
    A load that overflows the KV cache is refused, unless `queue` lets requests wait.
    `isl_cv` and `osl_cv`, or the trace `lengths`, give the lengths a tail, which `max_length` cuts.
    On a system with Rubin CPX, `prefill_on` says which GPUs prefill.
    `sparse_attention` keeps two of every four scores, which is lossy.
    `without` and `assume` change the GPU with no simulation.
    `timeline` gets one layer of a prefill step and one of a decode step.
    """
    require_writable(options.timeline)
    scenario = Scenario.load(options)
    requests = requests_of(options, scenario.model)
    with scenario.noting_refusals(requests.longest):
        return estimate_scenario(scenario, options, requests, options.timeline)


def estimate_scenario(
    scenario: Scenario, options: DeploymentOptions, requests: Requests, timeline: PathLike | None = None
) -> Estimate:
    """`requests` stands in for the length options, so that many estimates read a trace once."""
    deployment, workload = _deploy(scenario, options, requests), requests.at(options.concurrency)
    worker, precision = deployment.worker, deployment.worker.precision
    point = operating_point(deployment, workload, options.length_spread)
    running = min(point.running * (options.decode_workers or 1), workload.concurrency)
    context = workload.full_context
    memory, filled = worker.memory(replace(workload, concurrency=point.running)), worker.filled_memory(context)
    memory = memory._replace(kv_cache=min(memory.kv_cache, filled.kv_cache))
    tpot_s = point.tpot_s if workload.osl > 1 else None
    titles = ("prefill", "decode") if tpot_s else ("prefill",)
    if timeline is not None:
        write_layer_timeline(timeline, {title: point.phases[title] for title in titles})
    return Estimate(
        model=scenario.model.name,
        system=scenario.system.name,
        engine=scenario.inference.engine,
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
        tpot_ms=tpot_s * 1e3 if tpot_s else None,
        tokens_per_s_per_gpu=point.tokens_per_s_per_gpu,
        tokens_per_s_per_user=1 / tpot_s if tpot_s else None,
        joules_per_token=1 / point.power.tokens_per_joule,
        memory_gb_per_gpu=sum(memory) / 1e9,
        memory_gb={name: size / 1e9 for name, size in memory._asdict().items()},
        usable_memory_gb_per_gpu=sum(filled) / 1e9,
        kv_cache_tokens=int(worker.room(context) * context),
        breakdown={f"{title}.{name}": s * 1e3 for title in titles for name, s in point.seconds[title].items()},
        bounds={
            f"{title}.{name}": bound
            for title in titles
            for name, bound in (bounds_by_entry(point.phases[title].step.kernels) | {"host": "host"}).items()
        },
        inputs=input_statuses(scenario.system, scenario.assumed),
        accuracy=_accuracy(scenario, deployment, workload),
        notes=tuple(_notes(scenario, options, requests, deployment, point, running)),
        unused=scenario.unused,
        launch=worker.device.launcher.mode,
        time_from=tpot_shares(point) if tpot_s else None,
        redundant_experts=worker.redundant_experts,
        lengths=requests.summary,
        gpu_power_w=point.power.gpu_power_w,
        tokens_per_joule=point.power.tokens_per_joule,
        tokens_per_s_per_mw=point.power.tokens_per_s_per_mw,
        clock_shares={title: point.power.clock_shares[title] for title in titles},
        power_status=weakest_power_status(each.device for each in _workers(deployment)),
    )


def _deploy(scenario: Scenario, options: DeploymentOptions, requests: Requests) -> Deployment:
    model, device = scenario.model, scenario.device()
    precision, decode_workers = scenario.precision(device), options.decode_workers or 1
    must_fit = requests.at(1 if options.queue else ceil(options.concurrency / decode_workers))
    worker, split = place(model, device, precision, must_fit, options.degrees(), scenario.worker_settings), None

    def prefillers(system: System, prefix: str) -> Prefillers:
        own_device, degrees = scenario.device(system, device.calibration), options.degrees(prefix)
        placed = place(model, own_device, precision, must_fit.prompts(1), degrees, scenario.worker_settings)
        return Prefillers(system, placed, getattr(options, f"{prefix}workers") or 1)

    if prefill_on := _prefill_on(scenario.system, options):
        pools = [prefillers(scenario.system if prefill_on == "main" else prefill_system(scenario.system), "prefill_")]
        if prefill_on == "both":
            pools.append(prefillers(scenario.system, "main_prefill_"))
        split = Disaggregation(tuple(pools), decode_workers)
    return Deployment(scenario.system, worker, split, scenario.speculation)


def _workers(deployment: Deployment) -> list[Worker]:
    """One of each pool."""
    return [deployment.worker, *(each.worker for each in (deployment.split.prefillers if deployment.split else ()))]


def _prefill_on(system: System, options: DeploymentOptions) -> str | None:
    """Where the workers that only prefill stand, or None if there are none."""
    has_second_pool = options.main_prefill_workers or any(options.degrees("main_prefill_"))
    asked = options.prefill_on or ("both" if has_second_pool else None)
    if has_second_pool and asked != "both":
        raise InputError(f"the main_prefill options describe a second prefill pool, and prefill_on {asked} has one")
    if asked in ("cpx", "both") and not system.parts.prefill_gpu:
        raise InputError(f"prefill_on {asked} needs GPUs built for prefill, and {system.name} has none")
    if not asked and (options.prefill_workers or options.decode_workers or any(options.degrees("prefill_"))):
        return "cpx" if system.parts.prefill_gpu else "main"
    return asked


def _accuracy(scenario: Scenario, deployment: Deployment, workload: Workload) -> Accuracy:
    worker, split = deployment.worker, deployment.split
    columns = {"engine": scenario.inference.engine, "gemm_dtype": worker.precision.weights.name}
    columns |= {"isl": workload.isl, "osl": workload.osl, "concurrency": workload.concurrency}
    if scenario.model.has_experts:
        columns["moe_dtype"] = worker.precision.experts.name
    layouts = {"": worker.layout}
    if split:
        layouts = {"prefill_": split.prefillers[0].worker.layout, "decode_": worker.layout}
        columns |= {"prefill_workers": split.prefillers[0].workers, "decode_workers": split.decode_workers}
    for pool, layout in layouts.items():
        # The measured tables call EP moe_ep.
        columns |= {pool + ("moe_ep" if name == "ep" else name): degree for name, degree in degrees_of(layout).items()}
    others = ["lengths with a tail were not measured"] if workload.tail else []
    if scenario.inference.draft_tokens:
        others.append("the drafts' acceptance is assumed")
    if scenario.assumed:
        others.append("a block's figures are assumed")
    if scenario.inference.sparse_attention:
        others.append("2:4 attention was not measured")
    if any(layout.cp > 1 for layout in layouts.values()):
        others.append("context parallelism was not measured")
    if worker.precision.kv.name not in KV_DTYPES:
        others.append(f"a KV cache in {worker.precision.kv.name} was not measured")
    table = "serving_disaggregated" if split else "serving_aggregated"
    return assess_accuracy(scenario.calibration, table, scenario.system, scenario.model, columns, others)


def _notes(
    scenario: Scenario,
    options: DeploymentOptions,
    requests: Requests,
    deployment: Deployment,
    point: OperatingPoint,
    running: int,
) -> Iterator[str]:
    worker, split = deployment.worker, deployment.split
    yield from scenario.serving_notes(requests.longest)
    yield from requests.notes
    workers = _workers(deployment)
    yield from dict.fromkeys(note for each in workers for note in (*each.notes, *power_notes(each.device)))
    if requests.osl == 1:
        yield NO_TPOT
    if not options.degrees().fixes_gpus:
        yield SMALLEST_LAYOUT
    if running < options.concurrency:
        yield f"The KV cache holds {running:,} of the {options.concurrency:,} requests; the others wait."
    operations = (kernel.operation for phase in point.phases.values() for kernel in phase.step.kernels)
    if assumed := sorted({each.entry for each in operations if not each.is_measured}):
        yield f"{ASSUMED_COST} the cost of {' and '.join(assumed)}."
    if point.pools and requests.osl > 1 and point.pools.prefill_load > _STARVED_LOAD:
        yield (
            f"The prefill pool is the limit: a decode worker runs {point.pools.decode_batch:,.0f} requests on average, "
            "and the others wait for their first token."
        )
    if worker.layout.gpus > worker.device.domain_gpus:
        yield f"The worker spans NVLink domains of {worker.device.domain_gpus}, over the network."
    if prefill_gpu := scenario.system.parts.prefill_gpu:
        if not split:
            yield f"One pool prefills and decodes, so the {prefill_gpu.name} GPUs are unused."
        elif options.prefill_on == "main":
            yield f"The prefill pool is on {worker.device.name}, so the {prefill_gpu.name} GPUs are unused."
        elif len(split.prefillers) > 1:
            yield SLOWER_POOL
    yield from worker.device.calibration.notes()
