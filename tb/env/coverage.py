"""Functional coverage: the block's own cover points, and how each stream's handshakes went."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from cocotb_coverage.coverage import CoverPoint, coverage_db
from pyuvm import uvm_subscriber

from ..sim.payload import Beat
from .agents import Context
from .bench import Bench, Cover, PairCover
from .checker import Observed

_RESET_BINS: Sequence[str] = ("with_input_unsent", "with_results_owed")


def _handshake_bins(seen: Observed) -> list[str]:
    return [
        "waited" if seen.cycle > seen.offered_cycle else "at_once",
        "back_to_back" if seen.back_to_back else "after_a_gap",
    ]


def _reachable(bench: Bench, stream: str) -> list[str]:
    may_wait, may_hurry = stream not in bench.always_ready, stream not in bench.read_in_place
    may_follow = may_hurry and stream not in bench.never_back_to_back
    reachable = {"at_once": may_hurry, "waited": may_wait, "back_to_back": may_follow, "after_a_gap": True}
    return [name for name, possible in reachable.items() if possible]


def cover_points(bench: Bench, streams: Iterable[str]) -> dict[str, list[str]]:
    """The bins of every point that a test of this bench samples."""
    own = {cover.name: list(cover.bins) for cover in bench.covers()}
    return own | {f"handshake_{stream}": _reachable(bench, stream) for stream in streams} | {"reset": list(_RESET_BINS)}


class Coverage(uvm_subscriber):
    def __init__(self, name: str, parent: Any, context: Context) -> None:
        super().__init__(name, parent)
        self.context = context
        self._names: list[str] = []
        self._previous: dict[str, Beat] = {}
        self._resets = dict.fromkeys(_RESET_BINS, 0)
        self._samplers: dict[str, list[Callable[[Observed], None]]] = defaultdict(list)
        for cover in context.request.bench.covers():
            self._add(cover.name, cover.stream, cover.bins, partial(self._hits, cover))
        for stream in context.request.streams:
            self._add(f"handshake_{stream}", stream, _reachable(context.request.bench, stream), _handshake_bins)

    def _hits(self, cover: Cover | PairCover, seen: Observed) -> Iterable[str]:
        if isinstance(cover, Cover):
            return cover.hits(seen.beat)
        return cover.hits(self._previous[seen.stream], seen.beat) if seen.stream in self._previous else ()

    def _add(self, name: str, stream: str, bins: Sequence[str], hits: Callable[[Observed], Iterable[str]]) -> None:
        point = CoverPoint(
            f"{self.context.spec.name}.{name}",
            xf=lambda seen: set(hits(seen)),
            rel=lambda found, label: label in found,
            bins=list(bins),
            inj=False,
        )
        self._names.append(name)
        self._samplers[stream].append(point(lambda _: None))

    def write(self, tt: Observed) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        for sample in self._samplers[tt.stream]:
            sample(tt)
        self._previous[tt.stream] = tt.beat

    def sample_reset(self, input_unsent: bool, results_owed: bool) -> None:
        self._previous.clear()
        for name, hit in zip(_RESET_BINS, (input_unsent, results_owed), strict=True):
            self._resets[name] += hit

    def extract_phase(self) -> None:
        test = self.context.spec.name
        self.context.ledger.coverage = {n: dict(coverage_db[f"{test}.{n}"].detailed_coverage) for n in self._names}
        self.context.ledger.coverage["reset"] = self._resets
