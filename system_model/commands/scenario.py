"""A model on a system, loaded and checked once. `estimate`, `sweep`, `ablate`, `serve_trace` and `train` start here."""

from dataclasses import dataclass
from typing import Self

from ...common.blocks_file import BlocksFile, given_blocks
from ..constants.calibration_file import Calibration, CalibrationFile, load_calibration
from ..costs.device import Device
from ..costs.settings import KernelSettings
from ..forward.precision import choose_precision
from ..hardware.catalog import load_system
from ..hardware.given_figures import replacement_notes, unused_figures
from ..hardware.plausibility import system_warnings
from ..hardware.schema import System
from ..inference.phases import Speculation
from ..models.catalog import load_model
from ..models.dtypes import Precision
from ..models.model import Model
from .options import InferenceOptions, ScenarioOptions

_LOSSY = "2:4 attention is on. It is lossy: half the scores are dropped, which changes the model's output."


@dataclass(frozen=True)
class Scenario:
    """It holds no file's name, so a variant made by `dataclasses.replace` reads nothing again."""

    model: Model
    system: System
    blocks: BlocksFile | None
    calibration: CalibrationFile
    dtype: str | None
    inference: InferenceOptions
    """Training has none of these options, and leaves them at their defaults."""

    @classmethod
    def load(cls, options: ScenarioOptions) -> Self:
        return cls(
            system=load_system(options.system),
            blocks=given_blocks(options.blocks),
            calibration=load_calibration(options.calibration).file,
            model=load_model(options.model),
            dtype=options.dtype,
            inference=options.group(InferenceOptions) if isinstance(options, InferenceOptions) else InferenceOptions(),
        )

    def device(self, system: System | None = None, calibration: Calibration | None = None) -> Device:
        """A GPU of this system or of another. Devices that share a `calibration` share its record of what was used."""
        calibration = calibration or Calibration(self.calibration)
        return Device(system or self.system, self.blocks, calibration, self.inference.group(KernelSettings))

    def precision(self, device: Device) -> Precision:
        return choose_precision(self.model, device, self.dtype, self.inference.moe_dtype, self.inference.kv_dtype)

    @property
    def speculation(self) -> Speculation:
        return Speculation(self.inference.draft_tokens, self.inference.acceptance)

    @property
    def blocks_notes(self) -> list[str]:
        """What is odd about the system's figures, and what the blocks file changes."""
        return [*system_warnings(self.system, self.blocks), *replacement_notes(self.system, self.blocks)]

    @property
    def unused(self) -> list[str]:
        return unused_figures(self.blocks, self.system)

    @property
    def lossy_notes(self) -> list[str]:
        return [_LOSSY] if self.inference.sparse_attention else []
