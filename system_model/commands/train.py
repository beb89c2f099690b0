"""`train`: the time and the memory of one step of pre-training."""

from dataclasses import dataclass

from ...common.files import PathLike, require_writable
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..constants.assumed_training import SEQUENCES_PER_GPU
from ..constants.fitted_engines import TrainingEngine
from ..hardware.schema import System
from ..models.dtypes import BF16, FP8
from ..models.model import Model, context_notes
from ..power.facility import SUMMARY_SAMPLES, PowerTrace, write_power
from ..power.notes import power_notes, power_status
from ..power.wall import rated_w, wall_w
from ..training.flops import flops_per_token
from ..training.job import Job, Layout, training_dtype
from ..training.memory import memory
from ..training.power import gpu_power_w, training_trace
from ..training.schedule import price_job, schedule
from ..training.search import Constraints, choose_layout
from .evidence import Accuracy, assess_accuracy, input_statuses
from .options import TrainOptions
from .refusals import noting_refusals
from .scenario import Scenario


@dataclass(frozen=True)
class TrainingPower:
    """The whole job at the wall. Peaks and troughs are of samples of 50 ms."""

    mean_kw: float
    peak_kw: float
    trough_kw: float
    smoothed_peak_kw: float
    smoothed_trough_kw: float
    trace: PowerTrace
    """A few steps, thinned to at most 400 samples."""


@dataclass(frozen=True)
class TrainingStep(Result):
    """The time, memory and power of one step of pre-training."""

    model: str
    system: str
    dtype: str
    global_batch: int
    """The sequences in a step."""
    seq: int
    """The tokens in a sequence."""
    layout: Layout
    micro_batches: int
    """The micro-batches that each data-parallel rank runs in a step."""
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
    """The inputs' names, by how they are known: measured, announced, observed, inferred or assumed."""
    accuracy: Accuracy
    """How far to trust the figures."""
    notes: tuple[str, ...]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""
    gpu_power_w: float
    """The mean watts of a GPU itself."""
    clock_share: float
    """The clock that the power limit leaves the passes, over the full one."""
    tokens_per_joule: float
    tokens_per_s_per_mw: float
    """For each megawatt that the building must provide, with every GPU at its limit or its cap."""
    power: TrainingPower
    power_status: str
    """Whether the watts are "fitted" to this architecture's, "extrapolated" from another's, or "assumed"."""

    def to_rows(self) -> list[FlatRow]:
        """One row, so that those of many steps make a table. It leaves out `inputs`, `bounds` and the power trace."""
        return [row_of(self, without=("inputs", "bounds", "power.trace"))]

    def _short_form(self) -> ShortForm:
        batch = f"{self.global_batch:,} sequences of {self.seq:,} tokens"
        figures = self._figures("step_s", "mfu", "tokens_per_s_per_gpu", "memory_gb_per_gpu", "gpu_power_w")
        title = f"{self.model} {self.dtype} on {self.system}, {self.layout}: {batch}"
        return ShortForm(title, figures, status=[str(self.accuracy)])


@keyword_front(TrainOptions)
def train(options: TrainOptions) -> TrainingStep:
    """Time one step of pre-training over `global_batch` sequences of `seq` tokens.

    `gpus` defaults to one rack, `global_batch` to a few sequences a GPU, and `dtype` to FP8. With none of `tp`, `pp`,
    `cp`, `ep` and `fsdp`, the fastest layout that fits is chosen. With any, those left out are 1, but for `ep`.
    """
    require_writable(options.power_csv)
    scenario = Scenario.load(options)
    with noting_refusals(lambda: (*scenario.hardware_notes, *_model_notes(scenario.model, options.seq))):
        return _train(scenario, options)


def _train(scenario: Scenario, options: TrainOptions) -> TrainingStep:
    device = scenario.device()
    dtype = training_dtype(device, scenario.dtype or (FP8 if FP8.mode in device.peak_flops else BF16).name)
    gpus = options.gpus or scenario.system.parts.rack.gpus
    global_batch = options.global_batch or SEQUENCES_PER_GPU * gpus
    given = Constraints(*(getattr(options, name) for name in Constraints._fields))
    if given.fsdp == 0:  # the measured tables write 0 for no FSDP
        given = given._replace(fsdp=1)
    job = choose_layout(Job(scenario.model, device, dtype, global_batch, options.seq, Layout(gpus)), given)
    return _summarise(scenario, job, [*scenario.hardware_notes, *_caveats(job, given)], options.power_csv)


def _summarise(scenario: Scenario, job: Job, notes: list[str], power_csv: PathLike | None) -> TrainingStep:
    system, calibration, held = scenario.system, job.device.calibration, memory(job)
    timing = schedule(job, price_job(job), calibration.get(TrainingEngine))
    tokens_per_s = job.global_batch * job.seq / (job.layout.gpus * timing.step_s)
    flops_per_s = tokens_per_s * flops_per_token(job.model, job.seq)
    breakdown = {name: s for name, s in sorted(timing.seconds.items(), key=lambda item: -item[1]) if s > 0}
    gpu_w, trace = gpu_power_w(job, timing), training_trace(job, timing, system.parts)
    if power_csv is not None:
        write_power(power_csv, trace)
    mean_w = wall_w(system.parts, gpu_w)
    extremes_kw = (extreme(watts) / 1e3 for watts in (trace.load_w, trace.grid_w) for extreme in (max, min))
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
        notes=(*notes, *power_notes(job.device), *calibration.notes()),
        unused=scenario.unused,
        gpu_power_w=gpu_w,
        clock_share=timing.stage.run.clock_share,
        tokens_per_joule=tokens_per_s / mean_w,
        tokens_per_s_per_mw=1e6 * tokens_per_s / rated_w(system.parts, job.device.settings.power_cap_w),
        power=TrainingPower(job.layout.gpus * mean_w / 1e3, *extremes_kw, trace=trace.thinned(SUMMARY_SAMPLES)),
        power_status=power_status(job.device),
    )


def _accuracy(system: System, job: Job) -> Accuracy:
    layout = job.layout
    columns = {name: getattr(layout, name) for name in ("gpus", "tp", "pp", "cp", "ep", "vp", "micro_batch")}
    columns |= {"precision": job.dtype.name, "global_batch": job.global_batch, "seq_tokens": job.seq}
    if layout.fsdp > 1:
        columns["fsdp"] = layout.fsdp
    others = ["no run is known to have used full recomputation"] if layout.recompute == "full" else []
    return assess_accuracy(job.device.calibration.file, "training", system, job.model, columns, others)


def _model_notes(model: Model, seq: int) -> list[str]:
    notes = [*model.notes, *context_notes(model, seq)]
    if model.checkpoint_dtype not in (None, BF16):
        notes.append("The checkpoint's quantisation has no effect on training, whose format is dtype.")
    return notes


def _caveats(job: Job, given: Constraints) -> list[str]:
    notes = _model_notes(job.model, job.seq)
    if not given.names_parallelism:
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
