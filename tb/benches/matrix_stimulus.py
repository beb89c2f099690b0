"""Constrained-random and directed matrix products, and the cover points that say what they reached.

Uniform bits almost never give a subnormal, a cancellation or an exact zero, so each product takes a flavour.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import ceil

import numpy as np

from ...common.formats import E4M3, LUT_ENTRIES, LUT_TILE_K, LUT_TILE_ROWS, Format
from ...common.profiles import FP4_GROUP, Arithmetic, Datapath, Mode
from ...golden.lut import LutOperand
from ...golden.numbers import code_dtype, encode, largest_code
from ...golden.operands import Operand
from ...golden.tensor_core import Product, compute
from .bit_patterns import bit_runs, one_bit_off

FLAVOURS = (
    "typical", "wide", "tiny", "huge", "mostly_zero", "cancel_c", "cancel_pairs", "special",
    "lone", "near_special", "one_sign",
)  # fmt: skip
VALID_NIBBLES = (0x4, 0x8, 0x9, 0xC, 0xD, 0xE)

_INFINITY_WEIGHT = 3
"""Infinities are drawn this much more often than other special values, since two must meet to give a NaN."""
_TINY_EXPONENT = -72
"""The product of two values from this exponent up lands around FP32's smallest normal."""


def modes(arithmetic: Arithmetic) -> list[Mode]:
    lists = (arithmetic.formats, b_formats(arithmetic), arithmetic.scale_formats, arithmetic.result_formats)
    return [Mode(*choice, lut=arithmetic.looks_up_b) for choice in product(*lists)]


def b_formats(arithmetic: Arithmetic) -> tuple[Format, ...]:
    return (E4M3,) if arithmetic.looks_up_b else arithmetic.formats


def random_codes(rng: np.random.Generator, fmt: Format, shape: tuple[int, ...], flavour: str) -> np.ndarray:
    """Finite codes whose exponent fields lie where the flavour wants them."""
    top = largest_code(fmt) >> fmt.ignored_low_bits >> fmt.fraction_bits
    small = max(0, fmt.bias + _TINY_EXPONENT) if rng.random() < 0.7 else 0
    ranges = {"wide": (0, top), "tiny": (small, small + 6), "huge": (top - 2, top)}
    low, high = ranges.get(flavour, (fmt.bias - 3, fmt.bias + 2))
    below = fmt.fraction_bits + fmt.ignored_low_bits
    fractions = bit_runs(rng, below, shape) if rng.random() < 0.3 else rng.integers(0, 1 << below, shape)
    codes = rng.integers(max(low, 0), min(high, top) + 1, shape) << below | fractions
    codes = np.minimum(codes, largest_code(fmt) | (1 << fmt.ignored_low_bits) - 1)
    if fmt.bits > fmt.magnitude_bits:  # the sign, or the bit that UE4M3 ignores
        codes |= rng.integers(0, 2, shape) << (fmt.bits - 1)
    return codes.astype(code_dtype(fmt))


def _add_specials(rng: np.random.Generator, codes: np.ndarray, fmt: Format) -> None:
    """Put an infinity, a NaN or a zero into about a third of the rows."""
    sign = 1 << (fmt.bits - 1) if fmt.signed else 0
    specials = [0, sign, fmt.nan_code]
    if fmt.specials == "ieee":
        specials += [fmt.infinity_code, fmt.infinity_code | sign] * _INFINITY_WEIGHT
    chosen = rng.random(codes.shape) < 0.3 / codes.shape[-1]
    codes[chosen] = rng.choice(specials, int(chosen.sum()))


def _near_special(rng: np.random.Generator, codes: np.ndarray, fmt: Format) -> None:
    """Make a code or two of each row differ in one bit from a NaN, an infinity or a zero."""
    chosen = rng.random(codes.shape) < min(0.5, 1.5 / codes.shape[-1])
    specials = [0, fmt.nan_code]
    if fmt.specials == "ieee":
        specials.append(fmt.infinity_code)
    codes[chosen] = one_bit_off(rng, rng.choice(specials, int(chosen.sum())), fmt.bits)


