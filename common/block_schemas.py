"""What each built-in block's entry in `blocks.json` may hold, and the check of an entry against that."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from .errors import InputError, require_range, unknown_name
from .parameters.attention import EXP_FORMATS
from .parameters.node import LAUNCHES, PROTOCOLS
from .presets import DEFAULT_PRESET, PRESETS, Design, Setting, overrides_for, settings_of
from .profiles import FAMILIES, LUT_FAMILY

# These are far beyond any hardware, and keep every derived time finite.
RATE_LIMITS = (1e-6, 10**9)
MAX_CYCLES = 10**9

_VARIANTS = [family + suffix for family in FAMILIES for suffix in ("", "_sparse")] + [LUT_FAMILY]
_TYPE_NAMES = {bool: "true or false", int: "a whole number", str: "text"}

_SM_KERNELS = ("gemm", "expert_gemm", "attention", "sparse_attention", "rms_norm", "rope", "swiglu")
SM_KERNEL_RATES = [
    f"{unit}_values_per_cycle" for unit in ("vector", "convert", "reciprocal", "exp", "softmax", "sparse_softmax")
]
SM_KERNEL_CYCLES = [
    *(f"{kernel}_{phase}" for kernel in _SM_KERNELS for phase in ("prologue", "step", "drain")),
    "vector_command",
    *(f"{launch}_{gap}" for launch in LAUNCHES for gap in ("gap", "full_gap")),
    *(f"{protocol}_remote_gap" for protocol in PROTOCOLS),
]
"""With `SM_KERNEL_RATES`, the figures that `characterize` leaves out without `kernels`."""


class BlockSchema(NamedTuple):
    """A block's parameters are the fields of its class in `parameters`."""

    rates: Iterable[str]
    cycles: Iterable[str] = ()
    required: Iterable[str] = ()
    """The parameters that choose how the rack model uses the block. The others only describe what was measured."""
    work_per_beat: Callable[[Any], dict[str, int]] = lambda _parameters: {}
    """For each rate that the rack model can read, what the parameters make it at one beat a cycle."""
    old_way: tuple[str, ...] = ()
    """The parameter that turns Rubin's mechanism on, and then the durations that are needed without it."""


def _macs_per_beat(core: Any) -> dict[str, int]:
    return {f"{each.variant}_macs_per_cycle": core.rows * core.cols * each.k for each in core.variants()}


def _results_per_beat(unit: Any) -> dict[str, int]:
    per_lane = {name: 2 if unit.packed and name != "fp32" else 1 for name in EXP_FORMATS}
    return {f"{name}_results_per_cycle": unit.lanes * results for name, results in per_lane.items()}


SCHEMAS = {
    "nvfp4_mac": BlockSchema(["macs_per_cycle"], work_per_beat=lambda cell: {"macs_per_cycle": cell.k}),
    "tensor_core": BlockSchema(
        [f"{variant}_macs_per_cycle" for variant in _VARIANTS],
        [f"{variant}_{duration}" for variant in _VARIANTS for duration in ("latency", "accumulator_loop")],
        work_per_beat=_macs_per_beat,
    ),
    "sparse_compressor": BlockSchema(["values_per_cycle"], work_per_beat=lambda unit: {"values_per_cycle": unit.lanes}),
    "sparse_decompressor": BlockSchema(["values_per_cycle"]),
    "exp_unit": BlockSchema([f"{name}_results_per_cycle" for name in EXP_FORMATS], work_per_beat=_results_per_beat),
    "softmax": BlockSchema(
        ["scores_per_cycle"], required=["exp_format"], work_per_beat=lambda unit: {"scores_per_cycle": unit.tile}
    ),
    "attention": BlockSchema(
        ["scores_per_cycle", "sparse_scores_per_cycle"], ["tile", "latency", "sparse_tile", "sparse_latency"]
    ),
    "counted_write": BlockSchema(
        ["flits_per_cycle", "bytes_per_cycle"],
        ["data_to_ack", "flag_to_wake", "handshake_extra"],
        ["counted"],
        work_per_beat=lambda unit: {"bytes_per_cycle": unit.flit_bytes},
        old_way=("counted", "handshake_extra"),
    ),
    "tma": BlockSchema(
        ["requests_per_cycle", "bytes_per_cycle"],
        ["override_latency", "miss_penalty"],
        ["override", "lookahead"],
        work_per_beat=lambda unit: {"bytes_per_cycle": unit.request_bytes},
        old_way=("override", "miss_penalty"),
    ),
    "tile_scheduler": BlockSchema(
        ["launches_per_cycle"],
        ["tile_latency", "grid_latency", "wake_latency"],
        ["tile_launch"],
        old_way=("tile_launch", "tile_latency", "grid_latency"),
    ),
    "sm": BlockSchema(
        ["macs_per_cycle", "dot_products_per_cycle", "smem_bytes_per_cycle", "copy_rows_per_cycle", *SM_KERNEL_RATES],
        ["accumulator_loop", "load_round_trip", "stage_issue", "barrier_handover", *SM_KERNEL_CYCLES],
    ),
}


