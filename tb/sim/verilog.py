"""A design as the simulators take it: Verilog text, a top module and its streams."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from ...rtl.toolkit import export
from ...rtl.toolkit.part import Part
from ...rtl.toolkit.ports import StreamPort, stream_ports
from .cache import cached_build, source_digest
from .tools import find_tool

TIMESCALE = "`timescale 1ns / 1ps\n"


@dataclass(frozen=True)
class Verilog:
    """It holds the text itself, so a worker needs no file of ours and a build is keyed by what it compiles."""

    top: str
    files: dict[str, str]
    streams: dict[str, StreamPort]

    @property
    def port_names(self) -> list[str]:
        names = ["clk", "rst"]
        for port in self.streams.values():
            names += [port.valid, port.ready, *(signal.name for signal in port.signals)]
        return names

    def write(self, folder: Path) -> list[str]:
        for name, text in self.files.items():
            (folder / name).write_text(text)
        return list(self.files)


def to_verilog(block: Part, name: str) -> Verilog:
    top, yosys = f"bit2rack_{name}", find_tool("yosys")

    def build(folder: Path) -> None:
        (folder / "design.il").write_text(export.to_rtlil(block, top))
        yosys.run([yosys.path, "-q", "-p", export.YOSYS_SCRIPT.format(top=top)], cwd=folder, what="Yosys")
        (folder / "design.il").unlink()

    inputs = (type(block).__qualname__, block.key, source_digest("common", "rtl"), version("amaranth"), yosys.version)
    text = (cached_build(f"verilog-{name}", inputs, build) / "design.v").read_text()
    return Verilog(top, {f"{top}.v": TIMESCALE + text}, stream_ports(block))
