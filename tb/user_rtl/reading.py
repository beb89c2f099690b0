"""From a command's options to a user's design as text, with every file that it includes or reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError, ToolError
from ...common.jobs import run_jobs
from ..sim.builds import SIMULATORS, require_compiles
from ..sim.verilog import Verilog
from .elaboration import Elaboration, elaborate
from .file_list import SourceList
from .memory_files import with_memory_files
from .options import RtlOptions, values_of
from .sources import Sources

YOSYS = "yosys"
"""In place of a simulator, for a command that works on the design's netlist."""

_NAME_SOURCES = ("-f", "-F", "-c", "-v", "-l", "-y")


class ReadDesign(NamedTuple):
    verilog: Verilog
    """The user's own files, with nothing around them."""
    found: Elaboration
    notes: list[str]


def read_design(options: RtlOptions, top: str, parameters: Mapping[str, str], tools: Sequence[str]) -> ReadDesign:
    """`tools` are simulators, or `YOSYS`. Each has macros of its own, and so may see other files."""
    paths, folders = ([Path(each) for each in values_of(options, name)] for name in ("rtl", "include_dirs"))
    listed = SourceList.read(paths, folders, values_of(options, "defines"))
    flags = {simulator: _flags(options, simulator) for simulator in SIMULATORS}
    notes = listed.notes + [
        f"--{simulator}-flag has no effect, since your sources do not go to {simulator.title()}."
        for simulator in SIMULATORS
        if flags[simulator] and simulator not in tools
    ]
    places = [*listed.list_folders, *(path.parent for path in listed.files), *listed.include_dirs, Path()]

    # Only a preprocessor can tell which file a macro names, so each that slang finds is copied in the next round.
    includes: dict[tuple[str, int], Path] = {}
    while True:
        sources = Sources.read(listed, includes)
        bare = Verilog(top, sources.files, {}, origins=sources.origins, flags=flags)
        # Left in this process, pyslang would report its own objects as leaks when the command ends.
        each = run_jobs(partial(elaborate, bare, parameters, [*listed.include_dirs, *places]), tools, apart=True)
        outside = {include for found in each for include in found.outside_includes}
        if not outside:
            break
        for file, line, path in sorted(outside):
            if (place := (sources.origins[file], line)) in includes:
                raise InputError(f"{place[0]}:{line} includes different files in turn, which cannot be followed")
            includes[place] = path

    for found in each:
        if found.error and (found.unjoinable or not parameters):
            require_all_compile(bare, tools)  # a simulator's own message is the one that its user knows
        if found.unjoinable:
            raise InputError(found.unjoinable)
    reads = [read for found in each for read in found.reads]
    sources = with_memory_files(sources, reads, places)
    verilog = replace(bare, files=sources.files, origins=sources.origins)
    return ReadDesign(verilog, replace(each[-1], reads=reads), notes + each[-1].notes)


def _flags(options: RtlOptions, simulator: str) -> tuple[str, ...]:
    flags = tuple(values_of(options, f"{simulator}_flags"))
    for flag in flags:
        if flag in _NAME_SOURCES or flag.startswith("-y") or (flag.endswith((".v", ".sv", ".vlt")) and "=" not in flag):
            raise InputError(f"--{simulator}-flag {flag} names sources that no cache key would cover; use --rtl")
    return flags


def require_all_compile(verilog: Verilog, tools: Iterable[str]) -> None:
    for simulator in (tool for tool in tools if tool != YOSYS):
        try:
            require_compiles(simulator, verilog)
        except ToolError as error:
            if simulator == "icarus" and "verilator" in tools:
                require_compiles("verilator", verilog)
                raise ToolError(f"{error}; Verilator takes the design, so add --sim verilator") from error
            raise
