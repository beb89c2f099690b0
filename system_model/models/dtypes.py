"""How weights and the KV cache are stored, and which tensor core mode multiplies them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.errors import look_up
from ...common.formats import LUT_ENTRIES, LUT_INDEX_BITS, LUT_TILE_K, LUT_TILE_ROWS
from ...common.profiles import LUT_FAMILY


class ScaleBlock(NamedTuple):
    """The weights that share a scale, which engines keep on one GPU."""

    inputs: int = 1
    outputs: int = 1


class Dtype(NamedTuple):
    name: str
    element_bytes: float
    """Stored per element, with its share of the block's scale."""
    mode: str
    """The tensor core's mode, as `blocks.json` names it."""
    input_bytes: float
    """The bytes of each activation that is multiplied with it."""
    block: ScaleBlock = ScaleBlock()


BF16 = Dtype("bf16", 2, "16bit", 2)
FP8 = Dtype("fp8", 1, "fp8", 1)
MXFP8 = Dtype("mxfp8", 1 + 1 / 32, "fp8", 1 + 1 / 32)
NVFP4 = Dtype("nvfp4", 1 / 2 + 1 / 16, "fp4", 1 / 2 + 1 / 16, ScaleBlock(16))
# An index for each weight, a table for each tile and an MX scale for every 32. Its inputs are MXFP8.
LUT3 = Dtype(
    "lut3",
    LUT_INDEX_BITS / 8 + LUT_ENTRIES / (LUT_TILE_ROWS * LUT_TILE_K) + 1 / 32,
    LUT_FAMILY,
    1 + 1 / 32,
    ScaleBlock(LUT_TILE_K, LUT_TILE_ROWS),
)

# Engines pad a slice of an MX matrix to whole blocks, so no layout cuts those.
DTYPES = {
    dtype.name: dtype
    for dtype in (
        BF16,
        FP8,
        NVFP4,
        LUT3,
        Dtype("fp8_block", 1 + 4 / 128**2, "fp8", 1 + 4 / 128, ScaleBlock(128, 128)),
        MXFP8,
        Dtype("w4a8_mxfp4_mxfp8", 1 / 2 + 1 / 32, "fp8", 1 + 1 / 32),
        Dtype("w4a16_mxfp4", 1 / 2 + 1 / 32, "16bit", 2),
        Dtype("w4a16_nvfp4", NVFP4.element_bytes, "16bit", 2, NVFP4.block),
        Dtype("int4_wo", 1 / 2 + 2 / 32, "16bit", 2, ScaleBlock(32)),
        Dtype("w4a8_int4_fp8", 1 / 2 + 2 / 128, "fp8", 1, ScaleBlock(128)),
        # No block computes INT8, so it is priced at FP8's rate.
        Dtype("int8", 1, "fp8", 1),
    )
}
KV_DTYPES = {dtype.name: dtype for dtype in (BF16, FP8)}
"""The formats that attention kernels multiply in, and that were measured."""
FOUR_BIT_KV_NAMES = (NVFP4.name, "fp4")
ACTIVATION_BYTES = BF16.element_bytes
FP32_BYTES = 4


def cache_dtype(name: str) -> Dtype:
    """A KV cache's format, by any of its names. Kernels expand a 4-bit cache as they read it, and multiply in FP8."""
    four_bits = FP8._replace(name=NVFP4.name, element_bytes=NVFP4.element_bytes)
    return look_up("KV dtype", name.lower(), KV_DTYPES | dict.fromkeys(FOUR_BIT_KV_NAMES, four_bits))


def as_multiplied(kv: Dtype) -> Dtype:
    """The cache as attention sees it: with the name of the kernels that multiply it, and its own bytes."""
    return kv._replace(name=next(each.name for each in KV_DTYPES.values() if each.mode == kv.mode))


@dataclass(frozen=True)
class Precision:
    """Embeddings, norms and routers stay BF16, as does what a checkpoint leaves unquantised."""

    weights: Dtype
    experts: Dtype
    kv: Dtype
    own_weights: Mapping[Dtype, Dtype] = field(default_factory=dict)
    own_experts: Mapping[Dtype, Dtype] = field(default_factory=dict)
    """How each of a checkpoint's formats is run. The matrices of any other take `weights` or `experts`."""

    def run_dtype(self, stored: Dtype | None, *, routed: bool = False) -> Dtype:
        if stored == BF16:
            return BF16
        own, other = (self.own_experts, self.experts) if routed else (self.own_weights, self.weights)
        return own.get(stored, other) if stored else other
