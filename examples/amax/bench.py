"""The bench, which registers the block. Commands take this file in place of a block's name."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from amax.golden import amax
from amax.parameters import PRESETS, AmaxParameters
from amax.rtl import Amax
from bit2rack.block import (
    Beat,
    Bench,
    BlockTiming,
    Checker,
    Cover,
    InOrder,
    MutationSizes,
    Stimulus,
    Trace,
    interval_cycles,
    latency_cycles,
    settings_of,
)

SIGN, INFINITY = 0x8000, 0x7F80
CORNERS = (0, 1, 0x3F80, INFINITY - 1, INFINITY, 0x7FFF)


class AmaxBench(Bench):
    name = "amax"
    presets = PRESETS
    rtl = Amax
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[dict[str, int]] = {"lanes": 4}
    mutation = MutationSizes(builds=[{"lanes": 2}])

    def rows(self, rows: list[np.ndarray]) -> Stimulus:
        """Each row is an array [beats, lanes], and causes one result."""
        beats = [{"x": x, "last": n == len(row) - 1} for row in rows for n, x in enumerate(row)]
        return Stimulus({"i": beats}, results=len(rows))

    def directed(self) -> Stimulus:
        """Each corner value, with both signs, lies alone among zeros in each lane."""
        one_hot = np.eye(self.parameters.lanes, dtype=int)
        return self.rows([lane[None] * (code | sign) for code in CORNERS for sign in (0, SIGN) for lane in one_hot])

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        """The values of a row share their top bits, so that the low bits decide comparisons too."""
        rows = []
        for _ in range(transactions):
            shape = (rng.integers(1, 4), self.parameters.lanes)
            magnitudes = rng.integers(SIGN) ^ rng.integers(1 << rng.integers(16), size=shape)
            rows.append(magnitudes | rng.choice([0, SIGN], shape))
        return self.rows(rows)

    def checker(self) -> Checker:
        row: list[int] = []

        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            row.extend(beat["x"])
            if not beat["last"]:
                return []
            result = amax(np.array(row))
            row.clear()
            return [("o", {"amax": result})]

        return InOrder(predict)

    def covers(self) -> list[Cover]:
        def kind(beat: Beat) -> list[str]:
            if beat["amax"] > INFINITY:
                return ["nan"]
            return [{0: "zero", INFINITY: "infinity"}.get(beat["amax"], "number")]

        return [
            Cover("result", "o", ("zero", "number", "infinity", "nan"), kind),
            Cover("row", "i", ("goes_on", "ends"), lambda beat: ["ends" if beat["last"] else "goes_on"]),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        beat = rng.integers(1 << 16, size=(1, self.parameters.lanes))
        return {"lone": self.rows([beat]), "sustained": self.rows([beat] * 32)}

    def timing(self, target: AmaxParameters, traces: list[dict[str, Trace]]) -> BlockTiming:
        """The probes ran at the everyday size. More lanes take no more cycles, so the rate scales with them."""
        (probes,) = traces
        interval = interval_cycles(probes["sustained"]["i"])
        return BlockTiming(
            latency_cycles=latency_cycles(probes["lone"]),
            initiation_interval_cycles=interval,
            rates={"values_per_cycle": target.lanes / interval},
            parameters=settings_of(target),
            scaled_from=None if self.parameters == target else settings_of(self.parameters),
        )
