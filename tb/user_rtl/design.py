"""A user's Verilog, fitted to the bench of the block that it implements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...common.errors import InputError, require_range
from ...common.presets import Design, overrides_for
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.ledger import Tolerance
from ..env.narrowing import not_tested, used_bits
from ..sim.verilog import Verilog
from .adapter import ADAPTER_TOP, adapter_for, require_adaptable
from .contract import judged
from .joining import join
from .options import RtlOptions, flag_of, values_of
from .port_map import IDENTIFIER, LONGEST_CYCLES, Pipeline, PortMap, load_port_map
from .reading import YOSYS, read_design, require_all_compile
from .signals import BlockSignals
from .sources import ADAPTER_FILE, WRAPPER_FILE
from .wrapper import WRAPPER_TOP, wrapper_for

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
        pipeline, streams = port_map.pipeline, stream_ports(bench.block())
        patience = _cycles(options, "max_latency", _DEFAULT_MAX_LATENCY_CYCLES, 0, None)
        tolerance = Tolerance(ulps, max(patience, (pipeline.latency or 0) + pipeline.interval - 1))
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
        require_all_compile(verilog, tools)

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

    @property
    def support_notes(self) -> list[str]:
        """For a result that has no `not_tested` of its own."""
        return [f"The port map of {self.top} leaves out: {'; '.join(self.not_tested)}."] if self.not_tested else []

    def check_job_options(self, scheduler: str | None, resume: bool) -> list[str]:
        """Refuse, or return notes."""
        if self.is_self_contained:
            return []
        outside = "a Python model, or a file that does not travel with it"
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


def tolerance_for(user_rtl: UserRtl | None) -> Tolerance | None:
    return user_rtl.tolerance if user_rtl else None


def verilog_for(bench: Bench, user_rtl: UserRtl | None) -> Verilog:
    return user_rtl.verilog if user_rtl else bench.verilog()
