"""The table of layouts: how each library names a weight's tensors, and what they hold.

In a name, `{m}` is the module with its dot and `{p}` the parameter, so `fc.weight` is `{m}{p}`. A name without `{p}`
belongs to the parameter `weight` alone.
"""

from dataclasses import dataclass
from enum import Enum, auto

from ....common.formats import UE4M3, UE4M3X32, UE8M0, Format


class Packing(Enum):
    BYTES = auto()
    """One element a byte, [rows, K]."""
    NIBBLES = auto()
    """FP4, [rows, K / 2] with the even element in the low nibble, or [rows, K] in the dtype F4."""
    NIBBLE_BLOCKS = auto()
    """The same with an axis for the blocks, [rows, K / 32, 16]."""
    SIX_BITS = auto()
    """E2M3, four elements in three little-endian bytes, [rows, 3 K / 4]."""
    LUT = auto()
    """Indices of 3 bits, [rows / 8, K / 64, 192]."""

    @property
    def axes(self) -> int:
        """Those of one matrix. A stack of experts has one more."""
        return 3 if self in (Packing.NIBBLE_BLOCKS, Packing.LUT) else 2


@dataclass(frozen=True)
class Encoding:
    name: str
    packing: Packing
    element_dtypes: tuple[str, ...]
    scale_dtypes: tuple[str, ...]
    scale_format: Format | None
    """None where the scales are not for the tensor core: those by tensor, channel or tile."""


@dataclass(frozen=True)
class Layout:
    library: str
    """Empty where several share the names."""
    elements: str
    scale: str
    encodings: tuple[Encoding, ...]
    """The first whose dtypes and shapes fit is taken."""
    tensor_scale: str | None = None
    tables: str | None = None
    reciprocal: bool = False
    """The tensor scale divides."""
    transposed: bool = False
    """It is a stack of experts, each stored as [K, rows]."""
    may_swizzle: bool = False
    """Block scales may be in cuBLAS's order, which their shape then shows."""


WIDE_DTYPES = ("float64", "float32", "float16", "bfloat16")
BYTE_DTYPES = ("uint8", "int8")
_FP8, _FP4 = ("float8_e4m3fn", "float8_e5m2"), ("uint8", "float4_e2m1fn")
_E4M3, _E8M0 = ("float8_e4m3fn",), ("uint8", "float8_e8m0fnu")

FP8 = Encoding("FP8", Packing.BYTES, _FP8, (*WIDE_DTYPES, *_E4M3), None)
MXFP8 = Encoding("MXFP8", Packing.BYTES, _FP8, _E8M0, UE8M0)
FP8_E8M0 = Encoding("FP8", Packing.BYTES, _FP8, _E8M0, None)
NVFP4 = Encoding("NVFP4", Packing.NIBBLES, _FP4, _E4M3, UE4M3)
# numpy's files cannot hold E4M3, so beside a tensor scale bytes stand for it.
NVFP4_BYTES = Encoding("NVFP4", Packing.NIBBLES, _FP4, ("uint8",), UE4M3)
NVFP4_X32 = Encoding("NVFP4 in blocks of 32", Packing.NIBBLES, _FP4, _E4M3, UE4M3X32)
MXFP4 = Encoding("MXFP4", Packing.NIBBLES, _FP4, _E8M0, UE8M0)
MXFP4_INT8 = Encoding("MXFP4", Packing.NIBBLES, ("int8",), _E8M0, UE8M0)
MXFP4_BLOCKS = Encoding("MXFP4", Packing.NIBBLE_BLOCKS, _FP4, _E8M0, UE8M0)
MXFP6 = Encoding("MXFP6", Packing.SIX_BITS, ("uint8",), _E8M0, UE8M0)
LUT = Encoding("look-up tables", Packing.LUT, ("uint8",), _E8M0, UE8M0)
_ANY_FP8 = (FP8, MXFP8, FP8_E8M0)

# Of two rows that fit, the first is taken, so those with more tensors come first.
# fmt: off
LAYOUTS = (
    Layout("ModelOpt", "{m}{p}", "{m}{p}_scale", (NVFP4, NVFP4_BYTES, NVFP4_X32), "{m}{p}_scale_2"),
    Layout("ModelOpt", "{m}{p}", "{m}{p}_weight_scale", (NVFP4,), "{m}{p}_weight_scale_2", transposed=True),
    Layout("ModelOpt", "{m}{p}", "{m}{p}_weight_scale", (FP8,), transposed=True),
    Layout("compressed-tensors", "{m}{p}_packed", "{m}{p}_scale", (NVFP4, NVFP4_BYTES), "{m}{p}_global_scale",
           reciprocal=True),
    Layout("compressed-tensors", "{m}{p}_packed", "{m}{p}_scale", (LUT,), tables="{m}{p}_codebook"),
    Layout("compressed-tensors", "{m}{p}_packed", "{m}{p}_scale", (MXFP4, MXFP6)),
    Layout("", "{m}{p}", "{m}{p}_scale", (*_ANY_FP8, MXFP4)),
    Layout("DeepSeek", "{m}{p}", "{m}{p}_scale_inv", (*_ANY_FP8, MXFP4, MXFP4_INT8)),
    Layout("DeepSeek", "{m}{p}", "{m}scale", (*_ANY_FP8, MXFP4, MXFP4_INT8)),
    Layout("Mistral", "{m}{p}", "{m}qscale_weight", _ANY_FP8),
    Layout("", "{m}{p}", "{m}scale_weight", (FP8,)),
    Layout("gpt-oss", "{m}{p}_blocks", "{m}{p}_scales", (MXFP4_BLOCKS,)),
    Layout("gpt-oss", "{m}{p}.blocks", "{m}{p}.scales", (MXFP4_BLOCKS,)),
    Layout("torchao", "{m}_{p}_qdata", "{m}_{p}_scale", (NVFP4,), "{m}_{p}_per_tensor_scale", may_swizzle=True),
    Layout("torchao", "{m}_{p}_qdata", "{m}_{p}_scale", (FP8, MXFP8, NVFP4, MXFP4), may_swizzle=True),
)
# fmt: on

INTEGER_ELEMENTS = "{m}qweight"
"""GPTQ's and AWQ's name, which is known so that it can be refused."""

# The rest are the ends of names, after the weight's or its module's.
PRE_QUANT_SCALES = ("pre_quant_scale", "input_quantizer._pre_quant_scale")
UNUSED = (
    *("bias", "k_bias", "v_bias"),
    *("input_scale", "input_global_scale", "input_scale_ub", "input_zero_point", "input_quantizer._amax"),
    *("activation_scale", "scale_input", "qscale_act", "act_per_tensor_scale"),
    *("output_scale", "output_zero_point", "q_scale", "k_scale", "v_scale", "kv_scale"),
)
"""These belong to a layer's inputs, outputs or KV cache, and leave its weight as it is."""
