"""The sessions that `serve-trace` is asked for, from a file or a generator, with an account of what was read."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from ...common.errors import InputError
from ...common.files import PathLike
from .generators import parse_generator
from .session import Session
from .trace_options import TraceOptions
from .traces import Trace, read_trace

_MAX_SPAN_S = 1e9


@dataclass(frozen=True)
class TraceReading:
    """The arrivals as they were read, before `speedup` divides their times."""

    arrivals: int
    """A trace's requests, or a generator's sessions."""
    span_s: float
    """The time from the first arrival to the last."""
    arrivals_per_s: float | None
    """None if they all come at once."""
    speedup: float
    time_unit: str | None
    """The unit of the file's times, or "dates". A generator has none."""
    hash_block_tokens: int | None
    """The prompt tokens that each hash id stands for. None if there are no hash ids."""

    def __str__(self) -> str:
        text = f"Arrivals: {self.arrivals:,} over {self.span_s:,.6g} s"
        text += f", {self.arrivals_per_s:,.5g} a second" if self.arrivals_per_s else ", all at once"
        if self.time_unit:
            text += f"; times read as {self.time_unit}"
        if self.hash_block_tokens:
            text += f"; {self.hash_block_tokens:,} tokens for each hash id"
        if self.speedup != 1:
            text += f"; then sped up {self.speedup:g} times"
        return text


class Traffic(NamedTuple):
    sessions: list[Session]
    reading: TraceReading
    notes: list[str]


def load_traffic(
    source: PathLike, options: TraceOptions, *, limit: int | None, speedup: float, seed: int, prefix_reuse: bool
) -> Traffic:
    """`source` is a file, or else a generator such as "poisson:rate=20"."""
    generator = parse_generator(source) if isinstance(source, str) and not Path(source).is_file() else None
    if generator:
        trace = Trace(generator.generate(Random(seed))[:limit], None, None, [])
    else:
        trace = read_trace(source, limit, options)
    count, span_s = len(trace.sessions), trace.sessions[-1].arrival_s
    if span_s / speedup > _MAX_SPAN_S:
        raise InputError(
            f"{source} spans {span_s / speedup:.3g} s, and the limit is {_MAX_SPAN_S:g}; check its unit of time"
        )
    reading = TraceReading(
        count, span_s, count / span_s if span_s else None, speedup, trace.time_unit, trace.hash_block_tokens
    )
    sessions = [Session(arrival_s / speedup, requests) for arrival_s, requests in trace.sessions]
    return Traffic(sessions, reading, [*trace.notes, *_idle_options(reading, options, prefix_reuse)])


def _idle_options(reading: TraceReading, options: TraceOptions, prefix_reuse: bool) -> list[str]:
    reasons = {}
    if options.time_unit:
        if reading.time_unit != options.time_unit:
            reasons["--time-unit"] = "the times are dates" if reading.time_unit else "a generator reads no times"
        elif not reading.span_s:
            reasons["--time-unit"] = "all arrivals come at once"
    if options.hash_block_tokens:
        if not reading.hash_block_tokens:
            reasons["--hash-block-tokens"] = "the workload has no hash ids"
        elif not prefix_reuse:
            reasons["--hash-block-tokens"] = "prefix reuse is off"
    if reading.speedup != 1 and not reading.span_s:
        reasons["--speedup"] = "all arrivals come at once"
    return [f"{flag} has no effect, since {reason}." for flag, reason in reasons.items()]
