"""What a section is made of. All of it is plain text: only the template and `charts` write markup."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

_FOLDERS = re.compile(r"""(?<![\w<.)])/(?:[^/\n:,'"]+/)+""")
MECHANISM_LABELS = {
    "doubled_k": "doubled K",
    "exp_rate": "faster exponentials",
    "sparse_attention": "2:4 attention (lossy)",
    "counted_writes": "counted writes",
    "tma_override": "TMA override",
    "tile_launch": "tile launch",
    "hbm": "HBM bandwidth",
    "nvlink": "NVLink bandwidth",
    "all_but_sparse_attention": "all but 2:4, at once",
}


class Tile(NamedTuple):
    value: str
    label: str
    detail: str


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[int]
    """The columns that are set right."""
    folded: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    figure: dict[str, Any]
    """Plotly's data and layout."""
    legend: dict[str, str]
    """Colours, by name."""


@dataclass(frozen=True)
class Section:
    title: str
    """States the finding."""
    lead: str = ""
    tiles: Sequence[Tile] = ()
    charts: Sequence[Chart] = ()
    small_charts: bool = False
    tables: Sequence[Table] = ()
    notes: Sequence[str] = field(default_factory=tuple)
    tone: Literal["plain", "absent", "failed"] = "plain"


def does_not_apply(title: str, why: str) -> Section:
    return Section(title, f"Why: {without_folders(why)}.", tone="absent")


def without_folders(message: str) -> str:
    """The page gets forwarded, so a message's absolute paths are cut down to the file's name."""
    return _FOLDERS.sub("", message)


def figure(value: float | None) -> str:
    """Three significant digits, or all of the whole ones."""
    if value is None:
        return "none"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if abs(value) >= 1e-3 else f"{value:.3f}"


def spoken(name: str) -> str:
    return name.replace("_", " ")
