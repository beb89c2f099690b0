"""What `explore` returns. Its JSON has the same keys."""

from dataclasses import dataclass
from pathlib import Path

from ...common.presets import Setting
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ...system_model.inference.frontier import Point


@dataclass(frozen=True)
class DesignPoint:
    """One design at its best deployment. The figures of serving are None if no deployment meets the limits."""

    overrides: dict[str, Setting]
    sms: int
    area_mm2: float
    """The area of all the SMs, in the cell library's process."""
    sm_area_mm2: dict[str, float]
    """The area of one SM, by part."""
    period_ps: float
    clock_ghz: float
    """The full clock, which the power limit may lower."""
    pj_per_op: dict[str, float]
    """The energy of an operation in the cell library, by build."""
    tokens_per_s_per_gpu: float | None
    tokens_per_joule: float | None
    tokens_per_s_per_mw: float | None
    tokens_per_s_per_user: float | None
    gpu_power_w: float | None
    deployments: list[Point]
    """The frontier of its sweep, which ends with the best."""

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={str(value).lower()}" for name, value in self.overrides.items())


@dataclass(frozen=True)
class Exploration(Result):
    """Designs of the blocks, compared at equal area and power."""

    model: str
    system: str
    dtype: str
    area_budget_mm2: float
    """The area of the SMs of the system's own GPU."""
    power_limit_w: float
    points: list[DesignPoint]
    """Every design that was tried."""
    frontier: list[DesignPoint]
    """The designs that no other beats in both tokens/s per GPU and tokens per joule, with the fastest last."""
    power_status: str
    files: list[Path]
    notes: list[str]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""

    def to_rows(self) -> list[FlatRow]:
        """A row for each design of `points`, with a column for each override. `on_frontier` marks the frontier."""
        scenario = self._figures("model", "system", "dtype", "power_status")
        return [scenario | row_of(point) | {"on_frontier": point in self.frontier} for point in self.points]

    def _short_form(self) -> ShortForm:
        varied = dict.fromkeys(f"overrides.{name}" for point in self.points for name in point.overrides)
        columns = (*varied, "sms", "tokens_per_s_per_gpu", "tokens_per_joule", "on_frontier")
        title = f"Designs for {self.model} {self.dtype} on {self.system}"
        return ShortForm(title, self._figures("area_budget_mm2", "power_limit_w"), self.to_rows(), columns)
