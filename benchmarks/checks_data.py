"""The tables of measured/checks, and the models that they name."""

import csv
from pathlib import Path
from typing import NamedTuple

Row = dict[str, str]
SYSTEMS = {"rubin": "vr-nvl72-revised", "gb300": "gb300-nvl72", "gb200": "gb200-nvl72"}


class Data(NamedTuple):
    folder: Path

    def table(self, name: str) -> Path:
        return self.folder / "measured" / "checks" / f"{name}.csv"

    def rows(self, name: str) -> list[Row]:
        return read_rows(self.table(name))

    def model(self, name: str) -> Path:
        path = self.folder / "models" / name
        return path if path.is_dir() else self.folder / "more_models" / name


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def system_of(row: Row) -> str:
    return SYSTEMS.get(row["gpu"], row["gpu"])


def gpu_name(row: Row) -> str:
    return "Rubin" if row["gpu"] == "rubin" else row["gpu"].upper()


def percent(ratio: float) -> str:
    """The signed error of a figure that is `ratio` times the measured one."""
    error = round(100 * (ratio - 1))
    return f"{error:+}%" if error else "0%"


def beside(ours: float, measured: float, spec: str) -> str:
    return f"{ours:{spec}} ({percent(ours / measured)})"
