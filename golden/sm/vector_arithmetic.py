"""The arithmetic of a `Vector` command on FP32 codes [rows, columns], as docs/reference/sm/vector.md defines it."""

import numpy as np

from ...common.formats import E4M3, FP32, UE8M0, Format
from ...common.vector_interface import SEGMENT_COLUMNS, Combine
from ..fp32 import flushed, multiply
from ..numbers import Codes, decode, encode
from ..operands import pad_last_axis
from ..sparse_compressor import row_maximum

MINUS_INFINITY = 1 << 31 | FP32.infinity_code


def combined(combine: Combine, a: Codes, b: Codes, offset: int) -> Codes:
    match combine:
        case Combine.COPY:
            return a
        case Combine.ADD:
            return add(a, b)
        case Combine.SUBTRACT:
            return add(a, b ^ np.uint32(1 << 31))
        case Combine.MULTIPLY:
            return multiply(a, b)
        case Combine.MAXIMUM:
            return row_maximum(np.stack(np.broadcast_arrays(a, b), axis=-1), FP32)
        case Combine.MASK:
            kept = offset + np.arange(a.shape[-1]) < b.astype(np.uint32).view(np.int32)
            return np.where(kept, a, np.uint32(MINUS_INFINITY))


def add(x: Codes, y: Codes) -> Codes:
    """Rounding to float64 first is harmless, as it has over twice FP32's precision. Adding +0 leaves no -0."""
    with np.errstate(invalid="ignore"):
        return encode(decode(x, FP32) + decode(y, FP32) + 0.0, FP32)


def row_sum(x: Codes) -> Codes:
    segments = -(-x.shape[-1] // SEGMENT_COLUMNS)
    sums = pad_last_axis(x, segments * SEGMENT_COLUMNS)
    while sums.shape[-1] > segments:
        sums = add(sums[:, 0::2], sums[:, 1::2])
    total = sums[:, 0]
    for segment in range(1, segments):
        total = add(total, sums[:, segment])
    return total


def reciprocal(x: Codes) -> Codes:
    with np.errstate(divide="ignore"):
        return encode(flushed(1 / flushed(decode(x, FP32))), FP32)


def inverse_square_root(x: Codes) -> Codes:
    with np.errstate(invalid="ignore"):
        return reciprocal(encode(np.sqrt(flushed(decode(x, FP32))), FP32))


def converted(x: Codes, element: Format) -> Codes:
    return encode(flushed(decode(x, FP32)), element, saturate=element.specials != "ieee")


def quantised(x: Codes, element: Format, scale: Format) -> tuple[Codes, Codes]:
    """The elements, and the scale of each block."""
    blocks = x.reshape(len(x), -1, scale.elements_per_scale)
    largest = np.abs(decode(blocks, FP32)).max(axis=-1)
    if scale == UE8M0:
        exponent = np.frexp(np.fmax(largest, 2.0**-UE8M0.bias))[1] - 1 - element.max_exponent
        scales = np.where(np.isfinite(largest), np.maximum(exponent + UE8M0.bias, 0), UE8M0.nan_code)
    else:
        scales = converted(multiply(encode(largest, FP32), encode(1 / 6, FP32)), E4M3)
    values = decode(scales, scale)
    factors = encode(1 / np.where(values == 0, np.inf, values), FP32)
    return converted(multiply(blocks, factors[..., None]), element).reshape(x.shape), scales.astype(np.uint8)
