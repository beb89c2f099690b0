"""What the kernels are given: plain arrays and numbers, with each format reduced to look-up tables."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...common.formats import Format
from ...common.profiles import Arithmetic, Datapath
from ..numbers import decode, unpack
from ..operands import Operand
from ..sparsity import kept_positions
from ..tensor_core import Product

ABSENT = -4096
"""The exponent of a zero. A sum that holds it stays below every real exponent, and within 16 bits."""


class Table(NamedTuple):
    """The value and the exponent of every code, indexed without its ignored low bits."""

    values: np.ndarray
    exponents: np.ndarray
    ignored_low_bits: int


class Rows(NamedTuple):
    """Some rows of an operand, as [jobs, rows, K]. Scales and metadata that it lacks have length 0."""

    codes: np.ndarray
    scales: np.ndarray
    metadata: np.ndarray
    table: Table
    scale_table: Table


class Rounding(NamedTuple):
    """How a block aligns its terms and rounds their sum."""

    alignment_bits: int
    zero_exponent: int
    min_exponent: int
    overflow: float
    kept_fraction_bits: int
    nearest_even: bool


class Plan(NamedTuple):
    """Where a product rounds, and how."""

    block_edges: np.ndarray
    """Block i holds the stored elements from edge i up to edge i + 1."""
    span: int
    """Elements of B for each stored element of A."""
    kept_offsets: np.ndarray
    """[nibble, stored element]: its place among the elements of B that the nibble covers."""
    elements_per_scale: int
    rounding: Rounding


@cache
def table_of(fmt: Format | None) -> Table:
    if fmt is None:
        return Table(np.empty(0), np.empty(0, np.int16), 0)
    codes = np.arange(0, 1 << fmt.bits, 1 << fmt.ignored_low_bits)
    x = unpack(codes, fmt)
    return Table(decode(codes, fmt), np.where(x.zero, ABSENT, x.exponent).astype(np.int16), fmt.ignored_low_bits)


def by_job(array: np.ndarray) -> np.ndarray:
    """With its leading axes merged into one."""
    return array.reshape(-1, *array.shape[-2:])


def rows_of(operand: Operand, jobs: slice, rows: slice) -> Rows:
    def part(array: np.ndarray | None) -> np.ndarray:
        # numba would compile again for each memory order, and for read-only arrays.
        return (
            np.empty((0, 0, 0), np.uint8)
            if array is None
            else np.require(array[jobs, rows], requirements=["C", "W", "E"])
        )

    tables = table_of(operand.format), table_of(operand.scale_format)
    return Rows(part(operand.codes), part(operand.scales), part(operand.metadata), *tables)


def plan_of(product: Product, datapath: Datapath) -> Plan:
    """For a product that is padded to whole instructions."""
    a = product.a
    starts = np.add.outer(np.arange(0, a.k, datapath.k), [block.start for block in datapath.blocks])
    stored_per_nibble = 2 if a.metadata is None else a.k // a.metadata.shape[-1]
    offsets = kept_positions(np.arange(16)[:, None], np.arange(stored_per_nibble), stored_per_nibble)
    return Plan(
        block_edges=np.append(starts, a.k),
        span=2 if product.sparse else 1,
        kept_offsets=np.ascontiguousarray(offsets),
        elements_per_scale=a.scale_format.elements_per_scale if a.scale_format else 0,
        rounding=rounding_of(datapath.arithmetic, product.mode.result),
    )


def rounding_of(arithmetic: Arithmetic, result: Format) -> Rounding:
    return Rounding(
        alignment_bits=arithmetic.alignment_bits,
        zero_exponent=arithmetic.zero_exponent(result),
        min_exponent=result.min_exponent,
        overflow=2.0 ** (result.max_exponent + 1),
        kept_fraction_bits=arithmetic.kept_fraction_bits(result),
        nearest_even=result.bits == 16,
    )
