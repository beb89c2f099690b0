"""A random sample of Yosys's mutations, and the one design that holds them all behind a select input."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, ClassVar

from ...common.errors import InputError
from ..sim.cache import cached_build
from ..sim.tools import find_tool
from ..sim.verilog import TIMESCALE, Verilog
from ..user_rtl.for_yosys import netlist_of
from ..user_rtl.sources import WRAPPER_FILE
from ..user_rtl.wrapper import WRAPPER_TOP

SELECT = "mutant"
"""The input that picks a mutation by its number. Zero picks none."""
SELECT_BITS = 16
_SPARE_CANDIDATES = 20

# `proc` leaves the address and data of an idle write port undefined, which would hide a fault in its enable.
_OPTIMISE = (
    "proc -norom; opt_expr -keepdc -mux_undef t:$memwr* %m; "
    "opt -keepdc; wreduce -keepdc; opt -keepdc; opt_clean -purge; memory_collect"
)
# A memory cell has pins for read registers that these designs do not use.
_NOT_LOGIC = ("CLK", "RD_CLK", "WR_CLK", "RD_ARST", "RD_SRST", "RD_EN")
_DESCRIPTIONS = {
    "inv": "inverted",
    "const0": "stuck at 0",
    "const1": "stuck at 1",
    "cnot0": "inverted while bit {ctrlbit} is 0",
    "cnot1": "inverted while bit {ctrlbit} is 1",
}


@dataclass(frozen=True)
class Mutation:
    number: int
    module: str
    net: str
    """The wire on the mutated pin, or if Yosys made that up, the first named one that it leads to."""
    description: str
    command: str
    shown_module: str | None = None
    """A user's top module, whose logic lies flattened in our wrapper."""


@dataclass(frozen=True)
class Mutated(Verilog):
    rtlil: str
    optimise: ClassVar[str] = "-O1"

    @property
    def port_names(self) -> list[str]:
        return [*super().port_names, SELECT]

    def around_main(self, main: str) -> str:
        ports = [("rst", True, "nullptr")]
        for port in self.streams.values():
            ports += [(port.valid, port.is_input, "nullptr"), (port.ready, not port.is_input, "nullptr")]
            valid = "nullptr" if port.is_input else f"&top.{port.valid}"
            ports += [(signal.name, port.is_input, valid) for signal in port.signals]
        rows = ", ".join(
            f"{{&top.{name}, sizeof top.{name}, {int(is_input)}, {valid}}}" for name, is_input, valid in ports
        )
        screen = Path(__file__).with_name("screen.cpp").read_text()
        return f"#define PORTS {rows}\n{screen}{main}\n#undef Vtop\n"


def run_yosys(folder: Path, script: str) -> None:
    yosys = find_tool("yosys")
    (folder / "script.ys").write_text(script)
    yosys.run([yosys.path, "-q", "script.ys"], cwd=folder, what="Yosys")


def draw(design: Verilog, numbers: range, seed: int, leave_out: str = "") -> tuple[str, list[Mutation]]:
    """The optimised netlist and a mutation for each number, none in or below a module that matches `leave_out`.

    Of a user's design, only the logic that comes from their own files is mutated.
    """
    is_users = design.inner_top is not None
    elaborated = netlist_of(design, synchronous=True) if is_users else None
    read = "read_rtlil design.il" if is_users else f"read_verilog -sv {' '.join(design.files)}"
    read += f"; hierarchy -check -top {design.top}"
    script = f"{read}; {_OPTIMISE}; write_rtlil netlist.il; write_json netlist.json"

    def optimise(folder: Path) -> None:
        if elaborated:
            shutil.copy(elaborated, folder)
        else:
            design.write(folder)
        run_yosys(folder, script)

    version = find_tool("yosys").version
    optimised = cached_build(
        "optimised", (elaborated.parent.name if elaborated else design.files, script, version), optimise
    )
    netlist = (optimised / "netlist.il").read_text()
    modules = json.loads((optimised / "netlist.json").read_text())["modules"]
    mutable = [WRAPPER_TOP] if is_users else sorted(_reachable(modules, design.top, leave_out))
    cells = " ".join(f"{name}/t:$*" for name in mutable) + f" */a:src={WRAPPER_FILE}:* %d" * is_users
    # More than are needed, since some will be on clocks or will tie a constant to itself.
    count = 2 * len(numbers) + _SPARE_CANDIDATES
    listing = f"read_rtlil netlist.il; mutate -list {count} -seed {seed % (1 << 31)} -o list.txt {cells}"

    def list_mutations(folder: Path) -> None:
        (folder / "netlist.il").write_text(netlist)
        run_yosys(folder, listing)
        (folder / "netlist.il").unlink()

    lines = (cached_build("mutations", (netlist, listing, version), list_mutations) / "list.txt").read_text()
    candidates = [dict(re.findall(r"(?:^| )-(\w+) (\S+)", line)) for line in lines.splitlines()]
    candidates = [options for options in candidates if _changes_logic(modules[options["module"]], options)]
    if len(candidates) < len(numbers):
        raise InputError(f"--count is too high: {design.name} has only {len(candidates)} mutations")
    Random(seed).shuffle(candidates)
    return netlist, [_describe(design, n, modules[o["module"]], o) for n, o in zip(numbers, candidates, strict=False)]


