"""The names that `gemm --format` takes, and how each stores a matrix."""

from dataclasses import dataclass, replace
from typing import Literal

from ...common.errors import InputError, unknown_name
from ...common.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    FP16,
    LUT_INDEX_BITS,
    TF32,
    UE4M3,
    UE4M3X32,
    UE5M3,
    UE5M3X32,
    UE8M0,
    Format,
)
from ...golden.quantise.tensors import Quantised


@dataclass(frozen=True)
class Scheme:
    element: Format
    scale: Format | None = None
    """The block scales that the tensor core takes."""
    fp32_scales: Literal["tensor", "channel", "block"] = "tensor"
    """What shares a scale outside the tensor core, if the elements are narrow and have no block scales."""
    lut: bool = False

    def takes(self, stored: Quantised) -> bool:
        """Whether these codes can go in unchanged. They keep whichever FP32 scales they have."""
        same_codes = (stored.operand.format, stored.operand.scale_format) == (self.element, self.scale)
        return same_codes and (stored.lut is not None or not self.lut)


_NARROWEST_FIRST = {
    "nvfp4": Scheme(E2M1, UE4M3),
    "mxfp4": Scheme(E2M1, UE8M0),
    "mxfp6": Scheme(E2M3, UE8M0),
    "fp6": Scheme(E3M2),
    "fp8": Scheme(E4M3),
    "mxfp8": Scheme(E4M3, UE8M0),
    "bf16": Scheme(BF16),
    "fp16": Scheme(FP16),
    "tf32": Scheme(TF32),
}
AUTO_FORMATS = tuple(_NARROWEST_FIRST)
_SCHEMES = {
    **_NARROWEST_FIRST,
    "nvfp4-ue5m3": Scheme(E2M1, UE5M3),
    "nvfp4-x32": Scheme(E2M1, UE4M3X32),
    "nvfp4-ue5m3x32": Scheme(E2M1, UE5M3X32),
    "lut3": Scheme(E4M3, UE8M0, lut=True),
    **{element.name: Scheme(element) for element in (E2M3, E3M2, E4M3, E5M2)},
    **{f"mx{element.name}": Scheme(element, UE8M0) for element in (E2M3, E3M2, E4M3, E5M2)},
    **{
        f"{name}-{shared_by}": Scheme(element, fp32_scales=shared_by)
        for name, element in (("fp8", E4M3), ("e4m3", E4M3), ("e5m2", E5M2))
        for shared_by in ("channel", "block")
    },
}


def schemes_of(name: str) -> tuple[Scheme, Scheme]:
    """The schemes of A and of B, from `NAME` or `NAME,NAME`."""
    parts = [part.strip() for part in name.split(",", 1)]
    for part in parts:
        if part not in _SCHEMES:
            raise unknown_name("format", part, [*_SCHEMES, "auto"] if len(parts) == 1 else _SCHEMES)
    a, b = _SCHEMES[parts[0]], _SCHEMES[parts[-1]]
    if a.lut and len(parts) > 1:
        raise InputError("only B can be looked up in tables; write lut3 alone, or after A's format")
    if b.lut and a.scale is None:
        b = replace(b, scale=None)
    if a.scale != b.scale:
        raise InputError(f"{parts[0]} and {parts[1]} cannot be mixed: A and B need the same kind of block scale")
    return replace(a, lut=False), b


def format_that_takes(stored: Quantised) -> str | None:
    """The name under which a stored matrix goes in unchanged, if there is one."""
    if stored.lut:
        return "lut3" if stored.operand.scale_format else "fp8,lut3"
    return next((name for name, scheme in _SCHEMES.items() if scheme.takes(stored)), None)


def bits_per_element(x: Quantised, *, lut: bool) -> float:
    """With each element's share of all tables and scales but the tensor's."""
    bits = 0 if x.operand.scales is None else 8 * x.operand.scales.size
    if x.tile_scales:
        bits += 32 * x.tile_scales.values.size
    if lut and x.lut:
        return LUT_INDEX_BITS + (bits + 8 * x.lut.tables.size) / x.operand.codes.size
    return x.operand.format.bits + bits / x.operand.codes.size
