"""Joining a user's ports to a block's: every check by name, direction and width, and the Verilog that results."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from math import prod

from ...common.errors import InputError, look_up, unknown_name
from ...rtl.toolkit.ports import StreamPort
from .module_ports import Port
from .port_map import PortMap

WRAPPER_TOP = "bit2rack_port_map"
_OPEN = "open"
_OPTIONAL = ("clk", "rst")  # a combinational design needs neither
_TARGET = re.compile(r"\s*([!~]?)\s*([\w.]+)\s*(?:\[\s*(\d{1,9})\s*\])?\s*")


@dataclass(frozen=True)
class _Slice:
    """Bits of one of the block's ports."""

    port: str
    direction: str
    offset: int
    bits: int
    elements: int = 1
    inverted: bool = False

    @property
    def mask(self) -> int:
        return ((1 << self.bits) - 1) << self.offset

    @property
    def verilog(self) -> str:
        return f"{self.port}[{self.offset} +: {self.bits}]"

    def with_polarity(self, expression: str) -> str:
        return f"~{expression}" if self.inverted else expression


def wrapper_for(top: str, ports: Mapping[str, Port], port_map: PortMap, streams: Iterable[StreamPort]) -> str | None:
    """The module that gives `top` the block's ports, or None if it has just those already."""
    ours, fields = _block_ports(streams)
    for name in port_map.ports:
        if name not in ports:
            raise InputError(f"the port map does not fit {top}: {unknown_name('port', name, ports)}")

    joined: dict[str, _Slice] = {}
    tied: dict[str, str] = {}
    for name, port in ports.items():
        target = port_map.ports.get(name, name if name in ours else None)
        if isinstance(target, int):
            tied[name] = _constant(f"port {name} of {top}", port, target)
        elif target not in (None, _OPEN):
            joined[name] = _resolve(f"port {name} of {top}", port, target, ours | fields)
        elif target == _OPEN and port.direction == "input":
            raise InputError(f"port {name} of {top} is an input, and cannot be left open; tie it to a number")

    unjoined = [name for name in ports if name not in joined and name not in port_map.ports]
    _require_all_joined(top, ours, fields, joined, unjoined)
    for name in unjoined:
        if ports[name].direction == "input":
            raise InputError(f"nothing drives input {name} of {top}; join it or tie it off with --port-map")
    if not port_map.parameters and joined == ours and not tied:
        return None
    return _verilog(top, port_map.parameter_literals, ours, joined, tied)


def _block_ports(streams: Iterable[StreamPort]) -> tuple[dict[str, _Slice], dict[str, _Slice]]:
    """The ports by name, and their fields as STREAM.FIELD."""
    ports, fields = {name: _Slice(name, "input", 0, 1) for name in _OPTIONAL}, {}
    for stream in streams:
        forward, back = ("input", "output") if stream.is_input else ("output", "input")
        ports[stream.valid] = _Slice(stream.valid, forward, 0, 1)
        ports[stream.ready] = _Slice(stream.ready, back, 0, 1)
        for signal in stream.signals:
            ports[signal.name] = _Slice(signal.name, forward, 0, signal.port_bits)
            for field in signal.fields:
                bits, elements = field.element_bits * prod(field.shape), prod(field.shape[:1])
                fields[f"{stream.prefix}.{field.name}"] = _Slice(signal.name, forward, field.offset, bits, elements)
    return ports, {name: field for name, field in fields.items() if field.bits}


def _constant(what: str, port: Port, value: int) -> str:
    if port.direction != "input":
        raise InputError(f"{what} is an {port.direction}, and only an input can be tied to a number")
    if not 0 <= value < 1 << port.bits:
        raise InputError(f"{what} has {port.bits} bits, which cannot hold {value}")
    return f"{port.bits}'h{value:x}"


def _resolve(what: str, port: Port, target: str, known: Mapping[str, _Slice]) -> _Slice:
    if not (parts := _TARGET.fullmatch(target)):
        raise InputError(f"{what}: {target!r:.60} is not of the form SIGNAL, !SIGNAL, STREAM.FIELD or STREAM.FIELD[N]")
    try:
        found = replace(look_up("signal", parts[2], known), inverted=bool(parts[1]))
    except InputError as error:
        raise InputError(f"{what} is joined to an {error}") from None
    if parts[3] is not None:
        index, bits = int(parts[3]), found.bits // found.elements
        if index >= found.elements:
            raise InputError(f"{what} is joined to {target}, but the last element is {found.elements - 1}")
        found = replace(found, offset=found.offset + index * bits, bits=bits)
    if port.direction != found.direction:
        raise InputError(f"{what} is an {port.direction}, but the block's {target} is an {found.direction}")
    if port.bits != found.bits:
        raise InputError(f"{what} has {port.bits} bits, but with these parameters {target} has {found.bits}")
    return found


def _require_all_joined(
    top: str,
    ours: Mapping[str, _Slice],
    fields: Mapping[str, _Slice],
    joined: Mapping[str, _Slice],
    unjoined: list[str],
) -> None:
    covered = dict.fromkeys(ours, 0)
    for name, part in joined.items():
        if part.direction == "output" and covered[part.port] & part.mask:
            first = next(other for other, its in joined.items() if its.port == part.port and its.mask & part.mask)
            raise InputError(f"ports {first} and {name} of {top} both drive the same bits of {part.port}")
        covered[part.port] |= part.mask
    missing = [name for name in ours if not covered[name] and name not in _OPTIONAL]
    missing += [name for name, field in fields.items() if field.mask & ~covered[field.port]]
    if missing:
        close = get_close_matches(missing[0], unjoined, n=1)
        hint = f"is {close[0]} meant? Rename it, or join it" if close else "add one, or join one of another name"
        raise InputError(f"{top} has no port for {missing[0]}; {hint} with --port-map")


def _verilog(
    top: str,
    parameters: Mapping[str, str],
    ours: Mapping[str, _Slice],
    joined: Mapping[str, _Slice],
    tied: Mapping[str, str],
) -> str:
    body, connections = [], dict(tied)
    drivers: dict[str, list[str]] = {name: [] for name, port in ours.items() if port.direction == "output"}
    for name, part in joined.items():
        if part.direction == "input":
            connections[name] = part.with_polarity(part.verilog)
        else:
            connections[name] = f"from_{name}"
            body.append(f"wire [{part.bits - 1}:0] from_{name};")
    for port, parts in drivers.items():
        mine = sorted((part.offset, name) for name, part in joined.items() if part.port == port)
        parts += [joined[name].with_polarity(f"from_{name}") for _, name in mine]
        if padding := ours[port].bits - sum(joined[name].bits for _, name in mine):
            parts.append(f"{padding}'h0")
        body.append(f"assign {port} = {{{', '.join(reversed(parts))}}};")

    def by_name(values: Mapping[str, str]) -> str:
        return "(" + ",".join(f"\n    .{name}({value})" for name, value in values.items()) + "\n  )"

    body.append(f"{top} {f'#{by_name(parameters)} ' if parameters else ''}user {by_name(connections)};")
    header = ",\n".join(f"  {port.direction} wire [{port.bits - 1}:0] {name}" for name, port in ours.items())
    return f"module {WRAPPER_TOP} (\n{header}\n);\n" + "".join(f"  {line}\n" for line in body) + "endmodule\n"