def _reachable(modules: dict[str, Any], name: str, leave_out: str) -> set[str]:
    inner = {cell["type"] for cell in modules[name]["cells"].values()} & set(modules)
    return {name}.union(*(_reachable(modules, each, leave_out) for each in inner if not re.fullmatch(leave_out, each)))


def _bit(module: Any, options: dict[str, str]) -> int | str:
    return module["cells"][options["cell"]]["connections"][options["port"]][int(options["portbit"])]


def _changes_logic(module: Any, options: dict[str, str]) -> bool:
    bit = _bit(module, options)
    tied_to_itself = isinstance(bit, str) and options["mode"] == f"const{bit}"
    return options["port"] not in _NOT_LOGIC and not tied_to_itself


def _describe(design: Verilog, number: int, module: Any, options: dict[str, str]) -> Mutation:
    cell = module["cells"][options["cell"]]
    pin = f"{options['port']}[{options['portbit']}] of {cell['type']}"
    if line := re.search(r"([\w.-]*):(\d+)\.", cell["attributes"].get("src", "")):
        pin += design.with_own_names(f" at {line[1]}:{line[2]}") if design.inner_top else f" on line {line[2]}"
    description = f"{pin} {_DESCRIPTIONS[options['mode']].format(**options)}"
    keys = ("mode", "module", "cell", "port", "portbit", "ctrlbit")
    command = f"mutate -ctrl {SELECT} {SELECT_BITS} {number} "
    command += " ".join(f"-{key} {options[key]}" for key in keys if key in options)
    net = _net(module, cell, _bit(module, options))
    return Mutation(number, options["module"], net, description, command, design.inner_top)


def _net(module: Any, cell: Any, bit: int | str) -> str:
    names = {
        each: f"{name}[{index}]" if len(net["bits"]) > 1 else name
        for name, net in module["netnames"].items()
        if not re.match(r"\\?\$|_\d+_$", name)
        for index, each in enumerate(net["bits"])
        if isinstance(each, int)
    }
    if bit in names:
        return names[bit]

    def pins(cell: Any, direction: str) -> set[int | str]:
        ports = [port for port, way in cell.get("port_directions", {}).items() if way == direction]
        return {each for port in ports for each in cell["connections"][port] if isinstance(each, int)}

    reached = pins(cell, "output")
    while not (named := [names[each] for each in reached if each in names]):
        further = [pins(other, "output") for other in module["cells"].values() if pins(other, "input") & reached]
        if reached.issuperset(set().union(*further)):
            return "unnamed"
        reached = reached.union(*further)
    return f"towards {min(named).partition('[')[0]}"


def apply(design: Verilog, netlist: str, mutations: list[Mutation]) -> Mutated:
    """The hierarchy stays, so a mutation acts in every instance of its module, as a slip in the source would."""
    commands = [mutation.command for mutation in mutations]
    script = "\n".join(
        ["read_rtlil netlist.il", *commands, "write_rtlil mutants.il", "write_verilog -noattr mutants.v"]
    )

    def build(folder: Path) -> None:
        (folder / "netlist.il").write_text(netlist)
        run_yosys(folder, script)
        (folder / "netlist.il").unlink()

    folder = cached_build("mutants", (netlist, script, find_tool("yosys").version), build)
    files = {"mutants.v": TIMESCALE + (folder / "mutants.v").read_text()}
    rtlil = (folder / "mutants.il").read_text()
    return Mutated(
        design.top, files, design.streams, rtlil, reset_cycles=design.reset_cycles, inner_top=design.inner_top
    )
