"""The Verilog that a bench runs on: ours, or a user's with the same ports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError
from ...common.files import PathLike, read_text
from ...common.presets import Design
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.ledger import Leeway
from ..sim.verilog import Verilog, to_verilog

RtlFiles = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class UserRtl:
    words: list[str]
    """The options that name this design on a command line."""
    top: str
    files: dict[str, str]
    leeway: Leeway

    @classmethod
    def of(
        cls,
        rtl: RtlFiles,
        top: str | None,
        design: Design,
        blocks: list[str],
        *,
        port_map: PathLike | None = None,
        ulps: int | None = None,
        max_latency: int | None = None,
    ) -> "UserRtl | None":
        paths = [str(path) for path in (rtl if isinstance(rtl, Iterable) and not isinstance(rtl, str) else [rtl])]
        if (port_map, ulps, max_latency) != (None, None, None):
            raise InputError("--port-map, --ulps and --max-latency are not supported yet")
        if not paths and top is None:
            return None
        if not paths or top is None or len(blocks) != 1:
            raise InputError("--rtl and --top go together, with the one block that they implement")
        if not re.fullmatch(r"[A-Za-z_]\w*", top, re.ASCII):
            raise InputError(f"--top must be a Verilog module name, not {top!r}")
        # The copies get plain names, since they pass through a makefile.
        stems = [re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII) for path in paths]
        words = [*(word for path in paths for word in ("--rtl", path)), "--top", top]
        return cls(words, top, {f"rtl{n}_{stems[n]}.sv": read_text(path) for n, path in enumerate(paths)}, Leeway())


def leeway_for(user_rtl: UserRtl | None) -> Leeway:
    return user_rtl.leeway if user_rtl else Leeway()


def design_for(block: str, bench: Bench, user_rtl: UserRtl | None = None) -> Verilog:
    if user_rtl is None:
        return to_verilog(bench.block(), block)
    return Verilog(user_rtl.top, user_rtl.files, stream_ports(bench.block()))
