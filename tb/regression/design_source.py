"""The Verilog that a bench runs on: ours, or a user's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError, require_choice, require_range
from ...common.files import PathLike
from ...common.presets import Design
from ...rtl.toolkit.ports import stream_ports
from ..catalog import BENCHES, bench_for
from ..env.bench import Bench
from ..env.ledger import Leeway
from ..sim.builds import SIMULATORS
from ..sim.verilog import Verilog, to_verilog
from ..user_rtl.module_ports import module_ports
from ..user_rtl.port_map import IDENTIFIER, PortMap, load_port_map
from ..user_rtl.sources import WRAPPER_FILE, Sources
from ..user_rtl.wrapper import WRAPPER_TOP, wrapper_for

RtlFiles = PathLike | Iterable[PathLike]

_DEFAULT_MAX_LATENCY_CYCLES = 1000


@dataclass(frozen=True)
class UserRtl:
    """It stands for the build that `generate` writes for the same parameters, never for a smaller one."""

    words: list[str]
    """The options that name this design on a command line."""
    top: str
    verilog: Verilog
    leeway: Leeway

    @classmethod
    def of(
        cls,
        rtl: RtlFiles,
        top: str | None,
        design: Design,
        blocks: list[str],
        simulators: Iterable[str],
        *,
        port_map: PathLike | None = None,
        ulps: int | None = None,
        max_latency: int | None = None,
    ) -> "UserRtl | None":
        """All that can be wrong with the options, the sources or the ports is refused here, before any job starts."""
        paths = [Path(path) for path in (rtl if isinstance(rtl, Iterable) and not isinstance(rtl, str) else [rtl])]
        options = {"--top": top, "--port-map": port_map, "--ulps": ulps, "--max-latency": max_latency}
        given = [(option, value) for option, value in options.items() if value is not None]
        if not paths and top is None:
            if given:
                raise InputError(f"{given[0][0]} is for your own design, and needs --rtl and --top")
            return None
        if not paths or top is None or len(blocks) != 1:
            raise InputError("--rtl and --top go together, with the one block that they implement")
        if not IDENTIFIER.fullmatch(top) or "$" in top:
            raise InputError(f"--top must be a Verilog module name, not {top!r}")
        bench = bench_for(design, blocks[0], full_size=True)
        leeway = _leeway(blocks[0], ulps, max_latency)
        mapping = PortMap() if port_map is None else load_port_map(port_map)
        words = [str(word) for pair in [*(("--rtl", path) for path in paths), *given] for word in pair]
        return cls(words, top, _fitted(Sources.read(paths), top, mapping, bench, simulators), leeway)


def _leeway(block: str, ulps: int | None, max_latency: int | None) -> Leeway:
    if ulps is not None:
        require_range("--ulps", ulps, 0)
        if not BENCHES[block].rounds_floats:
            others = ", ".join(name for name, bench in BENCHES.items() if bench.rounds_floats)
            raise InputError(f"--ulps has no meaning for {block}, which rounds nothing; it is for {others}")
    cycles = _DEFAULT_MAX_LATENCY_CYCLES if max_latency is None else max_latency
    require_range("--max-latency", cycles, 0)
    return Leeway(ulps, cycles)


def _fitted(sources: Sources, top: str, port_map: PortMap, bench: Bench, simulators: Iterable[str]) -> Verilog:
    streams, wrapper = stream_ports(bench.block()), None
    for simulator in simulators:
        require_choice("--sim", simulator, SIMULATORS)
        ports = module_ports(simulator, sources, top, port_map.parameter_literals)
        wrapper = wrapper_for(top, ports, port_map, streams.values())
    if wrapper is None:
        return Verilog(top, sources.files, streams)
    return Verilog(WRAPPER_TOP, sources.files | {WRAPPER_FILE: wrapper}, streams)


def leeway_for(user_rtl: UserRtl | None) -> Leeway | None:
    return user_rtl.leeway if user_rtl else None


def design_for(block: str, bench: Bench, user_rtl: UserRtl | None = None) -> Verilog:
    return user_rtl.verilog if user_rtl else to_verilog(bench.block(), block)
