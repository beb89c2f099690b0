"""What fits the C model, its DPI-C package and its testbench to one build of a block.

The arithmetic is in the templates, and shares nothing with the golden model or the RTL.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ...common.errors import InputError
from ...common.exp_table import load_table
from ...common.formats import E4M3, FORMATS, Format
from ...common.parameters.attention import COMPRESSION_MODES, EXP_FORMATS, ExpUnitParameters, SparseParameters
from ...common.parameters.matrix import Nvfp4MacParameters, TensorCoreParameters
from ...rtl.tensor_core.lut_decoder import columns_per_table
from ...rtl.toolkit.ports import PayloadSignal, StreamPort
from ..env.bench import Bench

DPI_TEMPLATES = {"_dpi_pkg.sv": "dpi/package.sv", "_model.c": "dpi/model.c", "_model.h": "dpi/model.h"}
"""The template for each file, by the end of its name."""
MAX_LENGTH = 4096
"""The longest row of one call, since arrays cross DPI at a fixed size."""

# Callers compile these numbers in, so a new member of any enum goes last.
STATUSES = {
    "OK": "there is no error",
    "NULL_POINTER": "an array or an output is null",
    "BAD_PROFILE": "there is no such profile",
    "BAD_FORMAT": "the profile, the function or the build does not have these formats",
    "BAD_MODE": "there is no such mode",
    "BAD_LENGTH": "a length is out of range, or does not agree with the others",
    "BAD_CODE": "a code or a flag has bits set above its width",
    "BAD_METADATA": "a metadata nibble is not valid",
    "BAD_TABLE": "the coefficients of a segment are too wide, or give a significand outside [1, 2)",
    "FORMAT_CHANGED": "the formats changed within a tile",
}
FORMAT_NAMES = (
    "NO_SCALE", "E2M1", "E2M3", "E3M2", "E4M3", "E5M2", "FP16", "BF16", "TF32", "FP32",
    "UE4M3", "UE8M0", "UE5M3", "UE4M3X32", "UE5M3X32",
)  # fmt: skip
PROFILE_NAMES = ("VOLTA", "AMPERE", "ADA", "HOPPER", "BLACKWELL", "RUBIN")
MODE_NAMES = ("MAX", "MAXABS", "MIN", "MINABS")
_ENUMS = {"dot": {"profile": PROFILE_NAMES}, "exp": {}, "compress": {"mode": MODE_NAMES}}


@dataclass(frozen=True)
class _Model:
    subject: str
    """It names the templates with the arithmetic."""
    choices: dict[str, list[str]]
    """For each input field that picks from a list, the members of the enum in that list."""
    state_words: int = 0
    """What the caller keeps between the beats of a packet."""
    optional_fields: tuple[str, ...] = ()
    """Those that the C reads or writes even in a build that lacks them, beside the fields with choices."""
    values: dict[str, Any] = field(default_factory=dict)
    """What only this block's templates read."""


def _names(formats: Iterable[Format | None]) -> list[str]:
    return [fmt.name.upper() if fmt else "NO_SCALE" for fmt in formats]


def _nvfp4_mac(parameters: Nvfp4MacParameters) -> _Model:
    choices = {"scale_format": _names(parameters.datapath.arithmetic.scale_formats)}
    return _Model("dot", choices, values={"datapath": parameters.datapath, "profile": "BLACKWELL", "family": "FP4"})


def _tensor_core(parameters: TensorCoreParameters) -> _Model:
    arithmetic = parameters.datapath.arithmetic
    choices = {
        "a_format": _names(arithmetic.formats),
        "b_format": _names([E4M3] if arithmetic.looks_up_b else arithmetic.formats),
        "scale_format": _names(arithmetic.scale_formats),
        "result_format": _names(arithmetic.result_formats),
    }
    values = {
        "datapath": parameters.datapath,
        "profile": parameters.profile.upper(),
        "family": "FP8" if arithmetic.looks_up_b else arithmetic.family.upper(),
        "columns_per_table": columns_per_table(parameters.cols),
    }
    optional_fields = ("S_SCALES_A", "S_SCALES_B", "S_METADATA", "M_ERROR")
    state_words = 2 + parameters.rows * parameters.cols  # the formats, the error bits and the accumulators
    return _Model("dot", choices, state_words, optional_fields, values)


def _exp_unit(parameters: ExpUnitParameters) -> _Model:
    choices = {"format": [name.upper() for name in EXP_FORMATS]}
    return _Model("exp", choices, values={"coefficients": load_table(parameters.table).rows})


def _sparse_compressor(_parameters: SparseParameters) -> _Model:
    return _Model("compress", {"mode": [name.upper() for name in COMPRESSION_MODES]}, state_words=2)


_MODELS: dict[str, Callable[[Any], _Model]] = {
    "nvfp4_mac": _nvfp4_mac,
    "tensor_core": _tensor_core,
    "exp_unit": _exp_unit,
    "sparse_compressor": _sparse_compressor,
}


def require_c_model(block: str) -> None:
    """No block of a user's can have one of these names."""
    if block not in _MODELS:
        raise InputError(f"{block} has no C model; --dpi is for {', '.join(_MODELS)}")


def dpi_values(bench: Bench, streams: dict[str, StreamPort]) -> dict[str, Any]:
    """What the templates under `dpi/` read."""
    model = _MODELS[bench.name](bench.parameters)
    s_axis, m_axis = streams["i"], streams["o"]
    s_tdata, m_tdata = s_axis.signals[0], m_axis.signals[0]
    absent = dict.fromkeys([*model.optional_fields, *(f"S_{name.upper()}" for name in model.choices)], (0, 0))
    id_bits = sum(each.element_bits for each in s_axis.fields if each.name == "id")
    return model.values | {
        "subject": model.subject,
        "choices": model.choices,
        "state_words": model.state_words,
        "parameters": bench.parameters,
        "statuses": STATUSES,
        "enums": {"status": list(STATUSES), "format": FORMAT_NAMES, **_ENUMS[model.subject]},
        "formats": list(FORMATS.values()),
        "max_length": MAX_LENGTH,
        "s_axis": s_axis,
        "m_axis": m_axis,
        "s_tdata": s_tdata,
        "m_tdata": m_tdata,
        "s_words": -(-s_tdata.port_bits // 32),
        "m_words": -(-m_tdata.port_bits // 32),
        "fields": absent | _places("S", s_tdata) | _places("M", m_tdata),
        "ids": 1 << id_bits,
    }


def _places(side: str, tdata: PayloadSignal) -> dict[str, tuple[int, int]]:
    return {f"{side}_{each.name.upper()}": (each.offset, each.element_bits) for each in tdata.fields}
