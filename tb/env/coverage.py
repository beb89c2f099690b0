"""Functional coverage: the block's own cover points, and how each stream's handshakes went."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cocotb_coverage.coverage import CoverPoint, coverage_db
from pyuvm import uvm_subscriber

from .agents import Context
from .checker import Observed


def _handshake_bins(seen: Observed) -> list[str]:
    return [
        "waited" if seen.cycle > seen.offered_cycle else "at_once",
        "back_to_back" if seen.back_to_back else "after_a_gap",
    ]


class Coverage(uvm_subscriber):
    def __init__(self, name: str, parent: Any, context: Context) -> None:
        super().__init__(name, parent)
        self.context = context
        self._names: list[str] = []
        self._samplers: dict[str, list[Callable[[Observed], None]]] = defaultdict(list)
        for cover in context.request.bench.covers():
            self._add(cover.name, cover.stream, cover.bins, lambda seen, cover=cover: cover.hits(seen.beat))
        for stream in context.request.streams:
            may_wait = stream not in context.request.bench.always_ready
            may_hurry = stream not in context.request.bench.read_in_place
            reachable = {"at_once": may_hurry, "waited": may_wait, "back_to_back": may_hurry, "after_a_gap": True}
            bins = [name for name, possible in reachable.items() if possible]
            self._add(f"handshake_{stream}", stream, bins, _handshake_bins)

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

    def write(self, tt: Observed) -> None:
        for sample in self._samplers[tt.stream]:
            sample(tt)

    def extract_phase(self) -> None:
        test = self.context.spec.name
        self.context.ledger.coverage = {n: dict(coverage_db[f"{test}.{n}"].detailed_coverage) for n in self._names}
