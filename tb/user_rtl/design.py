"""A user's Verilog, fitted to the bench of the block that it implements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...common.errors import InputError, ToolError, require_range
from ...common.jobs import run_jobs
from ...common.presets import Design, overrides_for
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.ledger import Tolerance
from ..env.narrowing import not_tested, used_bits
from ..sim.builds import SIMULATORS, require_compiles
from ..sim.verilog import Verilog
from .adapter import ADAPTER_TOP, adapter_for, require_adaptable
from .contract import judged
from .elaboration import Elaboration, elaborate
from .file_list import SourceList
from .joining import join
from .memory_files import with_memory_files
from .options import RtlOptions, flag_of, values_of
from .port_map import IDENTIFIER, LONGEST_CYCLES, Pipeline, PortMap, load_port_map
from .signals import BlockSignals
from .sources import ADAPTER_FILE, WRAPPER_FILE, Sources
from .wrapper import WRAPPER_TOP, wrapper_for

YOSYS = "yosys"
"""In place of a simulator, for a command that works on the design's netlist."""

_DEFAULT_MAX_LATENCY_CYCLES = 1000


@dataclass(frozen=True)
class UserRtl:
    """It stands for the build that `generate` writes for the same parameters, never for a smaller one."""

    options: list[str]
    """The options that name this design on a command line."""
    top: str
    design: Design
    """With the port map's settings."""
    bench: Bench
    verilog: Verilog
    tolerance: Tolerance
    pipeline: Pipeline
    joined: dict[str, int]
    """The mask of each of the block's ports that the design meets, in the formats that it supports."""
    checked_against: str | None
    is_self_contained: bool
    """All that its results depend on is in `verilog`, so they may be kept or made on another machine."""
    notes: list[str]

    @classmethod
    def of(
        cls,
        options: RtlOptions,
        design: Design,
        benches: Sequence[type[Bench]],
        tools: Sequence[str],
        *,
        may_stall: bool = True,
    ) -> "UserRtl | None":
        """All that can be wrong with the options, the sources or the ports is refused here, before any job starts.

        `tools` are simulators, or `YOSYS`. Unless the bench `may_stall` the design, an adapter has no queue.
        """
        if not is_given(options):
            return None
        port_map = port_map_of(options)
        top, kind = top_of(options, port_map), _only(benches, port_map)
        design = with_settings_of(port_map, kind.name, design)
        bench, ulps, checked_against = judged(kind.of(design, full_size=True), port_map, options)
        tolerance = Tolerance(ulps, _cycles(options, "max_latency", _DEFAULT_MAX_LATENCY_CYCLES, 0, None))
        pipeline, streams = port_map.pipeline, stream_ports(bench.block())
        if pipeline.latency is not None:
            tolerance = replace(tolerance, latency_cycles=max(tolerance.latency_cycles, pipeline.latency))
        reset_cycles = _cycles(options, "reset_cycles", pipeline.reset_cycles, 1, LONGEST_CYCLES)
        require_adaptable(pipeline, bench, streams)

        own, found, notes = read_design(options, top, port_map.parameter_literals, tools)
        ours = BlockSignals.of(streams.values(), used_bits(bench), enable=pipeline.handshake == "enable")
        try:
            joins = join(top, found.ports, port_map, ours, bench)
        except InputError as error:
            raise InputError("; ".join(filter(None, (str(error), bench.port_hint())))) from error
        files, outermost = dict(own.files), top
        if port_map.parameters or not joins.is_direct or tools == [YOSYS]:
            files[WRAPPER_FILE] = wrapper_for(top, found.ports, port_map.parameter_literals, joins)
            outermost = WRAPPER_TOP
        if pipeline.handshake != "ready":
            most = bench.patience_cycles + tolerance.latency_cycles if may_stall else None
            files[ADAPTER_FILE] = adapter_for(pipeline, joins, bench, streams, most_in_flight=most)
            outermost = ADAPTER_TOP
        verilog = replace(own, top=outermost, files=files, streams=streams, inner_top=top, reset_cycles=reset_cycles)
        _require_compiles(verilog, tools)

        words = [str(word) for name in options for each in values_of(options, name) for word in (flag_of(name), each)]
        has_model = bool(options.get("reference") or port_map.check.reference)
        return cls(
            options=words, top=top, design=design, bench=bench, verilog=verilog, tolerance=tolerance,
            pipeline=pipeline, joined=joins.exercised(), checked_against=checked_against, notes=notes,
            is_self_contained=not has_model and all(read.name is not None for read in found.reads),
        )  # fmt: skip

    @property
    def not_tested(self) -> list[str]:
        return not_tested(self.bench)

    def check_job_options(self, scheduler: str | None, resume: bool) -> list[str]:
        """Refuse, or return notes."""
        if self.is_self_contained:
            return []
        outside = "a Python model, or a file whose name is not constant"
        if scheduler is not None:
            raise InputError(f"--scheduler cannot run {self.top}: its workers may lack what it needs, {outside}")
        return [f"--resume keeps no result of {self.top}, which needs {outside}."] * resume


