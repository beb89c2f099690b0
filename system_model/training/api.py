"""`train`: the time and the memory of one step of pre-training."""

from dataclasses import dataclass

from ...common.blocks_file import BlocksFile, load_blocks
from ...common.errors import require_choice, require_counts
from ...common.files import PathLike
from .. import defaults
from ..calibration.store import CalibrationFile, load_calibration
from ..costs.device import Device
from ..dtypes import BF16, FP8
from ..hardware.catalog import load_system
from ..hardware.measured import replacement_notes
from ..hardware.schema import System
from ..inference.evidence import Accuracy, input_statuses, judge
from ..models.catalog import load_model
from ..models.summary import context_notes
from .constants import TrainingEngine
from .flops import flops_per_token
from .job import RECOMPUTE, Job, Layout, training_dtype
from .memory import memory
from .schedule import price, schedule
from .search import Wishes, choose

_MAX_COUNT = 10**9
_MAX_GPUS = 10**6
_MAX_WAYS = 4096
_DEFAULT_SEQUENCES_PER_GPU = 8


@dataclass(frozen=True)
class TrainingStep:
    model: str
    system: str
    dtype: str
    global_batch: int
    seq: int
    layout: Layout
    micro_batches: int
    """That each data-parallel rank runs in a step."""
    step_s: float
    mfu: float
    """The model's own arithmetic, without recomputation, as a share of the dense peak in `dtype`."""
    tflops_per_gpu: float
    tokens_per_s_per_gpu: float
    memory_gb_per_gpu: float
    memory_gb: dict[str, float]
    """The parts of `memory_gb_per_gpu`."""
    breakdown: dict[str, float]
    """Seconds, which add up to `step_s`. The "communication." entries hold only what is exposed."""
    overlapped_s: dict[str, float]
    """The rest of each communication, which compute hides."""
    bounds: dict[str, str]
    """What limits each operation of `breakdown`. The entries without a bound are waits."""
    inputs: dict[str, list[str]]
    """By how they are known: measured, announced, observed, inferred or assumed."""
    accuracy: Accuracy
    notes: tuple[str, ...]


def train(
    *,
    model: PathLike = defaults.MODEL,
    system: PathLike = defaults.SYSTEM,
    gpus: int | None = None,
    dtype: str | None = None,
    global_batch: int | None = None,
    seq: int = defaults.TRAINING_SEQ,
    tp: int | None = None,
    pp: int | None = None,
    cp: int | None = None,
    ep: int | None = None,
    vp: int | None = None,
    fsdp: int | None = None,
    micro_batch: int | None = None,
    recompute: str | None = None,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> TrainingStep:
    """One step over `global_batch` sequences of `seq` tokens.

    `gpus` defaults to one rack, `global_batch` to 8 sequences a GPU, and `dtype` to FP8. With none of `tp`, `pp`,
    `cp`, `ep` and `fsdp`, the fastest layout that fits is chosen. With any, those left out are 1, but for `ep`.
    """
    fsdp = 1 if fsdp == 0 else fsdp
    require_counts(_MAX_COUNT, global_batch=global_batch, seq=seq, micro_batch=micro_batch)
    require_counts(_MAX_GPUS, gpus=gpus, fsdp=fsdp)
    require_counts(_MAX_WAYS, tp=tp, pp=pp, cp=cp, ep=ep, vp=vp)
    if recompute is not None:
        require_choice("recompute", recompute, RECOMPUTE)
    hardware = load_system(system)
    measured = blocks if blocks is None or isinstance(blocks, BlocksFile) else load_blocks(blocks)
    device = Device(hardware, measured, load_calibration(calibration))
    precision = training_dtype(device, dtype or (FP8 if FP8.mode in device.peak_flops else BF16).name)
    gpus = gpus or hardware.parts.rack.gpus
    global_batch = global_batch or _DEFAULT_SEQUENCES_PER_GPU * gpus

    wishes = Wishes(tp, pp, cp, ep, vp, fsdp, micro_batch, recompute)
    job = choose(Job(load_model(model), device, precision, global_batch, seq, Layout(gpus)), wishes)
    return _summarise(hardware, job, [*replacement_notes(hardware, measured), *_caveats(job, wishes)])


def _summarise(system: System, job: Job, notes: list[str]) -> TrainingStep:
    calibration, held = job.device.calibration, memory(job)
    timing = schedule(job, price(job), calibration.get(TrainingEngine))
    tokens_per_s = job.global_batch * job.seq / (job.layout.gpus * timing.step_s)
    flops_per_s = tokens_per_s * flops_per_token(job.model, job.seq)
    breakdown = {name: s for name, s in sorted(timing.seconds.items(), key=lambda item: -item[1]) if s > 0}
    return TrainingStep(
        model=job.model.name,
        system=system.name,
        dtype=job.dtype.name,
        global_batch=job.global_batch,
        seq=job.seq,
        layout=job.layout,
        micro_batches=job.micro_batches,
        step_s=timing.step_s,
        mfu=flops_per_s / job.device.peak_flops[job.dtype.mode],
        tflops_per_gpu=flops_per_s / 1e12,
        tokens_per_s_per_gpu=tokens_per_s,
        memory_gb_per_gpu=sum(held) / 1e9,
        memory_gb={name: size / 1e9 for name, size in held._asdict().items()},
        breakdown=breakdown,
        overlapped_s=timing.overlapped_s,
        bounds={name: timing.bounds[name] for name in breakdown if name in timing.bounds},
        inputs=input_statuses(system),
        accuracy=_accuracy(system, job),
        notes=(*notes, *calibration.notes()),
    )


def _accuracy(system: System, job: Job) -> Accuracy:
    layout = job.layout
    columns = {name: getattr(layout, name) for name in ("gpus", "tp", "pp", "cp", "ep", "vp", "micro_batch")}
    columns |= {"precision": job.dtype.name, "global_batch": job.global_batch, "seq_tokens": job.seq}
    if layout.fsdp > 1:
        columns["fsdp"] = layout.fsdp
    others = ["no run is known to have used full recomputation"] * (layout.recompute == "full")
    return judge(job.device.calibration.file, "training", system, job.model, columns, others)


def _caveats(job: Job, wishes: Wishes) -> list[str]:
    notes = context_notes(job.model, job.seq)
    if not wishes.names_parallelism:
        notes.append("No parallelism was given, so the fastest layout found to fit was chosen.")
    if not job.divides_batch:
        notes.append(
            f"The batch does not divide over {job.layout.dp:,} data-parallel ranks; the busiest sets the time."
        )
    if job.model.has_experts:
        notes.append("Routing is taken as balanced.")
    if job.model.draft_layers:
        notes.append("The multi-token prediction layers are not trained.")
    if job.layout.gpus > job.device.domain_gpus:
        notes.append(f"The job spans NVLink domains of {job.device.domain_gpus}. Stragglers and failures are left out.")
    return notes
