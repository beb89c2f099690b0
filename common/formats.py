"""The number formats, as field widths. Golden and RTL each decode them in their own way."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Format:
    name: str
    exponent_bits: int
    fraction_bits: int
    specials: Literal["ieee", "nan", "none"]
    """`nan`: no infinity, and only the all-ones magnitude is NaN."""
    signed: bool = True
    ignored_low_bits: int = 0
    elements_per_scale: int = 0
    """For a scale format, how many stored elements share one code."""

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits

    @property
    def bits(self) -> int:
        """The width of a code. A scale fills a byte, whether or not it reads every bit."""
        return 1 + self.magnitude_bits + self.ignored_low_bits if self.signed else 8

    @property
    def bias(self) -> int:
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def has_subnormals(self) -> bool:
        return self.fraction_bits > 0

    @property
    def min_exponent(self) -> int:
        return self.has_subnormals - self.bias

    @property
    def max_exponent(self) -> int:
        top_field_is_special = self.specials == "ieee" or (self.specials == "nan" and not self.fraction_bits)
        return (1 << self.exponent_bits) - 1 - top_field_is_special - self.bias

    @property
    def infinity_code(self) -> int:
        return ((1 << self.exponent_bits) - 1) << (self.fraction_bits + self.ignored_low_bits)

    @property
    def nan_code(self) -> int:
        """NVIDIA's canonical NaN: every bit set but the sign."""
        return (1 << (self.magnitude_bits + self.ignored_low_bits)) - 1


E2M1 = Format("e2m1", 2, 1, "none")
E2M3 = Format("e2m3", 2, 3, "none")
E3M2 = Format("e3m2", 3, 2, "none")
E4M3 = Format("e4m3", 4, 3, "nan")
E5M2 = Format("e5m2", 5, 2, "ieee")
FP16 = Format("fp16", 5, 10, "ieee")
BF16 = Format("bf16", 8, 7, "ieee")
TF32 = Format("tf32", 8, 10, "ieee", ignored_low_bits=13)
FP32 = Format("fp32", 8, 23, "ieee")
UE4M3 = Format("ue4m3", 4, 3, "nan", signed=False, elements_per_scale=16)
UE8M0 = Format("ue8m0", 8, 0, "nan", signed=False, elements_per_scale=32)

# Only Rubin has these scales for FP4.
UE5M3 = Format("ue5m3", 5, 3, "nan", signed=False, elements_per_scale=16)
UE4M3X32 = replace(UE4M3, name="ue4m3x32", elements_per_scale=32)
UE5M3X32 = replace(UE5M3, name="ue5m3x32", elements_per_scale=32)

FP4_SCALES = (UE4M3, UE8M0, UE5M3, UE4M3X32, UE5M3X32)
FORMATS = {f.name: f for f in (E2M1, E2M3, E3M2, E4M3, E5M2, FP16, BF16, TF32, FP32, *FP4_SCALES)}

# Rubin's look-up-table B has a table of E4M3 values for each tile, and an index for each weight.
LUT_TILE_ROWS, LUT_TILE_K = 8, 64
LUT_INDEX_BITS = 3
LUT_ENTRIES = 1 << LUT_INDEX_BITS