def is_built_in(block: str, parameters: Mapping[str, Setting]) -> bool:
    """A user's own block may be named `sm`, and its entry lacks the parameters of ours."""
    return block in SCHEMAS and (block != "sm" or {"smem_kib", "tmem_columns"} <= parameters.keys())


def check_entry(block: str, entry: Mapping[str, Any], preset: str | None) -> None:
    """`entry` has the fields of a `BlockTiming`. The error names the key within it."""
    schema = SCHEMAS[block]
    require_range("latency_cycles", entry["latency_cycles"], 0, MAX_CYCLES)
    require_range("initiation_interval_cycles", entry["initiation_interval_cycles"], 1, MAX_CYCLES)
    for kind, table, known, limits in (
        ("rate", entry["rates"], schema.rates, RATE_LIMITS),
        ("duration", entry["cycles"], schema.cycles, (0, MAX_CYCLES)),
    ):
        for key, value in table.items():
            if not known:
                raise InputError(f"unknown {kind} {key!r:.60}; this block has none")
            if key not in known:
                raise unknown_name(kind, key[:60], known)
            require_range(key, value, *limits)

    defaults = settings_of(PRESETS[DEFAULT_PRESET][block])
    for key, value in (*entry["parameters"].items(), *(entry["scaled_from"] or {}).items()):
        if key not in defaults:
            raise unknown_name("parameter", key[:60], defaults)
        if type(value) is not type(defaults[key]):
            raise InputError(f"{key} must be {_TYPE_NAMES[type(defaults[key])]}, not {value!r:.60}")
    if missing := [key for key in schema.required if key not in entry["parameters"]]:
        raise InputError(f"its parameters lack {' and '.join(missing)}, which the rack model needs")
    if schema.old_way and not entry["parameters"][switch := schema.old_way[0]]:
        missing = [key for key in schema.old_way[1:] if key not in entry["cycles"]]
        if missing:
            raise InputError(f"its cycles lack {' and '.join(missing)}, which the rack model needs without {switch}")
    parameters_of(block, entry["parameters"], preset)


def parameters_of(block: str, settings: Mapping[str, Setting], preset: str | None) -> Any:
    """The parameters of an entry, with the preset's for those that it leaves out. Their own class checks them."""
    if preset is None or block not in PRESETS[preset]:
        preset = DEFAULT_PRESET
    return Design.of(preset, overrides_for(block, settings)).parameters(block)


@lru_cache(maxsize=256)
def _work_per_beat(block: str, settings: tuple[tuple[str, Setting], ...], preset: str | None) -> dict[str, int]:
    return SCHEMAS[block].work_per_beat(parameters_of(block, dict(settings), preset))


def work_per_beat(block: str, settings: Mapping[str, Setting], preset: str | None) -> Mapping[str, int]:
    """What an entry's parameters make its rates at one beat a cycle."""
    return _work_per_beat(block, tuple(settings.items()), preset)
