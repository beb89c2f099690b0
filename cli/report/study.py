"""What a report is about, and the sweeps that several of its sections share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ...common.blocks_file import BlocksFile
from ...common.errors import InputError
from ...common.files import PathLike
from ...system_model.commands.options import Lengths, ModelAndSystem
from ...system_model.commands.sweep import SweepResult, sweep
from ...system_model.constants.calibration_file import Calibration, CalibrationFile, shipped_calibration
from ...system_model.costs.device import Device
from ...system_model.forward.precision import choose_precision
from ...system_model.hardware.catalog import load_system
from ...system_model.hardware.given_figures import replacement_notes
from ...system_model.hardware.schema import System
from ...system_model.models.catalog import load_model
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
    trace: PathLike | None = None
    measured: Path | None = None
    models: Path | None = None
    verification: Verification | None = None
    signoff: Signoff = field(default_factory=Signoff)
    blocks: BlocksFile | None = None
    rival_blocks: Mapping[str, BlocksFile] = field(default_factory=dict)
    calibration: CalibrationFile = field(default_factory=shipped_calibration)

    def __post_init__(self) -> None:
        """Refuses bad input here, so that what fails later is only a section that does not apply."""
        device = Device(self.hardware, self.blocks, Calibration(self.calibration))
        choose_precision(load_model(self.model), device, self.dtype, None, None)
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
        return load_model(self.model).name

    @cached_property
    def chosen(self) -> Contender:
        name = self.hardware.name
        is_namesake = name in RIVALS and load_system(name) != self.hardware
        return self._contender(f"{name} (your file)" if is_namesake else name, self.system, self.blocks)

    @cached_property
    def rivals(self) -> list[Contender]:
        return [self._contender(name, name, self.rival_blocks.get(name)) for name in RIVALS if name != self.chosen.name]

    def apart_from_blocks(self, notes: Iterable[str]) -> list[str]:
        """Every result repeats what the blocks file replaced, and the page says it once."""
        repeated = replacement_notes(self.hardware, self.blocks)
        return [note for note in notes if note not in repeated]

    def _contender(self, name: str, system: PathLike | System, blocks: BlocksFile | None) -> Contender:
        options: dict[str, Any] = {"model": self.model, "system": system, "dtype": self.dtype, "blocks": blocks}
        options |= {"isl": self.isl, "osl": self.osl, "calibration": self.calibration}
        try:
            swept = sweep(**options)
        except InputError as error:
            return Contender(name, options, None, without_folders(str(error)))
        return Contender(name, options, swept) if swept.best else Contender(name, options, None, "no deployment runs")
