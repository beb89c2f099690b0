"""The calibration file, and which of its constants a GPU or an engine gets."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

from pydantic import Field

from ...common.errors import InputError, unknown_name
from ...common.files import PathLike, read_json_object, write_text
from ...common.schema import Document, require_version, validate
from ...common.table_errors import Errors
from .fitted import Fitted
from .fitted_energy import Energy, Mxfp8Kernels

VERSION = 1
SHIPPED_PATH = Path(__file__).with_name("shipped.json")
LINEAGE = ("hopper", "blackwell", "blackwell-ultra", "rubin")
_OF_MATMULS = ("tensor_share", "feed_bytes_per_cycle", "idle_wave_share")
RETIRED = {
    "stream": ("launch_us",),
    "gemm": _OF_MATMULS,
    "experts": (*_OF_MATMULS, "launch_us"),
    "attention_loop": ("unit_efficiency", "staging_cycles_per_element"),
    "attention_prefill": ("launch_us",),
    "attention_decode": ("launch_us",),
    "attention_decode_loop": ("unit_efficiency", "l2_resident_mb"),
    "engine": ("attention_efficiency", "matmul_excess_share", "expert_excess_share", "launch_share", "piggyback_share"),
    "training": ("sustained_share",),
}
"""By family, the constants that stored files may hold. They stood for time that the model now works out."""

FittedT = TypeVar("FittedT", bound=Fitted)


class Evidence(Document):
    """What one kind of table gave the fit."""

    errors: dict[str, Errors]
    """The errors of each measured column."""
    cross_validated: bool
    ranges: dict[str, tuple[float, float]]
    """The least and the greatest value of each numeric column."""
    labels: dict[str, list[str]]
    """The values of each text column."""


class CalibrationFile(Document):
    """The constants that `calibrate` fitted, with the evidence of each kind of table."""

    version: int = VERSION
    constants: dict[str, dict[str, dict[str, Annotated[float, Field(gt=0)]]]] = Field(default_factory=dict)
    """By family (`family.variant` if it has variants), then by architecture or engine, then by name."""
    tables: dict[str, Evidence] = Field(default_factory=dict)

    def save(self, path: PathLike) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n")


class Slot(NamedTuple):
    """One set of constants."""

    kind: type[Fitted]
    variant: str
    owner: str

    @property
    def family(self) -> str:
        return f"{self.kind.family}.{self.variant}" if self.variant else self.kind.family


class Calibration:
    """Hands out constants, and remembers which were asked for, so that a result can say where they came from."""

    def __init__(self, file: CalibrationFile, trial: Mapping[Slot, Fitted] = {}) -> None:
        self.file = file
        self.used: dict[Slot, Fitted] = dict(trial)

    def get(self, kind: type[FittedT], owner: str = "all", variant: str = "") -> FittedT:
        slot = Slot(kind, variant, "all" if kind.scope == "all" else owner)
        if slot not in self.used:
            source = self.source(slot)
            self.used[slot] = kind() if source is None else _checked(slot, self.file.constants[slot.family][source])
        return self.used[slot]  # pyright: ignore[reportReturnType]

    def source(self, slot: Slot) -> str | None:
        """Whose values the slot takes: its own, its nearest ancestor's, or failing those a descendant's."""
        known = self.file.constants.get(slot.family, {})
        candidates = [slot.owner]
        if slot.owner in LINEAGE:
            index = LINEAGE.index(slot.owner)
            candidates = [*LINEAGE[index::-1], *LINEAGE[index + 1 :]]
        return next((owner for owner in candidates if owner in known), None)

    def notes(self) -> list[str]:
        inherited: dict[tuple[str, str], list[str]] = {}
        unfitted = []
        for slot in self.used:
            source = self.source(slot)
            if source is None:
                unfitted.append(slot.family)
            elif source != slot.owner:
                inherited.setdefault((slot.owner, source), []).append(self._name_in_notes(slot, source))
        notes = [
            f"No {owner} GPU was measured for {', '.join(sorted(set(families)))}; it inherits {source}'s constants"
            f"{_passed_over(owner, source)}."
            for (owner, source), families in inherited.items()
        ]
        if unfitted:
            notes.append(f"Assumed, not fitted: the constants of {', '.join(sorted(set(unfitted)))}.")
        return notes + retired_notes(self.file)

    def _name_in_notes(self, slot: Slot, source: str) -> str:
        """The family's name, with the variant's if the slot's owner takes other variants from someone else."""
        of_family = (name.partition(".") for name in self.file.constants)
        variants = [variant for family, _, variant in of_family if family == slot.kind.family]
        is_whole = all(self.source(slot._replace(variant=variant)) == source for variant in variants)
        return slot.kind.family if is_whole else slot.family


def _passed_over(owner: str, source: str) -> str:
    """A clause on the nearer ancestors that have no constants to hand down."""
    between = LINEAGE[LINEAGE.index(source) + 1 : LINEAGE.index(owner)]
    return f", since none were fitted for {' or '.join(reversed(between))}" if between else ""


def retired_notes(file: CalibrationFile) -> list[str]:
    held = {
        (with_variant.partition(".")[0], name)
        for with_variant, owners in file.constants.items()
        for values in owners.values()
        for name in values
    }
    names = [f"{family}.{name}" for family, retired in RETIRED.items() for name in retired if (family, name) in held]
    if not names:
        return []
    return [
        f"These constants of the calibration no longer apply: {', '.join(names)}. The shipped values of those that "
        "took their place are used. The others were fitted beside them, so run `calibrate` on your tables again."
    ]


def _checked(slot: Slot, values: Mapping[str, float]) -> Fitted:
    limits, retired = slot.kind.limits(), RETIRED.get(slot.kind.family, ())
    if any(name in values for name in retired):
        shipped = Calibration(shipped_calibration()).get(slot.kind, slot.owner, slot.variant)
        values = vars(shipped) | {name: value for name, value in values.items() if name not in retired}
    for name, value in values.items():
        if name not in limits:
            raise InputError(f"calibration, {slot.family}: {unknown_name('constant', name, limits)}")
        low, high = limits[name]
        if not low <= value <= high:
            raise InputError(f"calibration, {slot.family}: {name} must be from {low:g} to {high:g}, not {value:g}")
    return slot.kind(**values)


def _read(path: PathLike) -> CalibrationFile:
    document = read_json_object(path)
    require_version(document, VERSION, path)
    return validate(CalibrationFile, document, path)


@cache
def shipped_calibration() -> CalibrationFile:
    return _read(SHIPPED_PATH)


def load_calibration(source: PathLike | CalibrationFile | None) -> Calibration:
    if source is None:
        return Calibration(shipped_calibration())
    if isinstance(source, CalibrationFile):
        return Calibration(source)
    # A file from before any power was fitted takes the shipped energies, which are far better than the defaults.
    file, shipped = _read(source), shipped_calibration().constants
    energies = {kind.family: shipped[kind.family] for kind in (Energy, Mxfp8Kernels) if kind.family in shipped}
    return Calibration(file.model_copy(update={"constants": energies | file.constants}))