def _keep_lone_products(rng: np.random.Generator, a: Operand, b: Operand) -> None:
    """Zero all products but one, or but one in each group of 16, so that nothing hides its exponent or low bits."""
    length = a.codes.shape[-1]
    span = int(rng.choice([min(16, length), length]))
    kept = np.arange(length) % span == rng.integers(span, size=length).repeat(span)[:length]
    if length != b.codes.shape[-1]:
        a.codes[..., ~kept] = 0
    else:
        zero_in_a = rng.random(length) < 0.5
        a.codes[..., ~kept & zero_in_a] = b.codes[..., ~kept & ~zero_in_a] = 0


def _make_one_sign(rng: np.random.Generator, codes: np.ndarray, fmt: Format) -> None:
    """Give all codes one sign, one exponent and mostly large fractions, so that the adders' top bits count."""
    below = fmt.fraction_bits + fmt.ignored_low_bits
    sign_and_exponent = int(codes.flat[0]) >> below << below
    codes[:] = rng.integers(1 << below, size=codes.shape) | rng.integers(1 << below) | sign_and_exponent
    if fmt.specials != "ieee":  # the top exponent may hold a NaN
        codes[codes & (1 << fmt.magnitude_bits) - 1 > largest_code(fmt)] -= 1


def valid_nibbles(datapath: Datapath) -> tuple[int, ...]:
    return (0x4, 0xE) if datapath.arithmetic.family == "tf32" else VALID_NIBBLES


def random_metadata(rng: np.random.Generator, datapath: Datapath, shape: tuple[int, ...]) -> np.ndarray:
    """Valid metadata for an array of stored elements with this shape."""
    nibbles = shape[-1] // datapath.arithmetic.stored_per_nibble
    return rng.choice(valid_nibbles(datapath), (*shape[:-1], nibbles)).astype(np.uint8)


def _as_mode_takes_it(rng: np.random.Generator, b: Operand, mode: Mode) -> Operand | LutOperand:
    """For a look-up-table mode, each tile's table is drawn from the codes in it, so that their flavour stays."""
    if not mode.lut:
        return b
    (_, rows, k), indices = b.codes.shape, rng.integers(LUT_ENTRIES, size=b.codes.shape)
    tables = np.empty((1, ceil(rows / LUT_TILE_ROWS), ceil(k / LUT_TILE_K), LUT_ENTRIES), np.uint8)
    for down, across in np.ndindex(tables.shape[1:3]):
        tile = b.codes[0, down * LUT_TILE_ROWS :, across * LUT_TILE_K :][:LUT_TILE_ROWS, :LUT_TILE_K]
        distinct = np.unique(tile)
        tables[0, down, across] = rng.choice(distinct, LUT_ENTRIES, replace=len(distinct) < LUT_ENTRIES)
    # Rows that repeat an index leave entries unused, which must then have no effect.
    indices[:, rng.random(rows) < 0.2] %= rng.integers(1, LUT_ENTRIES)
    return LutOperand(indices, tables, b.scales)


