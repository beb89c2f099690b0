"""The options of the rack commands, in groups. Each Python function and each command's flags derive from these.

A command's class lists its groups. `DeviceSettings` and `ServingSettings` stand beside the code that reads them.
"""

from collections.abc import Iterable
from dataclasses import field
from math import inf
from typing import Annotated

from ...common.blocks_file import BlocksFile
from ...common.files import PathLike
from ...common.jobs import Progress, silent
from ...common.options import COUNT, POSITIVE_AMOUNT, SHARE, Option, OptionGroup
from ..constants.assumed_serving import PAGE_TOKENS, PREFILL_CHUNK_TOKENS
from ..constants.assumed_training import SEQUENCES_PER_GPU
from ..constants.calibration_file import CalibrationFile
from ..constants.search import RECOMPUTE
from ..costs.settings import DeviceSettings, EngineSettings, PowerCap
from ..forward.layout import ParallelDegrees
from ..hardware.changes import MECHANISMS
from ..hardware.schema import System
from ..serving.settings import ServingSettings
from ..workloads.length_mix import MAX_CV
from ..workloads.trace_options import TraceOptions

MODES = ("both", "aggregated", "disaggregated")
PREFILL_PLACES = ("cpx", "main", "both")

_DEGREE = (1, 1024)
_TRAINING_DEGREE = (1, 4096)
_DRAFT_TOKENS = (0, 64)
_SERVING_GPUS = (1, 100_000)
_MODEL = "A built-in name, a config.json, a folder with one, or a Hugging Face id."
_SYSTEM = "A built-in system, or a TOML file that extends one."
_TP = "Tensor parallelism."
_PP = "Pipeline stages."
_BESIDE_CPX = "of the prefill pool on the main GPUs, with --prefill-on both."
_CV = "this coefficient of variation."
_LISTED = ", ".join(MECHANISMS)
_CSV_FLAGS = ("--output", "--csv", "-o")


class MeasuredInputs(OptionGroup):
    blocks: Annotated[
        PathLike | BlocksFile | None,
        Option("Measurements from `characterize`, in place of the shipped ones.", metavar="FILE"),
    ] = None
    calibration: Annotated[
        PathLike | CalibrationFile | None,
        Option("Constants from `calibrate`, in place of the shipped ones.", metavar="FILE"),
    ] = None


class ModelAndSystem(OptionGroup):
    model: Annotated[PathLike, Option(_MODEL)] = "deepseek-r1"
    system: Annotated[PathLike | System, Option(_SYSTEM)] = "vr-nvl72"
    dtype: Annotated[
        str | None,
        Option("The weights' format, such as nvfp4, fp8, bf16 or lut3. Default: the checkpoint's, or nvfp4, or fp8."),
    ] = None


class ScenarioOptions(ModelAndSystem, MeasuredInputs):
    """What every scenario is loaded from."""


class HardwareChanges(OptionGroup):
    """What-if changes to the GPUs of `system`, on top of its blocks. They need no simulation."""

    without: Annotated[
        str | Iterable[str],
        Option(f"Use Blackwell's version of this mechanism; may be repeated. One of: {_LISTED}.", metavar="MECHANISM"),
    ] = ()
    assume: Annotated[
        str | Iterable[str],
        Option("Replace a block's measured rate or latency; may be repeated.", metavar="BLOCK.FIGURE=VALUE"),
    ] = ()


class InferenceOptions(DeviceSettings):
    """How an engine serves the model."""

    moe_dtype: Annotated[str | None, Option("The routed experts' format, where it differs.")] = None
    kv_dtype: Annotated[str | None, Option("bf16, fp8 or nvfp4. Default: the engine's for this checkpoint.")] = None
    draft_tokens: Annotated[int, Option("Speculative decoding: tokens drafted in each step.", _DRAFT_TOKENS)] = 0
    acceptance: Annotated[float, Option("The chance that the first of them is accepted.", SHARE)] = 0.8
    acceptance_falloff: Annotated[
        float | None,
        Option("After n accepted tokens the chance is acceptance ^ (1 + this x n). Default: as fitted.", (0, 100)),
    ] = None
    chunk_tokens: Annotated[
        int | None,
        Option(f"The most prompt tokens in a rank's step. Default: {PREFILL_CHUNK_TOKENS} x cp.", (PAGE_TOKENS, 10**9)),
    ] = None
    redundant_experts: Annotated[
        int, Option("Copies of experts in each layer; rounded up so that all GPUs hold equally many.", (0, 10**6))
    ] = 0


class Lengths(OptionGroup):
    isl: Annotated[int, Option("Input tokens of a request.", COUNT)] = 8192
    osl: Annotated[int, Option("Output tokens of a request.", COUNT)] = 1024


class LengthOptions(Lengths):
    """Lengths that may have a long tail."""

    isl_cv: Annotated[float, Option(f"Inputs are log-normal, with a mean of isl and {_CV}", (0, MAX_CV))] = 0.0
    osl_cv: Annotated[float, Option(f"Outputs are log-normal, with a mean of osl and {_CV}", (0, MAX_CV))] = 0.0
    max_length: Annotated[
        int | None,
        Option("Cut a tail's requests to this many tokens, in and out. Default: the model's context.", COUNT),
    ] = None
    lengths: Annotated[
        PathLike | None, Option("Take the lengths from a trace file, in place of isl and osl.", metavar="TRACE")
    ] = None


