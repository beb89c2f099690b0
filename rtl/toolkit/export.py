"""From a block to RTLIL with AXI4-Stream ports, and the Yosys script that makes Verilog of it."""

import re
from collections.abc import Hashable
from typing import Any

from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, ClockSignal, Instance, ResetSignal, Signal, Value
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from .part import Library, Part
from .ports import StreamPort, stream_ports

YOSYS_SCRIPT = "; ".join(
    [
        "read_rtlil design.il",
        "hierarchy -check -top {top}",
        # Without -nomux: processes left as `always @*` can stay X under Icarus.
        "proc -norom",
        # Amaranth names a library component inside a part `part.component`; those join their part.
        "setattr -mod -set keep_hierarchy 1 * *.* %d",
        "flatten -noscopeinfo",
        # Initial values would hide a missing reset.
        "setattr -unset init",
        "delete t:$meminit*",
        "opt_expr -keepdc",
        "opt_dff -keepdc",
        "opt_clean",
        "wreduce -keepdc",
        "opt_clean -purge",
        "memory_collect",
        "write_verilog -noattr design.v",
    ]
)


Ports = list[tuple[str, Any, PortDirection]]


def to_rtlil(block: Part, top: str) -> str:
    """Every module's name starts with `top`, so that several blocks can share a design."""
    library = _ModuleLibrary(top)
    m = block.elaborate(None)
    streams = stream_ports(block)
    library.write(top, m, [wire for port in streams.values() for wire in _attach(m, block, port)])
    return "\n".join(library.modules)


def _attach(m: Any, block: Part, port: StreamPort) -> Ports:
    """The AXI4-Stream wires of one stream, joined to the block's own."""
    interface = getattr(block, port.name)
    payload = Value.cast(interface.payload)
    joints = [
        (port.valid, 1, interface.valid, port.is_input),
        (port.ready, 1, interface.ready, not port.is_input),
    ]
    joints += [(s.name, s.port_bits, payload[s.offset : s.offset + s.bits], port.is_input) for s in port.signals]
    ports: Ports = []
    for name, bits, inner, is_input in joints:
        wire = Signal(bits, name=name)
        m.d.comb += inner.eq(wire) if is_input else wire.eq(inner)
        ports.append((name, wire, PortDirection.Input if is_input else PortDirection.Output))
    return ports


class _ModuleLibrary(Library):
    def __init__(self, prefix: str) -> None:
        self.modules: list[str] = []
        self._prefix = prefix
        self._names: dict[tuple[type, Hashable], str] = {}

    def instantiate(self, part: Part) -> Any:
        ports: Ports = []
        for path, member, value in part.signature.flatten(part):
            if len(wire := Value.cast(value)):
                direction = PortDirection.Input if member.flow == wiring.In else PortDirection.Output
                ports.append(("_".join(map(str, path)), wire, direction))
        identity = (type(part), part.key)
        if identity not in self._names:
            stem = self._prefix + re.sub("([A-Z])", r"_\1", type(part).__name__).lower()
            twins = sum(kind is type(part) for kind, _ in self._names)
            self._names[identity] = f"{stem}_{twins + 1}" if twins else stem
            self.write(self._names[identity], part.elaborate(None), ports)
        connections = [(direction.value[0], name, wire) for name, wire, direction in ports]
        return Instance(self._names[identity], *connections, i_clk=ClockSignal(), i_rst=ResetSignal())

    def write(self, name: str, m: Any, ports: Ports) -> None:
        m.domains.sync = domain = ClockDomain()
        clocking = [("clk", domain.clk, PortDirection.Input), ("rst", domain.rst, PortDirection.Input)]
        self.modules.append(rtlil.convert(m, name=name, platform=self, ports=clocking + ports, emit_src=False))
