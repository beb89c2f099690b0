"""The ports of a user's top module, as the simulator that is to run it elaborates them."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError, ToolError
from ..sim.builds import VERILATOR_LENIENCE
from ..sim.cache import cached_json, source_digest
from ..sim.tools import Tool, find_tool
from ..sim.verilog import Verilog
from .sources import Sources


class Port(NamedTuple):
    direction: str
    """`input`, `output` or `inout`."""
    bits: int


def module_ports(simulator: str, sources: Sources, top: str, parameters: Mapping[str, str]) -> dict[str, Port]:
    """`parameters` are Verilog literals. A design that does not compile is bad input."""
    tool, design = find_tool(simulator), Verilog(top, sources.files, {}, origins=sources.origins)
    elaborate = _with_icarus if simulator == "icarus" else _with_verilator

    def read_ports() -> dict[str, Port]:
        with tempfile.TemporaryDirectory(prefix="bit2rack-") as work:
            return elaborate(tool, design, parameters, Path(work))

    try:
        found = cached_json("ports", (top, sources.files, parameters, tool, source_digest("tb/user_rtl")), read_ports)
    except ToolError as error:
        raise ToolError(design.with_own_names(str(error))) from error
    return {name: Port(*port) for name, port in found.items()}


def _with_icarus(tool: Tool, design: Verilog, parameters: Mapping[str, str], work: Path) -> dict[str, Port]:
    overrides = [f"-P{design.top}.{name}={value}" for name, value in parameters.items()]
    command = [tool.path, "-g2012", "-o", "ports.vvp", "-s", design.top, *overrides, *design.write(work)]
    log = tool.run(command, cwd=work, what=f"compiling {design.top} with Icarus")
    if unknown := re.search(r"parameter `?(\w+)`? not found", log):  # only a warning before Icarus 13
        raise InputError(f"{design.top} has no parameter {unknown[1]}")
    program = (work / "ports.vvp").read_text(errors="replace")
    # A root's scope is the only one of that name with no parent.
    root = rf'\.scope module, "{design.top}" "{design.top}" \d+ \d+;\n((?:\s+\..*\n)*)'
    header = "".join(re.findall(root, program))
    found = re.findall(r'\.port_info \d+ /(\w+) (\d+) "(.*)"', header)
    return {name: Port(direction.lower(), int(bits)) for direction, bits, name in found}


def _with_verilator(tool: Tool, design: Verilog, parameters: Mapping[str, str], work: Path) -> dict[str, Port]:
    flags = ["--cc", "--prefix", "Vtop", "--Mdir", "obj", "--top-module", design.top, "--timescale", "1ns/1ps"]
    flags += VERILATOR_LENIENCE
    flags += [f"-G{name}={value}" for name, value in parameters.items()]
    tool.run([tool.path, *flags, *design.write(work)], cwd=work, what=f"compiling {design.top} with Verilator")
    header = (work / "obj" / "Vtop.h").read_text()
    if array := re.search(r"\(&(\w+)\)\[|VlUnpacked<.*> &(\w+);", header):
        raise InputError(f"port {array[1] or array[2]} of {design.top} is an unpacked array; only packed ones can join")
    found = re.findall(r"VL_(INOUT|IN|OUT)(?:\d*|W)\(&(\w+),(-?\d+),(-?\d+)", header)
    directions = {"IN": "input", "OUT": "output", "INOUT": "inout"}
    return {_verilog_name(name): Port(directions[way], abs(int(high) - int(low)) + 1) for way, name, high, low in found}


def _verilog_name(c_name: str) -> str:
    """Verilator prefixes C++ keywords, and writes `$` and a second underscore in hexadecimal."""
    return re.sub(r"__0([0-9A-Fa-f]{2})", lambda code: chr(int(code[1], 16)), c_name.removeprefix("__SYM__"))
