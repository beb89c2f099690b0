"""A model on a system, loaded and checked once. `estimate`, `sweep`, `ablate`, `serve_trace` and `train` start here."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Self

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.errors import InputError
from ..constants.calibration_file import Calibration, CalibrationFile, load_calibration
from ..constants.fitted_engines import Drafter
from ..costs.device import Device
from ..costs.launch import PERSISTENT_BOUND
from ..costs.settings import DeviceSettings
from ..forward.precision import choose_precision, precision_notes
from ..forward.settings import WorkerSettings
from ..hardware.catalog import load_system
from ..hardware.given_figures import unused_figures
from ..hardware.notes import hardware_notes
from ..hardware.schema import System
from ..inference.speculation import Speculation
from ..models.catalog import load_model
from ..models.dtypes import Precision
from ..models.model import Model, context_notes
from .options import InferenceOptions, ScenarioOptions
from .refusals import noting_refusals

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
    """Training has only the power cap of these options, and leaves the rest at their defaults."""

    @classmethod
    def load(cls, options: ScenarioOptions) -> Self:
        known = InferenceOptions.__dataclass_fields__
        return cls(
            system=load_system(options.system),
            blocks=given_blocks(options.blocks),
            calibration=load_calibration(options.calibration).file,
            model=load_model(options.model),
            dtype=options.dtype,
            inference=InferenceOptions(**{name: value for name, value in vars(options).items() if name in known}),
        )

    def device(self, system: System | None = None, calibration: Calibration | None = None) -> Device:
        """A GPU of this system or of another. Devices that share a `calibration` share its record of what was used."""
        calibration = calibration or Calibration(self.calibration)
        return Device(system or self.system, self.blocks, calibration, self.inference.group(DeviceSettings))

    def precision(self, device: Device) -> Precision:
        return choose_precision(self.model, device, self.dtype, self.inference.moe_dtype, self.inference.kv_dtype)

    @property
    def speculation(self) -> Speculation:
        options, falloff = self.inference, self.inference.acceptance_falloff
        if falloff is None:
            falloff = Calibration(self.calibration).get(Drafter).falloff
        return Speculation(options.draft_tokens, options.acceptance, falloff)

    @property
    def worker_settings(self) -> WorkerSettings:
        options = self.inference
        return WorkerSettings(options.chunk_tokens, options.redundant_experts, drafts=options.draft_tokens > 0)

    def drafting(self, draft_tokens: int) -> Self:
        return replace(self, inference=replace(self.inference, draft_tokens=draft_tokens))

    @property
    def hardware_notes(self) -> list[str]:
        return hardware_notes(self.blocks, self.system)

    @property
    def unused(self) -> list[str]:
        return unused_figures(self.blocks, self.system)

    def model_notes(self, context: int) -> Iterator[str]:
        """What there is to say of serving this model with sequences of up to `context` tokens."""
        yield from self.model.notes
        with suppress(InputError):  # a format that the GPU lacks is refused elsewhere
            device = self.device()
            yield from precision_notes(self.model, device, self.precision(device))
        yield from context_notes(self.model, context)

    def noting_refusals(self, context: int) -> AbstractContextManager[None]:
        return noting_refusals(lambda: (*self.hardware_notes, *self.model_notes(context)))

    def serving_notes(self, context: int) -> Iterator[str]:
        """Every command that serves the model gives these."""
        options = self.inference
        yield from self.hardware_notes
        yield from self.model_notes(context)
        for name in ("moe_dtype", "redundant_experts", "load_balancing"):
            if getattr(options, name) and not self.model.has_experts:
                yield f"{name} has no effect, since {self.model.name} has no experts."
        if options.sparse_attention:
            yield _LOSSY
        if options.launch == "persistent":
            yield PERSISTENT_BOUND
        if options.draft_tokens:
            yield f"Assumed: {self.speculation}."
            return
        for name in ("acceptance", "acceptance_falloff"):
            if getattr(options, name) != getattr(InferenceOptions, name):
                yield f"{name} has no effect without draft_tokens."
