"""The steady work on which a block's energy is measured, and the numbers that it works on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..sim.payload import Beat

ROUNDS = 3
"""A workload is so many rounds of equal work. Energy is counted from the first's first result to the second's."""
ROUND_BEATS = 128
"""A round of a plain pipeline. No block's latency is as long, so the pipeline stays full while it is measured."""

Operand = Callable[[int, int], np.ndarray]
"""Gives real numbers, in as many rows and columns as are asked for."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    beats: dict[str, list[Beat]]
    """The beats of each input stream, which keep the block at full use."""
    results: int
    """How many the checker must count. Each round has the same beats on `o`."""
    op: str
    """What one operation is, as in "a MAC of e4m3 x e4m3 -> fp32"."""
    ops_per_result: float


def gaussian(seed: int) -> Operand:
    return lambda rows, columns: np.random.default_rng(seed).standard_normal((rows, columns))


def zeros(rows: int, columns: int) -> np.ndarray:
    return np.zeros((rows, columns))


def cut_from(matrix: np.ndarray) -> Operand:
    """A row is a run of the matrix's values. A large matrix gives a seeded sample of runs, and a small one repeats."""

    def cut(rows: int, columns: int) -> np.ndarray:
        if (runs := matrix.size // columns) <= rows:
            return np.resize(matrix.astype(np.float64), (rows, columns))
        starts = columns * np.random.default_rng(0).choice(runs, rows, replace=False)
        return matrix.flat[starts[:, None] + np.arange(columns)].astype(np.float64)

    return cut
