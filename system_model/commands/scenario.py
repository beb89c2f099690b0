"""A model on a system, loaded and checked once. `estimate`, `sweep`, `ablate`, `serve_trace` and `train` start here."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import Self

from ...common.arguments import as_list
from ...common.blocks_file import BlocksFile, given_blocks
from ...common.errors import InputError, require_choice
from ..constants.calibration_file import Calibration, CalibrationFile, load_calibration
from ..constants.fitted_engines import Drafter
from ..costs.device import Device
from ..costs.launch import PERSISTENT_BOUND
from ..costs.settings import DeviceSettings
from ..forward.precision import choose_precision, precision_notes
from ..forward.settings import WorkerSettings
from ..hardware.catalog import load_system
from ..hardware.changes import (
    MECHANISMS,
    assumption_notes,
    blocks_assuming,
    blocks_of,
    blocks_without,
    is_rubin,
    read_assumptions,
    system_without,
)
from ..hardware.figure_effects import Figure
from ..hardware.given_figures import unused_figures
from ..hardware.notes import hardware_notes
from ..hardware.plausibility import system_warnings
from ..hardware.schema import System
from ..inference.speculation import Speculation
from ..models.catalog import load_model
from ..models.dtypes import Precision
from ..models.model import Model, context_notes
from .options import HardwareChanges, InferenceOptions, ScenarioOptions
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
    assumed: dict[Figure, float] = field(default_factory=dict)
    """Figures that take the place of those in `blocks`, or of the shipped ones."""
    missing: tuple[str, ...] = ()
    """The mechanisms that are Blackwell's."""

    @classmethod
    def load(cls, options: ScenarioOptions) -> Self:
        known = InferenceOptions.__dataclass_fields__
        scenario = cls(
            system=load_system(options.system),
            blocks=given_blocks(options.blocks),
            calibration=load_calibration(options.calibration).file,
            model=load_model(options.model),
            dtype=options.dtype,
            inference=InferenceOptions(**{name: value for name, value in vars(options).items() if name in known}),
        )
        return scenario.changed(options) if isinstance(options, HardwareChanges) else scenario

    def changed(self, changes: HardwareChanges) -> Self:
        assumed = read_assumptions(as_list(changes.assume), self.blocks, self.system)
        return replace(self, assumed=assumed).without(as_list(changes.without))

    def without(self, mechanisms: Sequence[str]) -> Self:
        """The scenario with Blackwell's blocks and figures for these mechanisms. The SMs and the clock stay."""
        if not mechanisms:
            return self
        for name in mechanisms:
            require_choice("without", name, MECHANISMS)
        if not is_rubin(self.system):
            raise InputError(f"{self.system.name}'s GPU is no Rubin, so it has no mechanism to go without")
        inference = self.inference
        if "tile_launch" in mechanisms and inference.launch == "tile":
            inference = replace(inference, launch="dependent")
        missing = tuple(dict.fromkeys((*self.missing, *mechanisms)))
        return replace(self, system=system_without(self.system, mechanisms), inference=inference, missing=missing)

    @property
    def _assumed_blocks(self) -> BlocksFile | None:
        return blocks_assuming(self.blocks, self.system, self.assumed)

    @property
    def blocks_in_use(self) -> BlocksFile | None:
        """`blocks`, after `assumed` and `missing` have changed them."""
        return blocks_without(self._assumed_blocks, self.missing)

    def device(self, system: System | None = None, calibration: Calibration | None = None) -> Device:
        """A GPU of this system or of another. Devices that share a `calibration` share its record of what was used."""
        system, calibration = system or self.system, calibration or Calibration(self.calibration)
        # A prefill pool of another generation keeps its own blocks.
        is_changed = system.parts.gpu.preset == self.system.parts.gpu.preset
        blocks = self.blocks_in_use if is_changed else self.blocks
        return Device(system, blocks, calibration, self.inference.group(DeviceSettings))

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
        return list(dict.fromkeys([*hardware_notes(self.blocks, self.system), *self._change_notes()]))

    def _change_notes(self) -> Iterator[str]:
        if self.assumed:
            blocks = self._assumed_blocks
            yield from system_warnings(self.system, blocks)
            yield from assumption_notes(self.blocks, self.system, self.assumed, unused_figures(blocks, self.system))
        if self.missing:
            yield f"These mechanisms are replaced by Blackwell's versions: {', '.join(self.missing)}."
            if "tile_launch" in self.missing and self.inference.launch == "dependent":
                yield "Without tile_launch, a launch of tile runs as dependent."
            given = {*(self.blocks.blocks if self.blocks else ()), *(block for block, _ in self.assumed)}
            if replaced := [block for block in blocks_of(self.missing) if block in given]:
                yield f"So the figures that were given or assumed for {' and '.join(replaced)} have no effect."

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