def is_given(options: RtlOptions) -> bool:
    """Whether the options name a design. Any of them without `rtl` is refused."""
    if values_of(options, "rtl"):
        return True
    if options.get("top") is not None:
        raise InputError("--rtl and --top go together, with the one block that they implement")
    if given := [name for name in options if values_of(options, name)]:
        raise InputError(f"{flag_of(given[0])} is for your own design, and needs --rtl and --top")
    return False


def port_map_of(options: RtlOptions) -> PortMap:
    path = options.get("port_map")
    return PortMap() if path is None else load_port_map(path)


def top_of(options: RtlOptions, port_map: PortMap) -> str:
    top = port_map.top if (given := options.get("top")) is None else given
    if top is None:
        raise InputError("--rtl and --top go together, with the one block that they implement")
    if not IDENTIFIER.fullmatch(top) or "$" in top:
        raise InputError(f"--top must be a Verilog module name, not {top!r}")
    return top


def _only(benches: Sequence[type[Bench]], port_map: PortMap) -> type[Bench]:
    """With no block named, the port map's is meant."""
    named = [bench for bench in benches if port_map.block in (None, bench.name)]
    if not named and len(benches) == 1:
        raise InputError(f"the port map is for {port_map.block!r:.60}, not for {benches[0].name}")
    if len(named) != 1:
        raise InputError("--rtl and --top go together, with the one block that they implement")
    return named[0]


def with_settings_of(port_map: PortMap, block: str, design: Design) -> Design:
    try:
        return Design.of(design.preset, overrides_for(block, port_map.set) | dict(design.overrides), design.more_blocks)
    except InputError as error:
        raise InputError(f"the port map's [set]: {error}") from error


def _cycles(options: RtlOptions, name: str, default: int, lowest: int, highest: int | None) -> int:
    (cycles,) = values_of(options, name) or [default]
    require_range(flag_of(name), cycles, lowest, highest)
    return cycles


def read_design(
    options: RtlOptions, top: str, parameters: Mapping[str, str], tools: Sequence[str]
) -> tuple[Verilog, Elaboration, list[str]]:
    """The user's own files, with nothing around them, what slang makes of those, and notes."""
    paths, folders = ([Path(each) for each in values_of(options, name)] for name in ("rtl", "include_dirs"))
    listed = SourceList.read(paths, folders, values_of(options, "defines"))
    sources, notes = Sources.read(listed), listed.notes
    flags = {simulator: tuple(values_of(options, f"{simulator}_flags")) for simulator in SIMULATORS}
    notes += [
        f"--{simulator}-flag has no effect, since your sources do not go to {simulator.title()}."
        for simulator in SIMULATORS
        if flags[simulator] and simulator not in tools
    ]
    bare = Verilog(top, sources.files, {}, origins=sources.origins, flags=flags)
    # Left in this process, pyslang would report its own objects as leaks when the command ends.
    each = run_jobs(partial(elaborate, bare, parameters), tools, apart=True)
    for found in each:
        if found.error and (found.unjoinable or not parameters):
            _require_compiles(bare, tools)  # a simulator's own message is the one that its user knows
        if found.unjoinable:
            raise InputError(found.unjoinable)
    reads = [read for found in each for read in found.reads]
    places = [*listed.list_folders, *(path.parent for path in listed.files), *listed.include_dirs, Path()]
    sources = with_memory_files(sources, reads, places)
    return replace(bare, files=sources.files, origins=sources.origins), replace(each[-1], reads=reads), notes


def _require_compiles(verilog: Verilog, tools: Iterable[str]) -> None:
    for simulator in (tool for tool in tools if tool != YOSYS):
        try:
            require_compiles(simulator, verilog)
        except ToolError as error:
            if simulator == "icarus" and "verilator" in tools:
                require_compiles("verilator", verilog)
                raise ToolError(f"{error}; Verilator takes the design, so add --sim verilator") from error
            raise


def tolerance_for(user_rtl: UserRtl | None) -> Tolerance | None:
    return user_rtl.tolerance if user_rtl else None


def verilog_for(bench: Bench, user_rtl: UserRtl | None) -> Verilog:
    return user_rtl.verilog if user_rtl else bench.verilog()
