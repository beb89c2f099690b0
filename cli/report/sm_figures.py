"""The measurements of the SM that come with the package, so that a report needs no simulator."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...common.files import read_json_object
from ...common.schema import Document, validate
from ...common.table_errors import Errors

SHIPPED_PATH = Path(__file__).with_suffix(".json")
# The kernel is flash attention over one head. Two query tiles show how one tile's end overlaps the next one's start.
QUERIES, KEYS, HEAD_DIM = 256, 768, 128


class Stretch(NamedTuple):
    """Cycles in which an engine's state does not change."""

    cycles: int
    state: str
    barrier: str | None


class Timeline(Document):
    preset: str
    sparse: bool
    """Whether the kernel keeps two of every four scores."""
    cycles: int
    engines: dict[str, list[Stretch]]
    """Each engine's stretches follow each other from cycle 0, and cover the whole run."""


class SmFigures(Document):
    timelines: list[Timeline]
    b200_errors: dict[str, Errors]
    """The RTL's errors on the reference tables, by what was measured."""

    def timeline(self, preset: str, *, sparse: bool = False) -> Timeline:
        return next(each for each in self.timelines if (each.preset, each.sparse) == (preset, sparse))


@cache
def shipped_sm_figures() -> SmFigures:
    """`make sm-figures` writes them, and a test holds them to the RTL."""
    return validate(SmFigures, read_json_object(SHIPPED_PATH), SHIPPED_PATH)