class SteadyLoad(LengthOptions):
    concurrency: Annotated[int, Option("Requests in flight.", COUNT)] = 32
    length_spread: Annotated[float, Option("Lengths are uniform from 1 - this to 1 times isl and osl.", SHARE)] = 0.0
    queue: Annotated[bool, Option("Let requests wait when the KV cache is full.")] = False


class ContextOptions(OptionGroup):
    """A sweep searches these degrees unless they are given."""

    cp: Annotated[int | None, Option("Context parallelism: the GPUs that share each sequence.", _DEGREE)] = None
    prefill_cp: Annotated[int | None, Option("Context parallelism of a prefill worker.", _DEGREE)] = None


class LayoutOptions(ContextOptions):
    tp: Annotated[int | None, Option(_TP, _DEGREE)] = None
    pp: Annotated[int | None, Option(_PP, _DEGREE)] = None
    attn_dp: Annotated[int | None, Option("Data-parallel attention ranks.", _DEGREE)] = None
    ep: Annotated[int | None, Option("Expert parallelism; divides tp x cp x attn-dp.", _DEGREE)] = None
    prefill_tp: Annotated[int | None, Option("Tensor parallelism of a prefill worker.", _DEGREE)] = None
    prefill_pp: Annotated[int | None, Option("Pipeline stages of a prefill worker.", _DEGREE)] = None
    prefill_attn_dp: Annotated[int | None, Option("Data-parallel attention ranks of a prefill worker.", _DEGREE)] = None
    prefill_ep: Annotated[int | None, Option("Expert parallelism of a prefill worker.", _DEGREE)] = None

    def degrees(self, prefix: str = "") -> ParallelDegrees:
        return ParallelDegrees(*(getattr(self, prefix + name) for name in ParallelDegrees._fields))


class DeploymentOptions(SteadyLoad, LayoutOptions):
    """One deployment, and the steady load on it."""

    prefill_workers: Annotated[int | None, Option("Workers that only prefill.", COUNT)] = None
    decode_workers: Annotated[int | None, Option("Workers that only decode, laid out by --tp.", COUNT)] = None
    prefill_on: Annotated[
        str | None,
        Option("The GPUs that prefill; main are those that decode. Default: any CPX.", choices=PREFILL_PLACES),
    ] = None
    main_prefill_workers: Annotated[int | None, Option(f"Workers {_BESIDE_CPX}", COUNT)] = None
    main_prefill_tp: Annotated[int | None, Option(f"Tensor parallelism {_BESIDE_CPX}", _DEGREE)] = None
    main_prefill_pp: Annotated[int | None, Option(f"Pipeline stages {_BESIDE_CPX}", _DEGREE)] = None
    main_prefill_attn_dp: Annotated[int | None, Option(f"Data-parallel attention ranks {_BESIDE_CPX}", _DEGREE)] = None
    main_prefill_ep: Annotated[int | None, Option(f"Expert parallelism {_BESIDE_CPX}", _DEGREE)] = None
    main_prefill_cp: Annotated[int | None, Option(f"Context parallelism {_BESIDE_CPX}", _DEGREE)] = None


class EstimateOptions(ScenarioOptions, DeploymentOptions, InferenceOptions, HardwareChanges):
    timeline: Annotated[
        PathLike | None, Option("Write one layer's kernels as a JSON timeline that Perfetto opens.", metavar="FILE")
    ] = None


class SearchOptions(OptionGroup):
    """Which deployments a search may choose among."""

    gpus: Annotated[int | None, Option("The GPUs to use. Default: one rack or server.", COUNT)] = None
    max_ttft_ms: Annotated[float, Option("Leave out deployments with a longer TTFT.", (0, None))] = inf
    max_tpot_ms: Annotated[float, Option("Leave out deployments with a longer TPOT.", (0, None))] = inf
    mode: Annotated[str, Option("Whether to try one pool, two, or both.", choices=MODES)] = "both"
    max_draft_tokens: Annotated[int | None, Option("Try every draft length from 0 to this.", _DRAFT_TOKENS)] = None


class AblateOptions(ScenarioOptions, DeploymentOptions, InferenceOptions, SearchOptions, HardwareChanges):
    search: Annotated[
        bool, Option("Also search the best deployment with and without each mechanism, as sweep does.")
    ] = False


class SweepSettings(ScenarioOptions, LengthOptions, InferenceOptions, SearchOptions, ContextOptions):
    """What `sweep` shares with the commands that change the hardware themselves."""

    output: Annotated[PathLike | None, Option("Write the frontier as CSV.", flags=_CSV_FLAGS, metavar="FILE")] = None
    scheduler: Annotated[
        str | None,
        Option("Price the layouts on this Dask scheduler's workers, such as tcp://HOST:8786.", metavar="ADDRESS"),
    ] = None


