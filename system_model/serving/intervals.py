"""How latency and energy move in the course of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..power.facility import PowerTrace
from .results import percentiles_ms
from .sequence import SequenceState

_INTERVALS = 20


@dataclass(frozen=True)
class Interval:
    """One of the equal spans into which a run is cut. A figure is None if no request gives it."""

    end_s: float
    ttft_ms: float | None
    """The median of the requests whose first token came in this span."""
    tpot_ms: float | None
    """The median of the requests that finished in it."""
    output_tokens: float
    """A request's later tokens are taken to come evenly between its first token and its end."""
    joules_per_token: float | None


def intervals_of(done: Sequence[SequenceState], power: PowerTrace) -> list[Interval]:
    if not done:
        return []
    thinned = power.thinned(_INTERVALS)
    count = len(thinned.load_w)
    ends_s = thinned.sample_s * np.arange(1, count + 1)
    first_s, finish_s, tokens, ttft_s, tpot_s = np.array(
        [(each.first_token_s, each.finish_s, each.generated_tokens, each.ttft_s, each.tpot_s) for each in done]
    ).T
    # Rounding may put the last request's end just past the last span's.
    began_in, ended_in = (np.minimum(np.searchsorted(ends_s, times), count - 1) for times in (first_s, finish_s))
    decoding_s = np.maximum(finish_s - first_s, 1e-12)
    intervals, earlier_tokens = [], 0.0
    for n, (end_s, load_w) in enumerate(zip(ends_s.tolist(), thinned.load_w, strict=True)):
        decoded = np.where(ended_in <= n, 1, np.clip((end_s - first_s) / decoding_s, 0, 1))
        so_far = float(((began_in <= n) + (tokens - 1) * decoded).sum())
        made, earlier_tokens = so_far - earlier_tokens, so_far
        intervals.append(
            Interval(
                end_s=end_s,
                ttft_ms=percentiles_ms(ttft_s[began_in == n].tolist()).p50,
                tpot_ms=percentiles_ms(tpot_s[ended_in == n].tolist()).p50,
                output_tokens=made,
                joules_per_token=load_w * thinned.sample_s / made if made else None,
            )
        )
    return intervals
