"""The rack commands as Python functions."""

from ..common.blocks_file import BlocksFile, load_blocks
from ..common.errors import InputError, look_up, require_choice, require_range
from ..common.files import PathLike
from . import defaults
from .calibration.store import CalibrationFile, load_calibration
from .costs.device import Device
from .dtypes import BF16, DTYPES, FP8, KV_DTYPES, NVFP4, Precision
from .hardware.catalog import load_system
from .hardware.measured import replacement_notes
from .hardware.summary import SystemSummary, summarise_system
from .inference.placement import place
from .inference.summary import Estimate, summarise_estimate
from .inference.worker import Workload
from .models.catalog import load_model
from .models.summary import ModelSummary, summarise_model

ENGINES = ("trtllm", "vllm", "sglang")
_MAX_COUNT = 10**9
_MAX_WAYS = 1024


def system(name: PathLike = defaults.SYSTEM, *, blocks: PathLike | BlocksFile | None = None) -> SystemSummary:
    """A system's peaks and totals, beside the published ones. `name` is built in, or a TOML file.

    The entries of `blocks` replace the shipped measurements of those blocks; the rest stay.
    """
    return summarise_system(load_system(name), _blocks(blocks))


def model(name: PathLike, *, context: int = defaults.CONTEXT, kv_dtype: str = defaults.KV_DTYPE) -> ModelSummary:
    """A model's size. `name` is built in, a `config.json`, a folder with one, or a Hugging Face id."""
    _require_counts(_MAX_COUNT, context=context)
    kv = look_up("KV dtype", kv_dtype.lower(), KV_DTYPES)
    return summarise_model(load_model(name), context, kv)


def estimate(
    *,
    model: PathLike = defaults.MODEL,
    system: PathLike = defaults.SYSTEM,
    dtype: str | None = None,
    kv_dtype: str | None = None,
    isl: int = defaults.ISL,
    osl: int = defaults.OSL,
    concurrency: int = defaults.CONCURRENCY,
    tp: int | None = None,
    pp: int | None = None,
    attn_dp: int | None = None,
    ep: int | None = None,
    engine: str = defaults.ENGINE,
    sparse_attention: bool = False,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> Estimate:
    """Latency, throughput and memory of one worker that keeps `concurrency` requests in flight.

    `dtype` defaults to the narrowest that the GPU has, and `kv_dtype` to FP8 unless the weights are
    multiplied in BF16. With no `tp`, `pp` or `attn_dp`, the fewest GPUs that fit are chosen.
    `sparse_attention` keeps two of every four scores, which is lossy.
    """
    _require_counts(_MAX_COUNT, isl=isl, osl=osl, concurrency=concurrency)
    _require_counts(_MAX_WAYS, tp=tp, pp=pp, attn_dp=attn_dp, ep=ep)
    require_choice("engine", engine, ENGINES)
    hardware, replacements = load_system(system), _blocks(blocks)
    device = Device(hardware, replacements, load_calibration(calibration), sparse_attention=sparse_attention)
    precision = _precision(device, dtype, kv_dtype)
    workload = Workload(isl, osl, concurrency)
    worker = place(load_model(model), device, precision, workload, tp=tp, pp=pp, attn_dp=attn_dp, ep=ep)
    notes = replacement_notes(hardware, replacements)
    if not (tp or pp or attn_dp):
        notes.append("The layout is the smallest that fits, which need not be the fastest.")
    return summarise_estimate(hardware, worker, workload, engine, notes)


def _blocks(blocks: PathLike | BlocksFile | None) -> BlocksFile | None:
    return blocks if blocks is None or isinstance(blocks, BlocksFile) else load_blocks(blocks)


def _require_counts(highest: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None:
            require_range(name, count, 1, highest)
            if count % 1:
                raise InputError(f"{name} must be a whole number, not {count!r}")


def _precision(device: Device, dtype: str | None, kv_dtype: str | None) -> Precision:
    if dtype is None:
        weights = next((each for each in (NVFP4, FP8) if each.mode in device.peak_flops), BF16)
    else:
        weights = look_up("dtype", dtype.lower(), DTYPES)
    if kv_dtype is None:
        kv = BF16 if weights.mode == BF16.mode else FP8
    else:
        kv = look_up("KV dtype", kv_dtype.lower(), KV_DTYPES)
    for needed in (weights, kv, BF16):
        if needed.mode not in device.peak_flops:
            raise InputError(
                f"{device.name} cannot compute in {needed.name}: "
                f"its tensor_core has no {needed.mode}_macs_per_cycle rate"
            )
    return Precision(weights=weights, experts=weights, kv=kv)
