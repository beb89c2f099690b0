"""How compressed-tensors and Model Optimizer describe a format, and their names for the common ones."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ..config import ConfigKeys, Size
from ..dtypes import BF16, Dtype, ScaleBlock
from .encodings import Encoding, floats, integers, matmul_dtype

Bits = Annotated[Size, Field(le=64)]
GroupSize = Annotated[int, Field(ge=-1, le=1 << 24)]
BlockShape = Annotated[
    tuple[Size, Size],
    BeforeValidator(lambda shape: [*map(int, shape.split("x"))] if isinstance(shape, str) else shape),
]
"""A weight's rows and columns, which are its outputs and its inputs. Older files write "128x128"."""

USUAL_GROUP_SIZE = 128


class Format(ConfigKeys):
    """compressed-tensors' `QuantizationArgs`."""

    num_bits: Bits = 8
    type: str = "int"
    group_size: GroupSize | None = None
    strategy: str | None = None
    block_structure: BlockShape | None = None

    def encoding(self) -> Encoding | None:
        """None for a type that is not modelled, such as a codebook."""
        block = ScaleBlock(self.group_size) if self.group_size and self.group_size > 0 else None
        if self.block_structure or (self.strategy or "").lower() == "block":
            block = scale_block(self.block_structure or (USUAL_GROUP_SIZE, USUAL_GROUP_SIZE))
        if self.type.lower() == "int":
            return integers(self.num_bits)._replace(block=block)
        return floats(self.num_bits, block) if self.type.lower() == "float" else None


class Group(ConfigKeys):
    """compressed-tensors' `QuantizationScheme`."""

    targets: list[str] = Field(default=["Linear"])
    weights: Format | None = None
    input_activations: Format | None = None
    output_activations: Any = None

    def dtype(self) -> Dtype | None:
        if self.weights is None:
            return BF16
        weights, inputs = self.weights.encoding(), self.input_activations and self.input_activations.encoding()
        return matmul_dtype(weights, inputs) if weights and (inputs or not self.input_activations) else None


def scale_block(shape: tuple[int, int]) -> ScaleBlock:
    outputs, inputs = shape
    return ScaleBlock(inputs, outputs)


def block_fp8(shape: tuple[int, int] = (USUAL_GROUP_SIZE, USUAL_GROUP_SIZE)) -> Dtype:
    """Each token's activations have a scale for each column of the weights' blocks."""
    block = scale_block(shape)
    return matmul_dtype(floats(8, block), floats(8, ScaleBlock(block.inputs)))


_FP8, _NVFP4 = floats(8), floats(4, ScaleBlock(16))
_MXFP4, _MXFP6, _MXFP8 = (floats(bits, ScaleBlock(32)) for bits in (4, 6, 8))
_SHARED_NAMES = {
    "fp8": matmul_dtype(_FP8, _FP8),
    "mxfp8": matmul_dtype(_MXFP8, _MXFP8),
    "nvfp4": matmul_dtype(_NVFP4, _NVFP4),
    "mxfp4": matmul_dtype(_MXFP4, _MXFP4),
}
_ALGORITHMS = _SHARED_NAMES | {
    **dict.fromkeys(("fbgemm_fp8", "w8a8_fp8", "fp8_per_channel_per_token", "fp8_pc_pt"), _SHARED_NAMES["fp8"]),
    # Despite its name, engines run Model Optimizer's FP8_PB_WO with FP8 activations.
    **dict.fromkeys(("fp8_block_scales", "fp8_pb_wo"), block_fp8()),
    **dict.fromkeys(("nvfp4_awq", "nvfp4_svd"), _SHARED_NAMES["nvfp4"]),
    **dict.fromkeys(("int8", "w8a8_int8", "w8a8_sq_per_channel"), matmul_dtype(integers(8), integers(8))),
    **dict.fromkeys(("no_quant", "none"), BF16),
    "w8a16": matmul_dtype(integers(8)),
    "w4a16_nvfp4": matmul_dtype(_NVFP4),
    "w4a8_nvfp4_fp8": matmul_dtype(_NVFP4, _FP8),
    "w4a16_mxfp4": matmul_dtype(_MXFP4),
    "w4a8_mxfp4_fp8": matmul_dtype(_MXFP4, _FP8),
    "w4a8_mxfp4_mxfp8": matmul_dtype(_MXFP4, _MXFP8),
}
_INT4_INPUTS = {"w4a16_awq": None, "w4a16_gptq": None, "int4_wo": None, "w4a8_awq": _FP8, "w4afp8": _FP8}
_PRESETS = _SHARED_NAMES | {
    "unquantized": BF16,
    **dict.fromkeys(("w8a8", "int8"), _ALGORITHMS["int8"]),
    "fp8_dynamic": _SHARED_NAMES["fp8"],
    "fp8_block": block_fp8(),
    "w4afp8": matmul_dtype(integers(4, USUAL_GROUP_SIZE), _FP8),
    "nvfp4a16": matmul_dtype(_NVFP4),
    "mxfp4a16": matmul_dtype(_MXFP4),
    "mxfp4xfp8": matmul_dtype(_MXFP4, floats(8, ScaleBlock(USUAL_GROUP_SIZE))),
    "mxfp6a16": matmul_dtype(_MXFP6),
    "mxfp6a8": matmul_dtype(_MXFP6, _MXFP8),
    "mxfp8a16": matmul_dtype(_MXFP8),
}


def algorithm_dtype(name: str, group_size: int | None = None) -> Dtype | None:
    """The dtype of a `quant_algo` or a `quant_method`; None if it is not modelled."""
    if name.lower() in _INT4_INPUTS:
        return matmul_dtype(integers(4, group_size or USUAL_GROUP_SIZE), _INT4_INPUTS[name.lower()])
    return _ALGORITHMS.get(name.lower())


def preset_dtype(name: str) -> Dtype | None:
    """The dtype of one of compressed-tensors' preset schemes; None if it is not modelled."""
    if name.lower() in _PRESETS:
        return _PRESETS[name.lower()]
    if bits := re.fullmatch(r"w([2-8])a(4|8|16)(_asym)?", name.lower()):
        return matmul_dtype(integers(int(bits[1]), USUAL_GROUP_SIZE), integers(int(bits[2])))
    return None
