"""How a block's streams appear in Verilog: AXI4-Stream or AXI4 signal names, and the bit layout behind them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from amaranth.hdl import Shape, ShapeLike
from amaranth.lib import data, wiring

_SIDEBANDS = {"id": "tid", "last": "tlast"}


@dataclass(frozen=True)
class Field:
    """An array of `shape` (a scalar if that is empty), row-major with element 0 at `offset`."""

    name: str
    offset: int
    element_bits: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class PayloadSignal:
    """The Verilog port that carries `bits` of the payload, from `offset` on. Its fields count from its bit 0."""

    name: str
    offset: int
    bits: int
    port_bits: int
    fields: tuple[Field, ...]

    @property
    def bytes(self) -> int:
        return -(-self.bits // 8)


@dataclass(frozen=True)
class StreamPort:
    name: str
    is_input: bool
    fields: tuple[Field, ...]
    bits: int

    @property
    def is_axi_channel(self) -> bool:
        """A stream named like `m_axi_ar` is a channel of an AXI4 master, where each field is a port of its own."""
        return re.fullmatch(r"m_axi\d*_(ar|r|aw|w|b)", self.name) is not None

    @property
    def prefix(self) -> str:
        if self.is_axi_channel:
            return self.name
        side = "s_axis" if self.is_input else "m_axis"
        return side if self.name in ("i", "o") else f"{side}_{self.name}"

    @property
    def valid(self) -> str:
        return f"{self.prefix}valid" if self.is_axi_channel else f"{self.prefix}_tvalid"

    @property
    def ready(self) -> str:
        return f"{self.prefix}ready" if self.is_axi_channel else f"{self.prefix}_tready"

    @cached_property
    def signals(self) -> list[PayloadSignal]:
        """`id` and `last`, which end a payload, have ports of their own. The rest is `tdata`, in whole bytes."""
        if self.is_axi_channel:
            return [_own_signal(f"{self.prefix}{f.name}", f) for f in self.fields]
        sidebands = [_own_signal(f"{self.prefix}_{_SIDEBANDS[f.name]}", f) for f in self.fields if f.name in _SIDEBANDS]
        data_bits = self.bits - sum(signal.bits for signal in sidebands)
        in_data = tuple(f for f in self.fields if f.name not in _SIDEBANDS)
        return [
            PayloadSignal(f"{self.prefix}_tdata", 0, data_bits, -(-data_bits // 8) * 8, in_data),
            *sidebands,
        ]

    @property
    def record_bytes(self) -> int:
        """A beat as the drivers store it: each signal in turn, little-endian, in whole bytes."""
        return sum(signal.bytes for signal in self.signals)


def _own_signal(name: str, field: Field) -> PayloadSignal:
    bits = field.element_bits * prod(field.shape)
    return PayloadSignal(name, field.offset, bits, bits, (replace(field, offset=0),))


def stream_ports(block: wiring.Component) -> dict[str, StreamPort]:
    ports = {}
    for name, member in block.signature.members.items():
        layout = getattr(block, name).payload.shape()
        fields = tuple(_describe(key, field.offset, field.shape) for key, field in layout)
        ports[name] = StreamPort(name, member.flow == wiring.In, fields, layout.size)
    return ports


def _describe(name: str, offset: int, element: ShapeLike) -> Field:
    shape = []
    while isinstance(element, data.ArrayLayout):
        shape.append(element.length)
        element = element.elem_shape
    return Field(name, offset, Shape.cast(element).width, tuple(shape))
