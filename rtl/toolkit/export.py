"""From a block to RTLIL with AXI4-Stream ports, and the Yosys script that makes Verilog of it."""

import gc
import hashlib
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.hdl import ClockDomain, ClockSignal, Instance, ResetSignal, Signal, UnusedElaboratable, Value
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from ...common.identity import defined_in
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
        # Or they are written as functions with overlapping cases.
        "pmuxtree",
        "opt_expr -keepdc",
        "opt_dff -keepdc",
        "opt_clean",
        "wreduce -keepdc",
        "opt_clean -purge",
        # One driver for each unnamed net, and no bits without one.
        "splitnets -driver w:$*",
        "opt_clean -purge",
        "memory_collect",
        "write_verilog -noattr design.v",
    ]
)


Ports = list[tuple[str, Any, PortDirection]]


class Modules(TypedDict):
    """A part and all that lies inside it, by fingerprint. They get their names once the whole design is known."""

    kinds: dict[str, str]
    rtlil: dict[str, str]


Memo = Callable[[str, Callable[[], Modules]], Modules]
"""Given what identifies a part and the way to elaborate it, the result, perhaps kept from an earlier design."""


def fingerprint(part: Part) -> str:
    identity = (type(part).__module__, type(part).__qualname__, part.key)
    return "part_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:20]


def is_built_in(part: Part) -> bool:
    """Only such a part may be cached. Any other could import or read anything, so it is elaborated every time."""
    return defined_in(type(part), "rtl")


def to_rtlil(block: Part, top: str, memo: Memo) -> str:
    """Every module's name starts with `top`, so that several blocks can share a design."""
    library = _ModuleLibrary(memo)
    with _no_garbage_collection(), _quiet_after_an_error():
        m = block.elaborate(None)
        ports = [wire for port in stream_ports(block).values() for wire in _attach(m, block, port)]
        library.write(top, block, m, ports)
    names, seen = {}, Counter[str]()
    for mark, kind in library.modules["kinds"].items():
        seen[kind] += 1
        stem = top + module_suffix(kind)
        names[mark] = f"{stem}_{seen[kind]}" if seen[kind] > 1 else stem
    return re.sub("part_[0-9a-f]{20}", lambda mark: names[mark[0]], "\n".join(library.modules["rtlil"].values()))


# CPython 3.11 keeps frames in 16 KB chunks, and maps and frees a chunk for each call that crosses an edge. At an
# unlucky depth that made Amaranth's loops over bits 30 times slower. This frame is so large that it gets a chunk of
# 512 KB, in which all the frames below it fit.
to_rtlil.__code__ = to_rtlil.__code__.replace(co_stacksize=1 << 15)


def module_suffix(class_name: str) -> str:
    """What follows the top's name in the name of a part's module, such as `_exp_lane`."""
    return re.sub("([A-Z])", r"_\1", class_name).lower()


def module_comments(design_rtlil: str) -> dict[str, str]:
    """What each module is, from its part's docstring."""
    return dict(re.findall(r"^# about (\w+): (.*)", design_rtlil, re.MULTILINE))


def _about(part: Part) -> str:
    summary = (type(part).__doc__ or "").split("\n\n")[0]
    return " ".join([f"{type(part).__name__}.", *summary.split()])


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A netlist is millions of small live objects, and scanning them again and again takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _quiet_after_an_error() -> Iterator[None]:
    """Amaranth would follow the error with a warning for each module that it left unfinished."""
    try:
        yield
    except Exception:
        warnings.simplefilter("ignore", UnusedElaboratable)
        raise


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
    def __init__(self, memo: Memo) -> None:
        self.modules = Modules(kinds={}, rtlil={})
        self._memo = memo

    def instantiate(self, part: Part) -> Any:
        ports: Ports = []
        for path, member, value in part.signature.flatten(part):
            if len(wire := Value.cast(value)):
                direction = PortDirection.Input if member.flow == wiring.In else PortDirection.Output
                ports.append(("_".join(map(str, path)), wire, direction))
        mark = fingerprint(part)

        def elaborate() -> Modules:
            inner = _ModuleLibrary(self._memo)
            inner.modules["kinds"][mark] = type(part).__name__
            inner.write(mark, part, part.elaborate(None), ports)
            return inner.modules

        if mark not in self.modules["kinds"]:
            # Equal parts may name their fields differently, and the text must not depend on what was kept before.
            identity = f"{mark} {part.signature!r}"
            modules = self._memo(identity, elaborate) if is_built_in(part) else elaborate()
            self.modules["kinds"] |= modules["kinds"]
            for name, text in modules["rtlil"].items():
                self.modules["rtlil"].setdefault(name, text)
        connections = [(direction.value[0], name, wire) for name, wire, direction in ports]
        return Instance(mark, *connections, i_clk=ClockSignal(), i_rst=ResetSignal())

    def write(self, name: str, part: Part, m: Any, ports: Ports) -> None:
        m.domains.sync = domain = ClockDomain()
        clk, rst = domain.clk, domain.rst  # pyright: ignore[reportAttributeAccessIssue]
        clocking = [("clk", clk, PortDirection.Input), ("rst", rst, PortDirection.Input)]
        text = rtlil.convert(m, name=name, platform=self, ports=clocking + ports, emit_src=False)
        self.modules["rtlil"][name] = f"# about {name}: {_about(part)}\n{text}"