def random_product(
    rng: np.random.Generator,
    datapath: Datapath,
    shape: tuple[int, int, int],
    *,
    sparse: bool = False,
    mode: Mode | None = None,
    flavour: str | None = None,
) -> Product:
    """Draw one product of the shape (M, N, stored K)."""
    m, n, k = shape
    choices = modes(datapath.arithmetic)
    mode = mode or choices[rng.integers(len(choices))]
    flavour = flavour or FLAVOURS[rng.integers(len(FLAVOURS))]

    exponents = str(rng.choice(["typical", "wide", "tiny"])) if flavour == "lone" else flavour
    adjustments = {"special": _add_specials, "near_special": _near_special, "one_sign": _make_one_sign}

    def draw(fmt: Format, shape: tuple[int, ...]) -> np.ndarray:
        codes = random_codes(rng, fmt, shape, exponents)
        if flavour in adjustments:
            adjustments[flavour](rng, codes, fmt)
        return codes

    def operand(fmt: Format, rows: int, length: int) -> Operand:
        codes, scales = draw(fmt, (1, rows, length)), None
        if mode.scale:
            scales = draw(mode.scale, (1, rows, ceil(k / mode.scale.elements_per_scale)))
        if flavour == "mostly_zero":
            codes[rng.random(codes.shape) < 0.85] &= 1 << (fmt.bits - 1)
        return Operand(codes, fmt, scales, mode.scale)

    a, b = operand(mode.a, m, k), operand(mode.b, n, k * (2 if sparse else 1))
    if sparse:
        a = replace(a, metadata=random_metadata(rng, datapath, a.codes.shape))
    if flavour == "lone":
        _keep_lone_products(rng, a, b)
    if flavour == "cancel_pairs":
        a.codes[..., 1::2] = a.codes[..., : k - 1 : 2] ^ 1 << (mode.a.bits - 1)
        b.codes[..., 1::2] = b.codes[..., : b.k - 1 : 2]
    b = _as_mode_takes_it(rng, b, mode)

    c = random_codes(rng, mode.result, (1, m, n), "wide" if rng.random() < 0.2 else exponents)
    c[rng.random(c.shape) < (0.6 if exponents == "tiny" else 0.15)] &= (1 << mode.result.fraction_bits) - 1
    c[rng.random(c.shape) < (0.5 if flavour == "lone" else 0.15)] = 0
    if flavour == "special":
        _add_specials(rng, c[..., None], mode.result)
    if flavour == "near_special":
        _near_special(rng, c[..., None], mode.result)
    if flavour == "cancel_c":
        dot = compute(Product.of(a, b, None, mode.result), datapath)
        c = dot ^ 1 << (mode.result.bits - 1) ^ rng.integers(0, 4, dot.shape).astype(dot.dtype)
    return Product.of(a, b, c, mode.result)


def directed_products(datapath: Datapath, m: int, n: int, *, sparse: bool = False) -> Iterator[Product]:
    """Yield the largest sums of either sign, each class of C under zero products and odd scales, in each format."""
    rng = np.random.default_rng(0)
    arithmetic = datapath.arithmetic
    choices = (arithmetic.formats, arithmetic.scale_formats, arithmetic.result_formats)
    for index in range(max(map(len, choices))):
        fmt = arithmetic.formats[index % len(arithmetic.formats)]
        scale = arithmetic.scale_formats[index % len(arithmetic.scale_formats)]
        result = arithmetic.result_formats[index % len(arithmetic.result_formats)]
        mode = Mode(fmt, E4M3 if arithmetic.looks_up_b else fmt, scale, result, arithmetic.looks_up_b)
        base = random_product(rng, datapath, (m, n, datapath.k), sparse=sparse, mode=mode, flavour="typical")
        largest, sign = largest_code(fmt), 1 << (fmt.bits - 1)
        cases = [
            (largest, largest_code(mode.b), 1.0),
            (largest | sign, largest_code(mode.b), -1.0),
            (1 << fmt.ignored_low_bits, 1, 0.0),
        ]
        if fmt.specials == "ieee":
            cases += [(fmt.infinity_code | each, largest_code(mode.b), 1.0) for each in (0, sign)]
        if index < len(arithmetic.result_formats):
            tiniest = 2.0 ** (result.min_exponent - result.fraction_bits)
            cases += [(sign, 0, c) for c in (-0.0, -tiniest, tiniest * 2**12, np.inf, -np.inf, np.nan)]
        for a_code, b_code, c in cases:
            a, b = (replace(x, codes=np.full_like(x.codes, code)) for x, code in ((base.a, a_code), (base.b, b_code)))
            yield Product.of(a, _as_mode_takes_it(rng, b, mode), np.full_like(base.c, encode(c, result)), result)
        if arithmetic.family == "fp4":
            # A group's sum may be kept relative to the sign of its first product, so this one opposes all the others.
            a, b = (replace(x, codes=np.full_like(x.codes, largest)) for x in (base.a, base.b))
            a.codes[..., ::FP4_GROUP] = sign
            yield Product.of(a, b, base.c, result)
        if fmt.specials != "none":
            a, b = (replace(x, codes=np.full_like(x.codes, x.format.nan_code)) for x in (base.a, base.b))
            yield Product.of(a, _as_mode_takes_it(rng, b, mode), base.c, result)
        if scale and index < len(arithmetic.scale_formats):
            for code in (0, largest_code(scale), scale.nan_code):
                a, b = (replace(x, scales=np.full_like(x.scales, code)) for x in (base.a, base.b))
                yield Product.of(a, _as_mode_takes_it(rng, b, mode), base.c, result)
