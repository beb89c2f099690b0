"""The rack commands as Python functions."""

from math import ceil

from ..common.blocks_file import BlocksFile, given_blocks
from ..common.errors import look_up, require_choice, require_counts, require_range
from ..common.files import PathLike
from . import defaults
from .calibration.store import CalibrationFile, load_calibration
from .costs.device import Device
from .dtypes import KV_DTYPES
from .hardware.catalog import load_system
from .hardware.measured import replacement_notes
from .hardware.schema import System
from .hardware.summary import SystemSummary, summarise_system
from .inference.engine import ENGINES
from .inference.phases import checked_speculation
from .inference.placement import checked_ways, place, prefill_system
from .inference.summary import Disaggregation, Estimate, Service, summarise_estimate
from .inference.worker import Workload
from .models.catalog import load_model
from .models.precision import choose_precision
from .models.summary import ModelSummary, summarise_model

_MAX_COUNT = 10**9


def system(
    name: PathLike = defaults.SYSTEM,
    *,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> SystemSummary:
    """A system's peaks and totals, beside the published ones. `name` is built in, or a TOML file.

    The entries of `blocks` replace the shipped measurements of those blocks; the rest stay.
    """
    return summarise_system(load_system(name), given_blocks(blocks), load_calibration(calibration))


def model(
    name: PathLike,
    *,
    context: int = defaults.CONTEXT,
    kv_dtype: str = defaults.KV_DTYPE,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> ModelSummary:
    """A model's size. `name` is built in, a `config.json`, a folder with one, or a Hugging Face id.

    `blocks` and `calibration` are checked, as by every rack command, but no size depends on them.
    """
    given_blocks(blocks)
    load_calibration(calibration)
    require_counts(_MAX_COUNT, context=context)
    kv = look_up("KV dtype", kv_dtype.lower(), KV_DTYPES)
    return summarise_model(load_model(name), context, kv)


def estimate(
    *,
    model: PathLike = defaults.MODEL,
    system: PathLike | System = defaults.SYSTEM,
    dtype: str | None = None,
    moe_dtype: str | None = None,
    kv_dtype: str | None = None,
    isl: int = defaults.ISL,
    osl: int = defaults.OSL,
    concurrency: int = defaults.CONCURRENCY,
    length_spread: float = 0.0,
    queue: bool = False,
    tp: int | None = None,
    pp: int | None = None,
    attn_dp: int | None = None,
    ep: int | None = None,
    prefill_workers: int | None = None,
    decode_workers: int | None = None,
    prefill_tp: int | None = None,
    prefill_pp: int | None = None,
    prefill_attn_dp: int | None = None,
    prefill_ep: int | None = None,
    draft_tokens: int = 0,
    acceptance: float = defaults.ACCEPTANCE,
    engine: str = defaults.ENGINE,
    sparse_attention: bool = False,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> Estimate:
    """Latency, throughput and memory with `concurrency` requests in flight.

    One worker prefills and decodes, unless `decode_workers` or a `prefill_` option is given; then `tp`, `pp`,
    `attn_dp` and `ep` are a decode worker's. With no `tp`, `pp` or `attn_dp`, the fewest GPUs that fit are chosen.
    A load that overflows the KV cache is refused, unless `queue` lets requests wait.
    `sparse_attention` keeps two of every four scores, which is lossy.
    """
    counts = {"prefill_workers": prefill_workers, "decode_workers": decode_workers}
    ways = checked_ways(tp, pp, attn_dp, ep)
    prefill_ways = checked_ways(prefill_tp, prefill_pp, prefill_attn_dp, prefill_ep, prefix="prefill_")
    speculation = checked_speculation(draft_tokens, acceptance)
    require_counts(_MAX_COUNT, isl=isl, osl=osl, concurrency=concurrency, **counts)
    require_range("length_spread", length_spread, 0, 1)
    require_choice("engine", engine, ENGINES)
    hardware = system if isinstance(system, System) else load_system(system)
    replacements, constants, loaded = given_blocks(blocks), load_calibration(calibration), load_model(model)
    device = Device(hardware, replacements, constants, sparse_attention=sparse_attention)
    precision = choose_precision(loaded, device, dtype, moe_dtype, kv_dtype)

    must_fit = Workload(isl, osl, 1 if queue else ceil(concurrency / (decode_workers or 1)))
    worker, split = place(loaded, device, precision, must_fit, **ways), None
    if any(counts.values()) or any(prefill_ways.values()):
        prefill_device = Device(prefill_system(hardware), replacements, constants, sparse_attention=sparse_attention)
        prefiller = place(loaded, prefill_device, precision, Workload(isl, 1, 1), **prefill_ways)
        split = Disaggregation(prefiller, prefill_workers or 1, decode_workers or 1)
    notes = replacement_notes(hardware, replacements)
    if not (tp or pp or attn_dp):
        notes.append("The layout is the smallest that fits, which need not be the fastest.")
    service = Service(Workload(isl, osl, concurrency), engine, length_spread, speculation)
    return summarise_estimate(hardware, worker, service, split, notes)
