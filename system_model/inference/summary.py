"""An estimate as users get it: the figures, where the time goes, and what to beware of."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..hardware.schema import System
from ..models.summary import context_notes
from .closed_loop import steady_state
from .step import bounds_by_name
from .worker import Layout, Worker, Workload

UNCALIBRATED = "Uncalibrated: efficiencies and overheads are assumed, and are the same for every engine."
LOSSY = "2:4 attention is on. It is lossy: half the scores are dropped, which changes the model's output."


@dataclass(frozen=True)
class Estimate:
    model: str
    system: str
    engine: str
    dtype: str
    kv_dtype: str
    sparse_attention: bool
    """Scores are compressed 2:4, which is lossy."""
    isl: int
    osl: int
    concurrency: int
    layout: Layout
    ttft_ms: float
    tpot_ms: float
    tokens_per_s_per_gpu: float
    """Output tokens."""
    tokens_per_s_per_user: float
    memory_gb_per_gpu: float
    memory_gb: dict[str, float]
    """The parts of `memory_gb_per_gpu`."""
    breakdown: dict[str, float]
    """Milliseconds. The "prefill." entries add up to the TTFT, and the "decode." ones to the TPOT."""
    bounds: dict[str, str]
    """What limits each operation of `breakdown`. The entries without a bound are waits."""
    calibrated: bool
    notes: tuple[str, ...]


def summarise_estimate(
    system: System, worker: Worker, workload: Workload, engine: str, notes: Iterable[str]
) -> Estimate:
    state = steady_state(worker, workload, engine)
    memory = worker.memory(workload)
    breakdown, bounds = {}, {}
    for title, phase in (("prefill", state.prefill), ("decode", state.decode)):
        breakdown |= {f"{title}.{name}": seconds * 1e3 for name, seconds in phase.seconds.items()}
        bounds |= {f"{title}.{name}": bound for name, bound in bounds_by_name(phase.operations).items()}
    return Estimate(
        model=worker.model.name,
        system=system.name,
        engine=engine,
        dtype=worker.precision.weights.name,
        kv_dtype=worker.precision.kv.name,
        sparse_attention=worker.device.attention_path.sparse,
        isl=workload.isl,
        osl=workload.osl,
        concurrency=workload.concurrency,
        layout=worker.layout,
        ttft_ms=state.ttft_s * 1e3,
        tpot_ms=state.tpot_s * 1e3,
        tokens_per_s_per_gpu=state.tokens_per_s_per_gpu,
        tokens_per_s_per_user=1 / state.tpot_s,
        memory_gb_per_gpu=sum(memory) / 1e9,
        memory_gb={name: size / 1e9 for name, size in memory._asdict().items()},
        breakdown=breakdown,
        bounds=bounds,
        calibrated=False,
        notes=(UNCALIBRATED, *notes, *_caveats(system, worker, workload)),
    )


def _caveats(system: System, worker: Worker, workload: Workload) -> list[str]:
    notes = context_notes(worker.model, workload.isl + workload.osl)
    if worker.device.attention_path.sparse:
        notes.append(LOSSY)
    if worker.layout.gpus > worker.device.domain_gpus:
        notes.append(f"The worker spans NVLink domains of {worker.device.domain_gpus}, over the network.")
    if prefill_gpu := system.parts.prefill_gpu:
        notes.append(f"One pool prefills and decodes, so the {prefill_gpu.name} GPUs are unused.")
    return notes
