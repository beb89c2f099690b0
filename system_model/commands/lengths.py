"""The requests that the length options of `estimate`, `sweep` and `ablate` describe."""

from collections import Counter
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from ...common.errors import InputError
from ...common.files import PathLike
from ..models.model import Model
from ..workloads.length_mix import (
    FITTING_SHARE,
    REPORTED_SHARE,
    Mix,
    cut_mix,
    log_normal_mix,
    mean_of,
    percentile,
    tail_of,
)
from ..workloads.tail import Tail
from ..workloads.workload import Workload
from .options import LengthOptions, Lengths, SteadyLoad

_NOTHING_CUT = "max_length has no effect, since no request is longer."


@dataclass(frozen=True)
class LengthSummary:
    """The lengths that were used, after any cut."""

    source: str
    mean_isl: float
    mean_osl: float
    p99_isl: int
    p99_osl: int
    mean_context: float
    """The mean context of a request in a decode step."""
    longest: int
    """The tokens of the longest request, which a worker must have room for."""
    max_length: int | None
    cut_share: float
    """The share of the requests that `max_length` shortened."""

    def __str__(self) -> str:
        text = (
            f"Lengths are {self.source}: {self.mean_isl:,.0f} tokens in (p99 {self.p99_isl:,}) and "
            f"{self.mean_osl:,.0f} out (p99 {self.p99_osl:,}) on average. The mean context in flight is "
            f"{self.mean_context:,.0f}, and a request of {self.longest:,} must fit."
        )
        if self.max_length and self.longest >= self.max_length and self.cut_share:
            text += f" The limit of {self.max_length:,} tokens shortens {100 * self.cut_share:.3g}% of the requests."
        return text


class Requests(NamedTuple):
    isl: int
    osl: int
    tail: Tail | None = None
    summary: LengthSummary | None = None
    notes: tuple[str, ...] = ()

    def at(self, concurrency: int) -> Workload:
        return Workload(self.isl, self.osl, concurrency, self.tail)

    @property
    def longest(self) -> int:
        return self.at(1).longest


def requests_of(options: LengthOptions, model: Model) -> Requests:
    _refuse_conflicts(options)
    if options.lengths is not None:
        mix, source, notes = _trace_mix(options.lengths)
    elif options.isl_cv or options.osl_cv:
        mix, notes = log_normal_mix(options.isl, options.isl_cv, options.osl, options.osl_cv), []
        source = f"log-normal, with a cv of {options.isl_cv:g} in and {options.osl_cv:g} out"
    else:
        return _equal_requests(options)

    max_length = _limit(mix, options.max_length, model)
    mix, cut_share = cut_mix(mix, max_length or inf)
    tail = tail_of(mix, FITTING_SHARE if options.lengths is None else 1)
    if options.max_length and not cut_share:
        notes.append(_NOTHING_CUT)
    summary = LengthSummary(
        source=source,
        mean_isl=tail.isl,
        mean_osl=tail.osl,
        p99_isl=percentile(mix, lambda isl, _: isl, REPORTED_SHARE),
        p99_osl=percentile(mix, lambda _, osl: osl, REPORTED_SHARE),
        mean_context=tail.running_isl + tail.running_osl / 2,
        longest=tail.longest,
        max_length=max_length,
        cut_share=cut_share,
    )
    # There is a TPOT as soon as any answer has a second token.
    osl = max(round(tail.osl), 2 if any(osl > 1 for _, osl in mix) else 1)
    return Requests(round(tail.isl), osl, tail if len(mix) > 1 else None, summary, (str(summary), *notes))


def _refuse_conflicts(options: LengthOptions) -> None:
    varied = [name for name in ("isl_cv", "osl_cv") if getattr(options, name)]
    spread = ["length_spread"] if isinstance(options, SteadyLoad) and options.length_spread else []
    changed = [name for name in ("isl", "osl") if getattr(options, name) != getattr(Lengths, name)]
    if options.lengths is not None and (given := changed + varied + spread):
        raise InputError(f"lengths takes every request's lengths from the trace; leave out {' and '.join(given)}")
    if varied and spread:
        raise InputError(f"length_spread makes the lengths uniform, and {varied[0]} log-normal; give one of them")


def _equal_requests(options: LengthOptions) -> Requests:
    isl, osl, max_length = options.isl, options.osl, options.max_length
    if max_length and max_length < isl + osl:
        raise InputError(
            f"max_length = {max_length:,} cuts a tail, and without isl_cv, osl_cv or lengths there is none; "
            f"lower isl + osl = {isl + osl:,} instead"
        )
    return Requests(isl, osl, notes=(_NOTHING_CUT,) if max_length else ())


def _trace_mix(path: PathLike) -> tuple[Mix, str, list[str]]:
    from ..workloads.traces import read_lengths  # it imports numpy, which an estimate otherwise does without

    pairs, notes = read_lengths(path)
    counts = Counter(filter(all, pairs))
    if not counts:
        raise InputError(f"{path} has no request with both input and output tokens")
    if failed := len(pairs) - counts.total():
        notes.append(
            f"Left out as failed, with no input or no output: {failed:,} of the trace's {len(pairs):,} requests."
        )
    return dict(counts.items()), f"those of {counts.total():,} requests in {path}", notes


def _limit(mix: Mix, max_length: int | None, model: Model) -> int | None:
    """If even the mean request exceeds the model's context, the context is taken to be stretched, and cuts nothing."""
    isl, osl = mean_of(mix, lambda isl, _: isl), mean_of(mix, lambda _, osl: osl)
    if max_length is None:
        return model.max_context if model.max_context and round(isl + osl) <= model.max_context else None
    if max_length <= round(isl):
        raise InputError(
            f"max_length = {max_length:,} counts a request's input and output together, "
            f"and leaves no room for an answer to the mean prompt of {isl:,.0f} tokens"
        )
    return max_length