class SweepOptions(SweepSettings, HardwareChanges):
    pass


class ServeOptions(ScenarioOptions, InferenceOptions, LayoutOptions, ServingSettings, TraceOptions, HardwareChanges):
    trace: Annotated[
        PathLike,
        Option("A trace file, or a generator: poisson, closed-loop or agentic, as in poisson:rate=20,requests=1000."),
    ] = field(kw_only=False)
    speedup: Annotated[float, Option("Divides the arrival times.", POSITIVE_AMOUNT)] = 1.0
    limit: Annotated[int | None, Option("Take only the first rows of a trace, or sessions of a generator.", COUNT)] = (
        None
    )
    gpus: Annotated[int | None, Option("The GPUs of the one pool, or of both. Default: one rack.", _SERVING_GPUS)] = (
        None
    )
    prefill_gpus: Annotated[int | None, Option("A pool that only prefills.", _SERVING_GPUS)] = None
    decode_gpus: Annotated[int | None, Option("A pool that only decodes, laid out by --tp.", _SERVING_GPUS)] = None
    prefill_system: Annotated[PathLike | None, Option("Take the prefill pool's GPUs from this system.")] = None
    max_ttft_ms: Annotated[float, Option("Goodput counts the requests within this TTFT.", (0, inf))] = 2000.0
    max_tpot_ms: Annotated[float, Option("Goodput counts the requests within this TPOT.", (0, inf))] = 50.0
    power_budget_kw: Annotated[
        float | None, Option("Count the GPUs that fit this. Default: these GPUs' rating.", POSITIVE_AMOUNT)
    ] = None
    output: Annotated[
        PathLike | None, Option("Write a CSV row for each request.", flags=_CSV_FLAGS, metavar="FILE")
    ] = None
    timeline: Annotated[PathLike | None, Option("Write a JSON timeline that Perfetto opens.", metavar="FILE")] = None
    power_csv: Annotated[PathLike | None, Option("Write the power trace.", metavar="FILE")] = None
    progress: Progress = silent


class TrainOptions(ScenarioOptions, PowerCap):
    dtype: Annotated[str | None, Option("bf16, fp8, fp8_block, mxfp8 or nvfp4. Default: fp8.")] = None
    gpus: Annotated[int | None, Option("The GPUs to use. Default: one rack.", (1, 10**6))] = None
    global_batch: Annotated[
        int | None, Option(f"Sequences in a step. Default: {SEQUENCES_PER_GPU} for each GPU.", COUNT)
    ] = None
    seq: Annotated[int, Option("Tokens in a sequence.", COUNT)] = 4096
    tp: Annotated[int | None, Option(_TP, _TRAINING_DEGREE)] = None
    pp: Annotated[int | None, Option(_PP, _TRAINING_DEGREE)] = None
    cp: Annotated[int | None, Option("Context parallelism.", _TRAINING_DEGREE)] = None
    ep: Annotated[int | None, Option("Expert parallelism; divides gpus / pp.", _TRAINING_DEGREE)] = None
    vp: Annotated[int | None, Option("Chunks of layers that each stage interleaves.", _TRAINING_DEGREE)] = None
    fsdp: Annotated[int | None, Option("GPUs that share one copy of the weights; 0 or 1 is off.", (0, 10**6))] = None
    micro_batch: Annotated[int | None, Option("Sequences in one pass.", COUNT)] = None
    recompute: Annotated[
        str | None, Option("What the backward pass computes again. Default: the least that fits.", choices=RECOMPUTE)
    ] = None
    power_csv: Annotated[PathLike | None, Option("Write the power trace of a few steps.", metavar="FILE")] = None


class SystemOptions(MeasuredInputs):
    name: Annotated[PathLike | System, Option(_SYSTEM)] = field(default=ModelAndSystem.system, kw_only=False)


class ModelOptions(MeasuredInputs):
    name: Annotated[PathLike, Option(_MODEL, metavar="MODEL")] = field(kw_only=False)
    context: Annotated[int, Option("Tokens in the sequence.", COUNT)] = 8192
    kv_dtype: Annotated[str, Option("bf16, fp8 or nvfp4.")] = "bf16"


class TableOptions(MeasuredInputs, EngineSettings):
    models: Annotated[
        PathLike | Iterable[PathLike] | None,
        Option("A folder in which a row's model is found; may be repeated.", metavar="DIR"),
    ] = None
    output: Annotated[PathLike | None, Option("The file to write.", flags=("--output", "-o"), metavar="FILE")] = None


class PredictOptions(TableOptions):
    table: Annotated[
        PathLike, Option("A table of kernels, collectives, serving runs or steps.", metavar="TABLE.csv")
    ] = field(kw_only=False)


class CalibrateOptions(TableOptions):
    tables: Annotated[
        PathLike | Iterable[PathLike], Option("Folders of CSV tables, or the tables.", metavar="DIR...")
    ] = field(kw_only=False)
    folds: Annotated[int, Option("The folds of the cross-validation; 1 skips it.")] = 5
    progress: Progress = silent
