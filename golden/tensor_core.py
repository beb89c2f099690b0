"""D = A x B transposed + C, bit for bit as a tensor core computes it."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ..common.arguments import checked
from ..common.errors import InputError
from ..common.formats import FP32, Format
from ..common.profiles import FP4_GROUP, Arithmetic, Datapath, Mode, arithmetic_for
from .dot_product import accumulate, element_terms, group_terms, multiply
from .lut import LutOperand
from .numbers import Codes, Flags, Numbers, Unpacked, code_dtype, unpack
from .operands import Operand, checked_codes
from .sparsity import kept_positions, valid_metadata


@dataclass(frozen=True)
class Product:
    """A matrix product whose operands are known to agree. Leading axes hold independent products."""

    a: Operand
    b: Operand
    c: Codes
    mode: Mode
    lut: LutOperand | None = None
    """What the hardware is given in place of `b`, which was looked up from it."""

    @classmethod
    def of(cls, a: Operand, b: Operand | LutOperand, c: Numbers | None = None, result: Format = FP32) -> "Product":
        if isinstance(b, LutOperand):
            if a.metadata is not None:
                raise InputError("a look-up-table B needs a dense A")
            plain = cls.of(a, b.looked_up, c, result)
            return replace(plain, mode=replace(plain.mode, lut=True), lut=b)
        if a.scale_format != b.scale_format:
            raise InputError("A and B must use the same scale format")
        if b.metadata is not None:
            raise InputError("only A can be sparse")
        span = 1 if a.metadata is None else 2
        if a.codes.shape[:-2] != b.codes.shape[:-2] or ceil(b.k / span) != a.k:
            raise InputError(
                f"A {a.codes.shape} and B {b.codes.shape} do not agree: "
                f"B's K must be {'twice ' * (span - 1)}A's, and any leading axes the same"
            )
        for name, operand in (("A", a), ("B", b)):
            if operand.scales is not None and operand.scale_format is not None:
                if not operand.scale_format.elements_per_scale:
                    raise InputError(f"{operand.scale_format.name} is no scale format")
                wanted = ceil(a.k / operand.scale_format.elements_per_scale)
                if operand.scales.shape[-1] != wanted:
                    raise InputError(f"{name} needs {wanted} scales a row, not {operand.scales.shape[-1]}")
        shape = (*a.codes.shape[:-1], b.rows)
        c = np.zeros(shape, code_dtype(result)) if c is None else checked_codes("C", c, result.bits)
        if c.shape != shape:
            raise InputError(f"C must have the shape {shape}, not {c.shape}")
        mode = Mode(a.format, b.format, a.scale_format, result)
        return cls(a, b, c.astype(code_dtype(result), copy=False), mode)

    @property
    def sparse(self) -> bool:
        return self.a.metadata is not None

    def padded(self, datapath: Datapath) -> "Product":
        """With K filled up to whole instructions."""
        if not datapath.arithmetic.supports(self.mode):
            raise InputError(f"this {datapath.arithmetic.family} datapath has no {self.mode}")
        stored_per_nibble = datapath.arithmetic.stored_per_nibble
        if self.a.metadata is not None and self.a.metadata.shape[-1] * stored_per_nibble != self.a.k:
            hint = "; Rubin's FP4 has one for every 2, and Blackwell's for 4" if self.a.format.bits == 4 else ""
            raise InputError(
                f"a sparse {self.a.format.name} row needs a metadata nibble for every {stored_per_nibble} "
                f"kept elements, not {self.a.metadata.shape[-1]} for {self.a.k}{hint}"
            )
        k = ceil(self.a.k / datapath.k) * datapath.k
        scales = k // self.mode.scale.elements_per_scale if self.mode.scale else 0
        a = self.a.padded(k, scales, k // stored_per_nibble)
        return replace(self, a=a, b=self.b.padded(2 * k if self.sparse else k, scales))

    def rows_with_bad_metadata(self, arithmetic: Arithmetic) -> Flags:
        if self.a.metadata is None:
            return np.zeros(self.a.codes.shape[:-1], bool)
        return np.asarray(~valid_metadata(self.a.metadata, arithmetic.stored_per_nibble).all(axis=-1))


def datapath_for(mode: Mode, profile: str = "blackwell", k: int | None = None, fused: bool = False) -> Datapath:
    arithmetic = arithmetic_for(profile, mode)
    unit = 32 if arithmetic.family == "fp4" else arithmetic.block_k
    if k is not None and (k <= 0 or k % unit or k > 256):
        raise InputError(f"the instruction's K must be a multiple of {unit}, at most 256, not {k}")
    return Datapath(arithmetic=arithmetic, k=k or arithmetic.block_k, fused=fused)


@checked
def mma(
    a: Operand,
    b: Operand | LutOperand,
    c: Numbers | None = None,
    *,
    result: Format = FP32,
    profile: str = "blackwell",
    instruction_k: int | None = None,
    fused: bool = False,
) -> Codes:
    """The codes of D [..., M, N] for A [..., M, K] and B [..., N, K]; C and D are in the format `result`.

    `instruction_k` (stored elements of A) matters only where it moves the roundings: Ultra's 96, or `fused`.
    The profile `rubin` sums as `blackwell` does, and adds Rubin's scales, look-up tables and sparse FP4.
    """
    product = Product.of(a, b, c, result)
    return compute(product, datapath_for(product.mode, profile, instruction_k, fused))


@checked
def compute(product: Product, datapath: Datapath) -> Codes:
    """The codes of a product on a datapath. Blocks accumulate in ascending K: each result is the next block's c."""
    product = product.padded(datapath)
    d = product.c
    for start in range(0, product.a.k, datapath.k):
        for block in datapath.blocks:
            terms = terms_at(product, np.array(block) + start, datapath.arithmetic)
            d = accumulate(terms, d, product.mode.result, datapath.arithmetic)
    poisoned = product.rows_with_bad_metadata(datapath.arithmetic)
    return np.where(poisoned[..., None], product.mode.result.nan_code, d).astype(d.dtype)


def terms_at(product: Product, positions: np.ndarray, arithmetic: Arithmetic) -> Unpacked:
    """The terms [..., M, N, terms] that the stored elements at `positions` contribute."""
    a, b, scale_format = product.a, product.b, product.mode.scale
    a_codes = a.codes[..., :, None, positions]
    if a.metadata is None:
        b_codes = b.codes[..., None, :, positions]
    else:
        picked = kept_positions(a.metadata, positions, arithmetic.stored_per_nibble)
        b_codes = np.take_along_axis(b.codes[..., None, :, :], picked[..., :, None, :], axis=-1)
    x, y = unpack(a_codes, a.format), unpack(b_codes, b.format)
    if scale_format is None or a.scales is None or b.scales is None:
        return element_terms(x, y)

    in_groups = arithmetic.family == "fp4"
    which = positions[:: FP4_GROUP if in_groups else 1] // scale_format.elements_per_scale
    scale_x = unpack(a.scales[..., :, None, which], scale_format)
    scale_y = unpack(b.scales[..., None, :, which], scale_format)
    if in_groups:
        return group_terms(x, y, scale_x, scale_y)
    return element_terms(multiply(x, scale_x), multiply(y, scale_y))
