"""What a report is about, and the sweeps that several of its sections share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from ...common.block_schemas import is_built_in
from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError, ToolError
from ...system_model.commands.lengths import Requests, requests_of
from ...system_model.commands.options import HardwareChanges, InferenceOptions, SweepOptions
from ...system_model.commands.scenario import Scenario
from ...system_model.commands.sweep import SweepResult, sweep_scenario
from ...system_model.hardware.catalog import load_system
from ...system_model.hardware.given_figures import replacement_notes
from ..command_line import flag
from .content import without_folders
from .measured_folder import MeasuredFolder, read_measured_folder
from .options import ReportOptions
from .signoff_files import Signoff, read_signoff
from .verification_file import Verification, given_verification

# The first of these that is not the chosen system is what the headline compares it with.
RIVALS = ("gb200-nvl72", "gb300-nvl72", "vr-nvl72")
# These ask for one of Rubin's mechanisms. A rival that lacks it still competes, without it.
_NEEDING_A_MECHANISM = ("sparse_attention", "launch")
_OVER_THE_LIMITS, _NONE_RUNS = "no deployment meets the latency limits", "no deployment runs"
_NO_EFFECT = "no effect"


@dataclass(frozen=True)
class Contender:
    name: str
    options: dict[str, Any]
    """The arguments of its `sweep`."""
    swept: SweepResult | None
    why_not: str = ""
    notes: Sequence[str] = ()
    """What the frontier's section says of it."""


@dataclass(frozen=True)
class Study:
    options: ReportOptions = field(default_factory=ReportOptions)
    rival_blocks: Mapping[str, BlocksFile] = field(default_factory=dict)
    verification_origin: str | None = None

    def check(self) -> None:
        """Refuses bad input, so that what fails later is only a section that does not apply."""
        _ = self.verification, self.signoff, self.measured
        with self.scenario.noting_refusals(self.requests.longest):
            self.scenario.precision(self.scenario.device())
        # A refusal that no system changes by a word is the fault of the options.
        why_not = self.chosen.why_not
        if why_not not in ("", _OVER_THE_LIMITS, _NONE_RUNS) and all(each.why_not == why_not for each in self.rivals):
            raise InputError(why_not)

    @cached_property
    def verification(self) -> Verification | None:
        return given_verification(self.options.verification, self.verification_origin)

    @cached_property
    def signoff(self) -> Signoff:
        return read_signoff(self.options.signoff)

    @cached_property
    def measured(self) -> MeasuredFolder | None:
        return read_measured_folder(self.options)

    @cached_property
    def sweep_options(self) -> dict[str, Any]:
        return {each.name: getattr(self.options, each.name) for each in fields(SweepOptions) if each.name != "output"}

    @cached_property
    def scenario(self) -> Scenario:
        return Scenario.load(self.options)

    @cached_property
    def requests(self) -> Requests:
        return requests_of(self.options, self.scenario.model)

    @property
    def model_name(self) -> str:
        return self.scenario.model.name

    @property
    def preset(self) -> str:
        return self.scenario.system.parts.gpu.preset

    @cached_property
    def timings(self) -> dict[str, BlockTiming]:
        """The blocks of the chosen system's GPU, after `blocks`, `assume` and `without`."""
        blocks = self.scenario.blocks_in_use
        entries = blocks.blocks if blocks else {}
        given = {name: timing for name, timing in entries.items() if is_built_in(name, timing.parameters)}
        return {name: given.get(name, timing) for name, timing in shipped_blocks(self.preset).blocks.items()}

    @property
    def changed_blocks(self) -> list[str]:
        return [name for name, timing in shipped_blocks(self.preset).blocks.items() if self.timings[name] != timing]

    @cached_property
    def chosen(self) -> Contender:
        name = self.scenario.system.name
        if self.scenario.assumed or self.scenario.missing:
            name += " (changed)"
        elif name in RIVALS and load_system(name) != self.scenario.system:
            name += " (your file)"
        return self._contender(name, self.sweep_options, self.scenario)

    @cached_property
    def rivals(self) -> list[Contender]:
        return [self._rival(name) for name in RIVALS if name != self.chosen.name]

    def sweep(self, scenario: Scenario) -> SweepResult:
        """The report's search, on another scenario too."""
        return sweep_scenario(scenario, SweepOptions(**self.sweep_options), self.requests)

    @cached_property
    def summary_notes(self) -> list[str]:
        """What holds of the whole scenario: its model, lengths and hardware, and the options that change nothing."""
        swept, scenario = self.chosen.swept, self.scenario
        drafts = swept.best.draft_tokens if swept and swept.best else self.options.max_draft_tokens
        notes = [*scenario.drafting(drafts or self.options.draft_tokens).serving_notes(self.requests.longest)]
        notes += self.requests.notes
        if swept:
            notes = [note for note in swept.notes if note in notes or _NO_EFFECT in note]
        return [self._forwardable(note) for note in notes if note not in self.blocks_notes]

    @cached_property
    def blocks_notes(self) -> list[str]:
        return replacement_notes(self.scenario.system, self.scenario.blocks)

    def apart_from_summary(self, notes: Iterable[str]) -> list[str]:
        """Every result repeats the notes on the scenario and on the blocks file, and the page says them once."""
        repeated = [*self.summary_notes, *self.blocks_notes]
        return [note for note in map(self._forwardable, notes) if note not in repeated]

    def _forwardable(self, note: str) -> str:
        lengths = self.options.lengths
        return note if lengths is None else note.replace(f"in {lengths}", f"in {Path(lengths).name}")

    def _rival(self, name: str) -> Contender:
        options = self.sweep_options | vars(HardwareChanges()) | {"system": name, "blocks": self.rival_blocks.get(name)}
        scenario, notes = Scenario.load(SweepOptions(**options)), []
        for option in _NEEDING_A_MECHANISM:
            try:
                replace(scenario, inference=InferenceOptions(**{option: options[option]})).device()
            except InputError as error:
                notes.append(f"{name} runs without {flag(option)}: {error}.")
                options[option] = getattr(InferenceOptions, option)
                scenario = replace(scenario, inference=replace(scenario.inference, **{option: options[option]}))
        rival = self._contender(name, options, scenario)
        idle = self.apart_from_summary(note for note in rival.swept.notes if _NO_EFFECT in note) if rival.swept else []
        return replace(rival, notes=[*notes, *(f"On {name}: {note}" for note in idle)])

    def _contender(self, name: str, options: dict[str, Any], scenario: Scenario) -> Contender:
        try:
            swept = self.sweep(scenario)
        except ToolError:  # such as a scheduler that does not answer
            raise
        except InputError as error:
            return Contender(name, options, None, without_folders(str(error)))
        if swept.best:
            return Contender(name, options, swept)
        is_limited = min(self.options.max_ttft_ms, self.options.max_tpot_ms) < inf
        return Contender(name, options, None, _OVER_THE_LIMITS if is_limited else _NONE_RUNS)
