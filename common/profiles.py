"""How each GPU generation sums a dot product. The evidence for each figure is in docs/verification/arithmetic.md."""

from dataclasses import dataclass, replace

from .errors import InputError, look_up
from .formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, FP4_SCALES, FP16, FP32, TF32, UE4M3, UE8M0, Format

FAMILIES = ("fp4", "fp8", "16bit", "tf32")
LUT_FAMILY = "lut3"
"""FP8 whose B is looked up in tables. Only Rubin has it, and it is never sparse."""
FP4_GROUP = 16
"""FP4 products are summed exactly in groups of this many before they are scaled and aligned."""


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """One format family on one generation. The hardware selects a format by its index here."""

    family: str
    formats: tuple[Format, ...]
    scale_formats: tuple[Format | None, ...] = (None,)
    result_formats: tuple[Format, ...] = (FP32, FP16)
    block_k: int
    """Products that are added to the accumulator with one rounding."""
    alignment_bits: int
    """Fraction bits that a term keeps below the block's largest exponent."""
    zero_exponent_fp32: int
    zero_exponent_fp16: int = 0
    fp32_fraction_bits: int = 23
    stored_per_nibble: int = 2
    """The elements of a sparse A that one metadata nibble places, among twice as many of B's."""

    @property
    def looks_up_b(self) -> bool:
        return self.family == LUT_FAMILY

    @property
    def element_bits(self) -> int:
        return max(f.bits for f in self.formats)

    def zero_exponent(self, result: Format) -> int:
        """The exponent with which a zero term takes part in alignment."""
        return self.zero_exponent_fp16 if result == FP16 else self.zero_exponent_fp32

    def kept_fraction_bits(self, result: Format) -> int:
        return self.fp32_fraction_bits if result == FP32 else result.fraction_bits

    def supports(self, mode: "Mode") -> bool:
        return (
            mode.a in self.formats
            and mode.b in self.formats
            and mode.scale in self.scale_formats
            and mode.result in self.result_formats
            and mode.lut == self.looks_up_b
        )


@dataclass(frozen=True)
class Mode:
    """The formats of one matrix product: what the hardware chooses at run time."""

    a: Format
    b: Format
    scale: Format | None = None
    result: Format = FP32
    lut: bool = False
    """B comes as indices into tables, whose entries have the format `b`."""

    def __str__(self) -> str:
        scaled = f" scaled by {self.scale.name}" if self.scale else ""
        return f"{self.a.name} x {LUT_FAMILY if self.lut else self.b.name}{scaled} -> {self.result.name}"


_VOLTA_16BIT = Arithmetic(
    family="16bit", formats=(FP16,), block_k=4, alignment_bits=23,
    zero_exponent_fp32=-131, zero_exponent_fp16=-19,
)  # fmt: skip
_AMPERE_16BIT = Arithmetic(
    family="16bit", formats=(FP16, BF16), block_k=8, alignment_bits=24,
    zero_exponent_fp32=-132, zero_exponent_fp16=-20,
)  # fmt: skip
_HOPPER_16BIT = Arithmetic(
    family="16bit", formats=(FP16, BF16), block_k=16, alignment_bits=25,
    zero_exponent_fp32=-133, zero_exponent_fp16=-21,
)  # fmt: skip
_BLACKWELL_FP4 = Arithmetic(
    family="fp4", formats=(E2M1,), scale_formats=(UE4M3, UE8M0), result_formats=(FP32,),
    block_k=64, alignment_bits=35, zero_exponent_fp32=-139, stored_per_nibble=4,
)  # fmt: skip
_BLACKWELL_FP8 = replace(
    _HOPPER_16BIT,
    family="fp8",
    formats=(E4M3, E5M2, E2M3, E3M2, E2M1),
    scale_formats=(None, UE8M0),
    block_k=32,
)


def _tf32(half: Arithmetic) -> Arithmetic:
    return replace(half, family="tf32", formats=(TF32,), block_k=half.block_k // 2, stored_per_nibble=1)


def _short_fp8(half: Arithmetic) -> Arithmetic:
    """Ada and Hopper sum FP8 in a much narrower accumulator than their other formats."""
    return replace(
        half,
        family="fp8",
        formats=(E4M3, E5M2),
        block_k=half.block_k * 2,
        alignment_bits=13,
        fp32_fraction_bits=13,
    )


PROFILES: dict[str, dict[str, Arithmetic]] = {
    name: {arithmetic.family: arithmetic for arithmetic in families}
    for name, families in {
        "volta": [_VOLTA_16BIT],
        "ampere": [_AMPERE_16BIT, _tf32(_AMPERE_16BIT)],
        "ada": [_short_fp8(_AMPERE_16BIT), _AMPERE_16BIT, _tf32(_AMPERE_16BIT)],
        "hopper": [_short_fp8(_HOPPER_16BIT), _HOPPER_16BIT, _tf32(_HOPPER_16BIT)],
        "blackwell": [_BLACKWELL_FP4, _BLACKWELL_FP8, _HOPPER_16BIT, _tf32(_HOPPER_16BIT)],
    }.items()
}

RUBIN = PROFILES["blackwell"] | {
    "fp4": replace(_BLACKWELL_FP4, scale_formats=FP4_SCALES, stored_per_nibble=2),
    LUT_FAMILY: replace(_BLACKWELL_FP8, family=LUT_FAMILY),
}
"""Rubin's documented formats, in Blackwell's sums. No output of a Rubin is public, so it has no sums of its own."""


def arithmetic_for(profile: str, mode: Mode) -> Arithmetic:
    for arithmetic in look_up("profile", profile, PROFILES | {"rubin": RUBIN}).values():
        if arithmetic.supports(mode):
            return arithmetic
    only_rubin = mode.lut or mode.scale not in (None, UE4M3, UE8M0)
    hint = "; only rubin has" if only_rubin and any(each.supports(mode) for each in RUBIN.values()) else ""
    raise InputError(f"the {profile} profile has no {mode}{hint}")


@dataclass(frozen=True, kw_only=True)
class Datapath:
    """One dot-product instruction: its arithmetic, its length, and where it rounds."""

    arithmetic: Arithmetic
    k: int
    """Products an instruction; a sparse one spans twice as many elements of B."""
    fused: bool = False
    """A hypothesis: one rounding for the whole instruction in place of a chain of blocks."""

    @property
    def blocks(self) -> list[range]:
        """The products of each rounding block, in the order in which they accumulate."""
        step = self.k if self.fused else self.arithmetic.block_k
        return [range(start, min(start + step, self.k)) for start in range(0, self.k, step)]

    @property
    def scales(self) -> int:
        """Scale bytes an operand row; a format with fewer scales uses the first ones."""
        return max((self.k // f.elements_per_scale for f in self.arithmetic.scale_formats if f), default=0)
