"""An operand row as the multipliers take it, and the decoder that makes it.

An array decodes once at its edge, so its cells are the same for every format of a family.
"""

from dataclasses import dataclass
from functools import cached_property

from amaranth.hdl import Cat, Const, Module, Shape, Value
from amaranth.lib.data import StructLayout, View
from amaranth.lib.wiring import In, Out

from ...common.formats import Format
from ...common.profiles import FP4_GROUP, Arithmetic
from ..toolkit.part import Part
from ..toolkit.streams import array, struct
from .unpack import Fields, choose_fields, unpack, unpack_any


@dataclass(frozen=True)
class BlockShape:
    """One rounding block: its arithmetic, its count of products, and whether A is sparse."""

    arithmetic: Arithmetic
    products: int
    sparse: bool = False

    @property
    def grouped(self) -> bool:
        return self.arithmetic.family == "fp4"

    @property
    def element_fraction_bits(self) -> int:
        return max(fmt.fraction_bits for fmt in self.arithmetic.formats)

    @property
    def scale_formats(self) -> list[Format]:
        return [fmt for fmt in self.arithmetic.scale_formats if fmt]

    @property
    def scale_fraction_bits(self) -> int:
        return max(fmt.fraction_bits for fmt in self.scale_formats)

    @property
    def stored_per_nibble(self) -> int:
        return self.arithmetic.stored_per_nibble

    @property
    def nibbles(self) -> int:
        return self.products // self.stored_per_nibble if self.sparse else 0

    @property
    def scale_exponents(self) -> range:
        return _exponents(self.scale_formats) if self.scale_formats else range(1)

    @property
    def element_exponents(self) -> range:
        """Outside FP4 a scale is a power of two, and goes straight into its elements' exponents."""
        return exponent_sums(_exponents(list(self.arithmetic.formats)), self.scale_exponents)

    @cached_property
    def element(self) -> StructLayout:
        """FP4 stays encoded: each bit of a product is then a function of six, which is one LUT."""
        if self.grouped:
            return struct(fraction=1, field=2, negative=1)
        return struct(
            significand=1 + self.element_fraction_bits,
            exponent=Shape.cast(self.element_exponents),
            negative=1,
            special=1,
        )

    def operand(self, side: str) -> StructLayout:
        """The layout of a decoded row of A or B. `nan` covers its scales and its metadata."""
        scale = (
            struct(significand=1 + self.scale_fraction_bits, exponent=Shape.cast(self.scale_exponents))
            if self.grouped
            else 0
        )
        return struct(
            elements=array(self.element, self.elements(side)),
            scales=array(scale, self.products // FP4_GROUP),
            metadata=array(4, self.nibbles if side == "a" else 0),
            nan=1,
        )

    def elements(self, side: str) -> int:
        return self.products * (2 if self.sparse and side == "b" else 1)


def _exponents(formats: list[Format]) -> range:
    return range(min(f.min_exponent for f in formats), max(f.max_exponent for f in formats) + 1)


def exponent_sums(x: range, y: range) -> range:
    return range(x[0] + y[0], x[-1] + y[-1] + 1)


def _assign(m: Module, view: View, fields: Fields) -> None:
    m.d.comb += [view[name].eq(vars(fields)[name]) for name in view.shape().members]


class ElementDecoder(Part):
    """One element of any format of a family, with a power-of-two scale folded in. Combinational."""

    def __init__(self, shape: BlockShape) -> None:
        self.arithmetic = shape.arithmetic
        members = {
            "code": In(shape.arithmetic.element_bits),
            "format": In(range(len(shape.arithmetic.formats))),
            "scale_exponent": In(shape.scale_exponents),
            "element": Out(shape.element),
        }
        super().__init__(members, key=shape.arithmetic)

    def build(self, m: Module) -> None:
        x = unpack_any(self.code, self.arithmetic.formats, self.format)
        _assign(m, self.element, Fields(x.negative, x.significand, x.exponent + self.scale_exponent, x.special))


class OperandDecoder(Part):
    """The stretch of one row of A or B that the block starting at stored element `start` uses. Combinational.

    `scales` holds those of the whole instruction, since where a block's begin depends on their format.
    """

    def __init__(self, shape: BlockShape, side: str, *, start: int, scales: int) -> None:
        self.shape, self.side, self.start = shape, side, start
        arithmetic = shape.arithmetic
        members = {
            "codes": In(array(arithmetic.element_bits, shape.elements(side))),
            "scales": In(array(8, scales)),
            "nibbles": In(array(4, shape.nibbles if side == "a" else 0)),
            "format": In(range(len(arithmetic.formats))),
            "scale_format": In(range(len(arithmetic.scale_formats))),
            "operand": Out(shape.operand(side)),
            "bad_metadata": Out(1),
        }
        super().__init__(members, key=(shape, side if shape.sparse else "", start if scales else 0, scales))

    def build(self, m: Module) -> None:
        shape = self.shape
        stride = FP4_GROUP if shape.grouped else 32
        scales = [self._scale(self.start + offset) for offset in range(0, shape.products, stride)]
        for index, code in enumerate([] if shape.grouped else self.codes):
            m.submodules[f"element_{index}"] = decoder = ElementDecoder(shape)
            m.d.comb += [
                decoder.code.eq(code),
                decoder.format.eq(self.format),
                decoder.scale_exponent.eq(scales[index * shape.products // len(self.codes) // stride].exponent),
                self.operand.elements[index].eq(decoder.element),
            ]
        if shape.grouped:
            m.d.comb += self.operand.elements.eq(self.codes.as_value())
            for view, scale in zip(self.operand.scales, scales, strict=True):
                _assign(m, view, scale)
        if len(self.nibbles):
            m.d.comb += self.operand.metadata.eq(self.nibbles)
            m.d.comb += self.bad_metadata.eq(~Cat(map(self._is_valid, self.nibbles)).all())
        m.d.comb += self.operand.nan.eq(Cat(scale.special for scale in scales).any() | self.bad_metadata)

    def _scale(self, stored: int) -> Fields:
        unscaled = Fields(Const(0), Const(1), Const(0), Const(0))
        options = [
            unpack(self.scales[stored // fmt.elements_per_scale], fmt, self.shape.scale_fraction_bits)
            if fmt
            else unscaled
            for fmt in self.shape.arithmetic.scale_formats
        ]
        return choose_fields(self.scale_format, options)

    def _is_valid(self, nibble: Value) -> Value:
        return nibble.matches(0x4, 0xE) if self.shape.stored_per_nibble == 1 else nibble[:2] < nibble[2:]
