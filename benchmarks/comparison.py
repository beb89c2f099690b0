"""What checks.py and claims.py share: Markdown tables, and two frontiers at one speed."""

from collections.abc import Iterable
from typing import NamedTuple


class Deployment(NamedTuple):
    tokens_per_s_per_user: float
    gain: float
    """The figure to compare, such as tokens per joule or per GPU."""


def best_at(points: list[Deployment], speed: float) -> float | None:
    """The most gain among the points that give each user at least `speed`."""
    return max((point.gain for point in points if point.tokens_per_s_per_user >= speed), default=None)


def ratio_at(new: list[Deployment], old: list[Deployment], speed: float) -> float | None:
    ours, theirs = best_at(new, speed), best_at(old, speed)
    return ours / theirs if ours and theirs else None


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("|" + "".join(f" {cell} |" if cell else " |" for cell in row), flush=True)
    print()
