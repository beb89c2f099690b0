"""The two sides of a port map: the bits of a block's ports, and the bits of a user's, each found by its name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from ...common.errors import InputError, look_up
from ...rtl.toolkit.ports import StreamPort
from .elaboration import Port, Shape
from .port_map import IDENTIFIER, SELECTOR

ENABLE = "enable"
_TARGET = re.compile(r"\s*([!~]?)\s*([\w.]+)\s*((?:\[\s*\d{1,9}\s*\]\s*)*)")


@dataclass(frozen=True)
class Signal:
    """Bits of one of the block's ports: an array of `shape`, of whose elements the design needs `used_bits`."""

    port: str
    direction: str
    offset: int
    element_bits: int
    used_bits: int
    shape: tuple[int, ...] = ()
    field: str | None = None
    inverted: bool = False

    @property
    def bits(self) -> int:
        return self.element_bits * prod(self.shape)

    @property
    def compact_bits(self) -> int:
        return self.used_bits * prod(self.shape)

    def runs(self, bits: int) -> list[tuple[int, int]]:
        """The offset and the length of each stretch that a port of so many bits meets."""
        if bits == self.bits:
            return [(self.offset, bits)]
        return [(self.offset + n * self.element_bits, self.used_bits) for n in range(prod(self.shape))]

    def mask(self, bits: int) -> int:
        return sum(((1 << length) - 1) << offset for offset, length in self.runs(bits))


@dataclass(frozen=True)
class BlockSignals:
    ports: dict[str, Signal]
    fields: dict[str, Signal]
    """Each is named STREAM.FIELD."""

    @classmethod
    def of(cls, streams: Iterable[StreamPort], used_bits: Mapping[str, int], *, enable: bool = False) -> "BlockSignals":
        def wire(name: str, direction: str, bits: int = 1) -> Signal:
            return Signal(name, direction, 0, bits, bits)

        ports = {name: wire(name, "input") for name in ("clk", "rst", *[ENABLE] * enable)}
        fields = {}
        for stream in streams:
            forward, back = ("input", "output") if stream.is_input else ("output", "input")
            ports |= {stream.valid: wire(stream.valid, forward), stream.ready: wire(stream.ready, back)}
            for signal in stream.signals:
                ports[signal.name] = wire(signal.name, forward, signal.port_bits)
                for each in signal.fields:
                    used = used_bits.get(each.name, each.element_bits)
                    found = Signal(signal.name, forward, each.offset, each.element_bits, used, each.shape, each.name)
                    fields[f"{stream.prefix}.{each.name}"] = found
        return cls(ports, {name: field for name, field in fields.items() if field.bits})

    def find(self, what: str, target: str) -> Signal:
        """`what` is the user's port, for an error."""
        if not (parts := _TARGET.fullmatch(target)):
            raise InputError(
                f"{what}: {target!r:.60} is not of the form SIGNAL, !SIGNAL, STREAM.FIELD or STREAM.FIELD[N]"
            )
        if parts[2] == ENABLE and ENABLE not in self.ports:
            raise InputError(f'{what} is joined to {ENABLE}, which needs handshake = "enable" under [pipeline]')
        try:
            found = replace(look_up("signal", parts[2], self.ports | self.fields), inverted=bool(parts[1]))
        except InputError as error:
            raise InputError(f"{what} is joined to an {error}") from None
        for index in map(int, re.findall(r"\d+", parts[3])):
            elements = prod(found.shape[:1])
            if index >= elements:
                raise InputError(f"{what} is joined to {target}, but the last element is {elements - 1}")
            found = replace(found, offset=found.offset + index * found.bits // elements, shape=found.shape[1:])
        return found


@dataclass(frozen=True)
class Pin:
    """A user's port, or a member, an element or a range of one."""

    name: str
    port: str
    direction: str
    offset: int
    shape: Shape

    @classmethod
    def find(cls, name: str, ports: Mapping[str, Port]) -> "Pin":
        port = IDENTIFIER.findall(name)[0]
        direction, shape = look_up("port", port, ports)
        pin = cls(port, port, direction, 0, shape)
        for member, first, second in SELECTOR.findall(name, len(port)):
            pin = pin.member(member) if member else pin.elements(int(first), int(second) if second else None)
        return pin

    @property
    def bits(self) -> int:
        return self.shape.bits

    @property
    def mask(self) -> int:
        return ((1 << self.bits) - 1) << self.offset

    def member(self, name: str) -> "Pin":
        members = self.shape.members
        if not members:
            raise InputError(f"{self.name} is no packed struct, so it has no member {name}")
        shape = look_up(f"member of {self.name}", name, members)
        below = sum(members[other].bits for other in list(members)[: list(members).index(name)])
        return replace(self, name=f"{self.name}.{name}", offset=self.offset + below, shape=shape)

    def elements(self, first: int, second: int | None = None) -> "Pin":
        indices, element = self.shape.indices, self.shape.element
        ends = [first] if second is None else [first, second]
        if element is None or any(end not in indices for end in ends):
            known = f"its indices are {min(indices)} to {max(indices)}" if indices else "it is no array"
            raise InputError(f"{self.name} has no [{':'.join(map(str, ends))}]; {known}")
        places = [indices.index(end) for end in ends]
        shape = element if second is None else Shape(element.bits * (max(places) - min(places) + 1))
        name = f"{self.name}[{':'.join(map(str, ends))}]"
        return replace(self, name=name, offset=self.offset + min(places) * element.bits, shape=shape)

    def parts(self) -> Sequence["Pin"]:
        if self.shape.members:
            return [self.member(name) for name in self.shape.members]
        return [self.elements(index) for index in self.shape.indices]
