"""The dtype of a matmul whose weights and activations are each encoded in their own way."""

from typing import NamedTuple

from ..dtypes import ACTIVATION_BYTES, BF16, FP32_BYTES, Dtype, ScaleBlock


class Encoding(NamedTuple):
    name: str
    bits: int
    block: ScaleBlock | None = None
    """None stands for one scale for each channel, token or tensor, whose bytes are too few to count."""
    scale_bytes: float = ACTIVATION_BYTES

    @property
    def element_bytes(self) -> float:
        return self.bits / 8 + (self.scale_bytes / (self.block.inputs * self.block.outputs) if self.block else 0)


def integers(bits: int, group_size: int | None = None) -> Encoding:
    """A group size of -1 is how some tools write one scale for each channel."""
    return Encoding(f"int{bits}", bits, ScaleBlock(group_size) if group_size and group_size > 0 else None)


def floats(bits: int, block: ScaleBlock | None = None) -> Encoding:
    if block == ScaleBlock(32):
        return Encoding(f"mxfp{bits}", bits, block, scale_bytes=1)
    if bits == 4 and block == ScaleBlock(16):
        return Encoding("nvfp4", bits, block, scale_bytes=1)
    return Encoding(f"fp{bits}_block" if block else f"fp{bits}", bits, block, FP32_BYTES)


def matmul_dtype(weights: Encoding, inputs: Encoding | None = None) -> Dtype:
    """Without `inputs`, the activations stay BF16 and the weights are expanded to meet them."""
    if weights.bits >= 16:
        return BF16
    block = weights.block if weights.block and not weights.name.startswith("mx") else ScaleBlock()
    if inputs is None or inputs.bits >= 16:
        name = "int4_wo" if weights.name == "int4" else f"w{weights.bits}a16_{weights.name}"
        return Dtype(name, weights.element_bytes, BF16.mode, BF16.input_bytes, block)
    # `mxfp4` alone names weights whose activations the engine chooses.
    if weights.name == inputs.name != "mxfp4":
        name = weights.name
    else:
        name = f"w{weights.bits}a{inputs.bits}_{weights.name}_{inputs.name}"
    both_fp4 = all(each.bits == 4 and "fp" in each.name for each in (weights, inputs))
    return Dtype(name, weights.element_bytes, "fp4" if both_fp4 else "fp8", inputs.element_bytes, block)
