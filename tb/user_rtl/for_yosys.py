"""Reading a user's SystemVerilog into Yosys, whose slang front end takes more of the language than its own does."""

import re
from dataclasses import replace
from pathlib import Path

from ...common.errors import InputError, ToolError
from ..sim.cache import cached_build
from ..sim.tools import find_tool
from ..sim.verilog import DATA_SUFFIX, HEADER_SUFFIXES, VERILATOR_SUFFIX, Verilog
from .sources import ADAPTER_FILE
from .wrapper import WRAPPER_TOP

_SLANG = (
    "read_slang --single-unit --allow-use-before-declare --relax-enum-conversions --timescale 1ns/1ps "
    "--ignore-timing --ignore-assertions --unroll-limit 100000"
)
_LATCHES_AND_FALLING_EDGES = "t:$*dlatch* t:$*dff* r:CLK_POLARITY<1 %i %u"
# The front end refuses these checks, which are no hardware, but takes a warning in the same places.
_STOPS = re.compile(r"\$(?:error|fatal|finish|stop)\b")


def netlist_of(design: Verilog, *, synchronous: bool) -> Path:
    """An RTLIL file, in which the user's modules are flattened into the wrapper. Any adapter stays around that.

    If `synchronous`, each asynchronous reset becomes logic, which acts the same under a bench. Everything
    must then be clocked on a rising edge.
    """
    not_compiled = (*HEADER_SUFFIXES, DATA_SUFFIX, VERILATOR_SUFFIX, ADAPTER_FILE)
    steps = [f"{_SLANG} --top {WRAPPER_TOP} {' '.join(n for n in design.files if not n.endswith(not_compiled))}"]
    steps += [f"read_verilog -sv {ADAPTER_FILE}"] * (ADAPTER_FILE in design.files)
    steps += [
        f"hierarchy -check -top {design.top}",
        "proc -norom",
        "delete t:$print t:$check",
        "bmuxmap; demuxmap; bwmuxmap",
    ]
    # A $shiftx is written as a part-select, which Verilator reads as all zeros once its index is negative.
    steps += ["chtype -map $shiftx $shift", "opt_clean"]
    steps += [f"select -assert-none {_LATCHES_AND_FALLING_EDGES}", "async2sync"] * synchronous
    script, yosys = "; ".join([*steps, "write_rtlil design.il"]), find_tool("yosys")
    files = {name: _STOPS.sub("$warning", text) for name, text in design.files.items()}

    def build(folder: Path) -> None:
        replace(design, files=files).write(folder)
        try:
            yosys.run([yosys.path, "-p", script], cwd=folder, what=f"reading {design.name} into Yosys")
        except ToolError as error:
            if "selection is not empty" in str(error):
                raise InputError(
                    f"{design.name} has a latch or a falling clock edge, which only plain `synth` can take"
                ) from error
            raise ToolError(design.with_own_names(str(error))) from error
        for name in design.files:
            (folder / name).unlink()

    return cached_build("elaborated", (files, script, yosys.version), build) / "design.il"


def as_plain_verilog(design: Verilog, *, synchronous: bool) -> Verilog:
    """One module in Verilog-2005, with the block's ports."""
    netlist, top, yosys = netlist_of(design, synchronous=synchronous), f"{design.name}_axis", find_tool("yosys")
    script = f"flatten -noscopeinfo; opt; memory_collect; rename -top {top}; hierarchy -top {top}; "
    script += "write_verilog -noattr design.v"

    def build(folder: Path) -> None:
        yosys.run([yosys.path, "-q", "-f", "rtlil", "-p", script, netlist], cwd=folder, what="Yosys")

    text = (cached_build("flattened", (netlist.parent.name, script), build) / "design.v").read_text()
    return replace(design, top=top, files={f"{top}.v": text}, origins={}, flags={})
