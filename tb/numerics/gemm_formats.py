"""The names that `gemm --format` takes, and the quantiser behind each."""

from dataclasses import dataclass
from math import inf, sqrt

from ...common.errors import InputError, unknown_name
from ...common.formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, FP16, TF32, UE4M3, UE8M0, Format
from ...golden.quantise.quantisers import cast, quantise_mx, quantise_nvfp4, quantise_per_tensor
from ...golden.quantise.tensors import Quantised
from .gemm_operands import Matrix


@dataclass(frozen=True)
class Scheme:
    element: Format
    scale: Format | None = None

    def quantise(self, matrix: Matrix, recipe: str, result: Format) -> Quantised:
        values, stored = matrix.values, matrix.stored
        per_tensor = self.scale is None and self.element.bits <= 8
        # 448 x 448 alone overflows FP16. Under this peak, K products reach half of its range at most.
        peak = sqrt(2**FP16.max_exponent / values.shape[1]) if per_tensor and result == FP16 else inf
        if stored and peak == inf and Scheme(stored.operand.format, stored.operand.scale_format) == self:
            return stored
        if self.scale is not None:
            return quantise_nvfp4(values, recipe) if self.scale == UE4M3 else quantise_mx(values, self.element)
        return quantise_per_tensor(values, self.element, peak) if per_tensor else cast(values, self.element)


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
_SCHEMES = _NARROWEST_FIRST | {
    prefix + element.name: Scheme(element, scale)
    for prefix, scale in (("", None), ("mx", UE8M0))
    for element in (E2M3, E3M2, E4M3, E5M2)
}


def schemes_of(name: str) -> tuple[Scheme, Scheme]:
    """The schemes of A and of B, from `NAME` or `NAME,NAME`."""
    parts = [part.strip() for part in name.split(",", 1)]
    for part in parts:
        if part not in _SCHEMES:
            raise unknown_name("format", part, [*_SCHEMES, "auto"] if len(parts) == 1 else _SCHEMES)
    a, b = _SCHEMES[parts[0]], _SCHEMES[parts[-1]]
    if a.scale != b.scale:
        raise InputError(f"{parts[0]} and {parts[1]} cannot be mixed: A and B need the same kind of block scale")
    return a, b
