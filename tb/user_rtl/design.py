"""A user's Verilog, fitted to the bench of the block that it implements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError, require_choice, require_range
from ...common.files import PathLike
from ...common.presets import Design
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.ledger import Tolerance
from ..sim.builds import SIMULATORS
from ..sim.verilog import Verilog
from .module_ports import module_ports
from .port_map import IDENTIFIER, PortMap, load_port_map
from .sources import WRAPPER_FILE, Sources
from .wrapper import WRAPPER_TOP, wrapper_for

RtlFiles = PathLike | Iterable[PathLike]

_DEFAULT_MAX_LATENCY_CYCLES = 1000


@dataclass(frozen=True)
class UserRtl:
    """It stands for the build that `generate` writes for the same parameters, never for a smaller one."""

    options: list[str]
    """The options that name this design on a command line."""
    top: str
    verilog: Verilog
    tolerance: Tolerance

    @classmethod
    def of(
        cls,
        rtl: RtlFiles,
        top: str | None,
        design: Design,
        benches: Sequence[type[Bench]],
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
        if not paths or top is None or len(benches) != 1:
            raise InputError("--rtl and --top go together, with the one block that they implement")
        if not IDENTIFIER.fullmatch(top) or "$" in top:
            raise InputError(f"--top must be a Verilog module name, not {top!r}")
        bench = benches[0].of(design, full_size=True)
        tolerance = _tolerance(bench, ulps, max_latency)
        mapping = PortMap() if port_map is None else load_port_map(port_map)
        words = [str(word) for pair in [*(("--rtl", path) for path in paths), *given] for word in pair]
        return cls(words, top, _fitted(Sources.read(paths), top, mapping, bench, simulators), tolerance)


def _tolerance(bench: Bench, ulps: int | None, max_latency: int | None) -> Tolerance:
    if ulps is not None:
        require_range("--ulps", ulps, 0)
        if not bench.rounds_floats:
            raise InputError(f"--ulps has no meaning for {bench.name}, which rounds nothing")
    cycles = _DEFAULT_MAX_LATENCY_CYCLES if max_latency is None else max_latency
    require_range("--max-latency", cycles, 0)
    return Tolerance(ulps, cycles)


def _fitted(sources: Sources, top: str, port_map: PortMap, bench: Bench, simulators: Iterable[str]) -> Verilog:
    streams, wrapper = stream_ports(bench.block()), None
    for simulator in simulators:
        require_choice("--sim", simulator, SIMULATORS)
        ports = module_ports(simulator, sources, top, port_map.parameter_literals)
        try:
            wrapper = wrapper_for(top, ports, port_map, streams.values())
        except InputError as error:
            raise InputError("; ".join(filter(None, (str(error), bench.port_hint())))) from error
    if wrapper is None:
        return Verilog(top, sources.files, streams, origins=sources.origins)
    return Verilog(WRAPPER_TOP, sources.files | {WRAPPER_FILE: wrapper}, streams, origins=sources.origins)


def tolerance_for(user_rtl: UserRtl | None) -> Tolerance | None:
    return user_rtl.tolerance if user_rtl else None


def verilog_for(bench: Bench, user_rtl: UserRtl | None) -> Verilog:
    return user_rtl.verilog if user_rtl else bench.verilog()
