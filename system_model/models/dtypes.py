"""How weights and the KV cache are stored, and which tensor core mode multiplies them."""

from dataclasses import dataclass
from typing import NamedTuple


class Dtype(NamedTuple):
    name: str
    element_bytes: float
    """Stored per element, with its share of the block's scale."""
    mode: str
    """The tensor core's mode, as `blocks.json` names it."""
    input_bytes: float
    """The bytes of each activation that is multiplied with it."""


BF16 = Dtype("bf16", 2, "16bit", 2)
FP8 = Dtype("fp8", 1, "fp8", 1)
NVFP4 = Dtype("nvfp4", 1 / 2 + 1 / 16, "fp4", 1 / 2 + 1 / 16)

DTYPES = {
    dtype.name: dtype
    for dtype in (
        BF16,
        FP8,
        NVFP4,
        Dtype("fp8_block", 1 + 4 / 128**2, "fp8", 1 + 4 / 128),
        Dtype("mxfp8", 1 + 1 / 32, "fp8", 1 + 1 / 32),
        Dtype("w4a8_mxfp4_mxfp8", 1 / 2 + 1 / 32, "fp8", 1 + 1 / 32),
        Dtype("w4a16_mxfp4", 1 / 2 + 1 / 32, "16bit", 2),
        Dtype("int4_wo", 1 / 2 + 2 / 32, "16bit", 2),
    )
}
KV_DTYPES = {dtype.name: dtype for dtype in (BF16, FP8)}
ACTIVATION_BYTES = BF16.element_bytes
FP32_BYTES = 4


@dataclass(frozen=True)
class Precision:
    """Embeddings, norms, routers and the output head stay BF16, as does what a checkpoint leaves unquantised."""

    weights: Dtype
    experts: Dtype
    kv: Dtype
