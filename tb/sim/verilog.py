"""A design as the simulators take it: Verilog text, a top module and its streams."""

import gzip
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from ...rtl.toolkit import export
from ...rtl.toolkit.part import Part
from ...rtl.toolkit.ports import StreamPort, stream_ports
from .cache import cached_build, source_digest
from .readable.writer import readable
from .tools import find_tool

HEADER_SUFFIXES = (".vh", ".svh")
DATA_SUFFIX = ".mem"
"""A file that `$readmemh` reads while the design runs."""
VERILATOR_SUFFIX = ".vlt"
TIMESCALE = "`timescale 1ns / 1ps\n"


@dataclass(frozen=True)
class Verilog:
    """It holds the text itself, so a worker needs no file of ours and a build is keyed by what it compiles."""

    top: str
    files: dict[str, str]
    streams: dict[str, StreamPort]
    origins: dict[str, str] = field(default_factory=dict, kw_only=True)
    """The user's own path for each of `files` that is a copy."""
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    """The user's own flags for each simulator's compiler."""
    reset_cycles: int = field(default=1, kw_only=True)
    inner_top: str | None = field(default=None, kw_only=True)
    """The user's top module, if `top` is a wrapper of ours around it."""
    optimise: ClassVar[str] = "-O0"
    """The C++ compiler's flag under cocotb, where Python takes most of the time."""

    @property
    def name(self) -> str:
        return self.inner_top or self.top

    @property
    def port_names(self) -> list[str]:
        names = ["clk", "rst"]
        for port in self.streams.values():
            names += [port.valid, port.ready, *(signal.name for signal in port.signals)]
        return names

    def with_own_names(self, message: str) -> str:
        """A tool's message, speaking of the user's files and not of the copies."""
        place = r"(?<![\w.-])(?:\./)?([\w.-]+)(?:(?=:\d)|(?<=\.mem)\b)"
        return re.sub(place, lambda found: self.origins.get(found[1], found[0]), message)

    def around_main(self, main: str) -> str:
        """The C++ that runs it under Verilator, given cocotb's own."""
        return main

    def write(self, folder: Path) -> list[str]:
        """Return the names to compile: a header is only included."""
        for name, text in self.files.items():
            (folder / name).write_text(text, "utf-8")
        return [name for name in self.files if not name.endswith((*HEADER_SUFFIXES, DATA_SUFFIX, VERILATOR_SUFFIX))]

    def write_data(self, folder: Path) -> None:
        """Into the folder where it is to be simulated."""
        for name in self.named_with(DATA_SUFFIX):
            (folder / name).write_text(self.files[name], "utf-8")

    def named_with(self, suffix: str) -> list[str]:
        return [name for name in self.files if name.endswith(suffix)]


def to_verilog(block: Part, name: str, *, from_user: bool = False) -> Verilog:
    """A built-in block is cached by our source. Any other is elaborated first, and cached by the RTLIL that results.

    In a design `from_user`, even our own parts are elaborated, since the user's code may have changed them.
    """
    top, yosys = f"bit2rack_{name}", find_tool("yosys")

    @cache
    def rtlil() -> str:
        return export.to_rtlil(block, top, _uncached_part if from_user else _cached_part)

    def build(folder: Path) -> None:
        (folder / "design.il").write_text(rtlil())
        (folder / "comments.json").write_text(json.dumps(export.module_comments(rtlil())))
        yosys.run([yosys.path, "-q", "-p", export.YOSYS_SCRIPT.format(top=top)], cwd=folder, what="Yosys")
        (folder / "design.il").unlink()

    logic = export.fingerprint(block) if export.is_built_in(block) and not from_user else rtlil()
    inputs = (logic, *_generator(), yosys.version)

    def rewrite(folder: Path) -> None:
        netlist = cached_build(f"netlist-{name}", inputs, build)
        comments = json.loads((netlist / "comments.json").read_text())
        (folder / "design.v").write_text(readable((netlist / "design.v").read_text(), top, comments))

    folder = cached_build(f"verilog-{name}", (*inputs, source_digest("tb/sim/readable")), rewrite)
    text = (folder / "design.v").read_text()
    return Verilog(top, {f"{top}.v": TIMESCALE + text}, stream_ports(block))


def _generator() -> tuple[str, str]:
    return source_digest("common", "rtl"), version("amaranth")


def _uncached_part(_identity: str, elaborate: Callable[[], export.Modules]) -> export.Modules:
    return elaborate()


def _cached_part(identity: str, elaborate: Callable[[], export.Modules]) -> export.Modules:
    """Elaboration is slow, and most parts recur in other sizes, presets and blocks."""

    def build(folder: Path) -> None:
        (folder / "modules.json.gz").write_bytes(gzip.compress(json.dumps(elaborate()).encode(), compresslevel=1))

    folder = cached_build("part", (identity, *_generator()), build)
    return json.loads(gzip.decompress((folder / "modules.json.gz").read_bytes()))
