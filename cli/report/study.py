"""What a report is about, and the sweeps that several of its sections share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ...common.blocks_file import BlocksFile
from ...common.errors import InputError
from ...common.files import PathLike
from ...system_model.commands.options import InferenceOptions, Lengths, ModelAndSystem
from ...system_model.commands.scenario import Scenario
from ...system_model.commands.sweep import SweepResult, sweep
from ...system_model.constants.calibration_file import CalibrationFile, shipped_calibration
from ...system_model.costs.settings import EngineSettings
from ...system_model.hardware.catalog import load_system
from ...system_model.hardware.schema import System
from ...system_model.models.catalog import load_model
from ...system_model.workloads.trace_options import DEFAULT_TRACE_OPTIONS, TraceOptions
from .content import without_folders
from .signoff_files import Signoff
from .verification_file import Verification

# The first of these that is not the chosen system is what the headline compares it with.
RIVALS = ("gb200-nvl72", "gb300-nvl72", "vr-nvl72")


@dataclass(frozen=True)
class Contender:
    name: str
    options: dict[str, Any]
    """Those that `sweep`, `estimate` and `ablate` all take."""
    swept: SweepResult | None
    why_not: str = ""


@dataclass(frozen=True)
class Study:
    model: PathLike = ModelAndSystem.model
    system: PathLike | System = ModelAndSystem.system
    dtype: str | None = None
    isl: int = Lengths.isl
    osl: int = Lengths.osl
    engine_settings: EngineSettings = field(default_factory=EngineSettings)
    trace: PathLike | None = None
    trace_options: TraceOptions = DEFAULT_TRACE_OPTIONS
    measured: Path | None = None
    models: list[Path] | None = None
    verification: Verification | None = None
    signoff: Signoff = field(default_factory=Signoff)
    blocks: BlocksFile | None = None
    rival_blocks: Mapping[str, BlocksFile] = field(default_factory=dict)
    calibration: CalibrationFile = field(default_factory=shipped_calibration)

    def __post_init__(self) -> None:
        """Refuses bad input here, so that what fails later is only a section that does not apply."""
        with self.scenario.noting_refusals(self.isl + self.osl):
            self.scenario.precision(self.scenario.device())
        if self.measured is not None and not self.measured.is_dir():
            raise InputError(f"{self.measured} is not a folder of measured tables")
        if self.measured is not None and not self.measured_tables:
            raise InputError(f"{self.measured} holds no CSV files")

    @cached_property
    def measured_tables(self) -> list[Path]:
        inside = self.measured.glob("[!.]*") if self.measured else ()
        return sorted(path for path in inside if path.suffix.lower() in (".csv", ".tsv"))

    @cached_property
    def hardware(self) -> System:
        return load_system(self.system)

    @cached_property
    def model_name(self) -> str:
        return self.scenario.model.name

    @cached_property
    def chosen(self) -> Contender:
        name = self.hardware.name
        is_namesake = name in RIVALS and load_system(name) != self.hardware
        return self._contender(f"{name} (your file)" if is_namesake else name, self.system, self.blocks)

    @cached_property
    def rivals(self) -> list[Contender]:
        return [self._contender(name, name, self.rival_blocks.get(name)) for name in RIVALS if name != self.chosen.name]

    @cached_property
    def scenario(self) -> Scenario:
        inference = InferenceOptions(**vars(self.engine_settings))
        return Scenario(load_model(self.model), self.hardware, self.blocks, self.calibration, self.dtype, inference)

    @cached_property
    def model_notes(self) -> list[str]:
        return list(self.scenario.model_notes(self.isl + self.osl))

    def apart_from_summary(self, notes: Iterable[str]) -> list[str]:
        """Every result repeats the notes on the model and on the blocks file, and the page says them once."""
        repeated = [*self.scenario.hardware_notes, *self.model_notes]
        return [note for note in notes if note not in repeated]

    def _contender(self, name: str, system: PathLike | System, blocks: BlocksFile | None) -> Contender:
        options: dict[str, Any] = {"model": self.model, "system": system, "dtype": self.dtype, "blocks": blocks}
        options |= {"isl": self.isl, "osl": self.osl, "calibration": self.calibration, **vars(self.engine_settings)}
        try:
            swept = sweep(**options)
        except InputError as error:
            return Contender(name, options, None, without_folders(str(error)))
        return Contender(name, options, swept) if swept.best else Contender(name, options, None, "no deployment runs")
