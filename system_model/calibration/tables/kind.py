"""What each kind of table provides to `predict` and `calibrate`."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from ....common.blocks_file import BlocksFile
from ....common.table import Kind, Row
from ...constants.calibration_file import Calibration, FittedT, Slot
from ...constants.fitted import Fitted
from ...costs.cost import Cost
from ...costs.device import Device
from ...costs.energy import Work
from ...costs.settings import DEFAULT_SETTINGS, DeviceSettings
from ...hardware.catalog import load_system
from ...hardware.given_figures import unused_figures
from ...hardware.schema import System
from ...models.catalog import load_model
from ...models.model import Model, context_notes

CountOrZero = Annotated[int, Field(ge=0, le=10**13)]

_SYSTEM_OF_GPU = {"rubin": "vr-nvl72-revised", "gb300": "gb300-nvl72", "gb200": "gb200-nvl72"}


RowT = TypeVar("RowT", bound=Row)

Predictor = Callable[[Calibration], np.ndarray]
"""Gives [rows, measured columns], in those columns' units. A fit calls it hundreds of times."""


class Context:
    """Finds a row's hardware and model, once each, and gathers what there is to say of the models."""

    def __init__(
        self,
        calibration: Calibration,
        models: Sequence[Path] = (),
        blocks: BlocksFile | None = None,
        settings: DeviceSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.calibration, self.blocks, self.systems = calibration, blocks, dict[str, System]()
        self._folders, self._settings = models, settings
        self._devices: dict[tuple[str, str], Device] = {}
        self._models: dict[str, Model] = {}
        self._notes: dict[str, None] = {}
        self._longest: dict[str, tuple[Model, int]] = {}

    def with_calibration(self, calibration: Calibration) -> "Context":
        other = copy(self)
        other.calibration = calibration
        return other

    def system(self, gpu: str) -> System:
        if gpu not in self.systems:
            self.systems[gpu] = load_system(_SYSTEM_OF_GPU.get(gpu.lower(), gpu))
        return self.systems[gpu]

    def device(self, gpu: str, calibration: Calibration | None = None, engine: str = DEFAULT_SETTINGS.engine) -> Device:
        if (gpu, engine) not in self._devices:
            settings = replace(self._settings, engine=engine)
            self._devices[gpu, engine] = Device(self.system(gpu), self.blocks, self.calibration, settings)
        return self._devices[gpu, engine].with_calibration(calibration or self.calibration)

    def model(self, name: str) -> Model:
        if name not in self._models:
            found = filter(Path.is_dir, (folder / name.replace("/", "--") for folder in self._folders))
            self._models[name] = model = load_model(next(found, name))
            self.note(model, *model.notes)
        return self._models[name]

    def note(self, model: Model, *notes: str) -> None:
        self._notes |= {f"{model.name}: {note}": None for note in notes if note}

    def saw_context(self, model: Model, tokens: int) -> None:
        self._longest[model.name] = model, max(tokens, self._longest.get(model.name, (model, 0))[1])

    @property
    def unused(self) -> list[str]:
        return unused_figures(self.blocks, *self.systems.values())

    def model_notes(self) -> list[str]:
        too_long = (f"{name}: {note}" for name, longest in self._longest.items() for note in context_notes(*longest))
        return sorted([*self._notes, *too_long], key=lambda note: note.partition(": ")[0])


class TableKind(Kind, ABC, Generic[RowT]):
    measured: ClassVar[tuple[str, ...]] = ("latency_us",)
    fits: ClassVar[tuple[type[Fitted], ...]] = ()
    """The constants that this table decides. Kinds that name the same ones are fitted together."""
    fills_memory: ClassVar[bool] = False
    """Whether the size of the KV cache decides how many requests run."""
    runs_steps: ClassVar[bool] = False
    """Whether its kernels follow each other in an engine's steps, where the way of launching them counts."""
    is_governed: ClassVar[bool] = False
    """Whether the power limit sets its clock, so that the constants of energy change its times."""
    engine: ClassVar[str] = DEFAULT_SETTINGS.engine
    """Whose kernels were timed, in a table whose rows name no engine."""

    @abstractmethod
    def prepare(self, rows: Sequence[RowT], context: Context) -> Predictor:
        """Do here all that `fits` cannot change. Raise InputError if any row cannot be answered."""

    @abstractmethod
    def fold(self, row: RowT) -> Hashable:
        """Rows with the same key are held out together in cross-validation."""

    def notes(self, rows: Sequence[RowT]) -> Iterable[str]:
        """What to beware of in these rows' answers, apart from their models."""
        return ()

    def weights(self, row: RowT) -> tuple[float, ...]:
        """Each measured column's weight in the fit. A 0 leaves it out, and out of the validated errors too."""
        return (1.0,) * len(self.measured)


class _Watched(Calibration):
    """Passes on another calibration's constants, to learn which of them one batch needs."""

    def __init__(self, whole: Calibration) -> None:
        super().__init__(whole.file)
        self._whole = whole

    def get(self, kind: type[FittedT], owner: str = "all", variant: str = "") -> FittedT:
        constants = self.used[Slot(kind, variant, owner)] = self._whole.get(kind, owner, variant)
        return constants


class RowGroup(NamedTuple):
    """Some rows of one GPU, and the time of a kernel that each of them runs."""

    gpu: str
    places: np.ndarray
    seconds: Callable[[Device], Any]


def grouped_predictor(groups: Sequence[RowGroup], rows: int, context: Context, engine: str) -> Predictor:
    """A row's microseconds are the sum over the groups that it is in."""
    last: dict[int, tuple[dict[Slot, Fitted], Any]] = {}

    def predict(calibration: Calibration) -> np.ndarray:
        seconds = np.zeros(rows)
        # A fit moves one constant at a time, which leaves most groups as they were.
        for index, group in enumerate(groups):
            if index not in last or any(
                calibration.get(s.kind, s.owner, s.variant) != old for s, old in last[index][0].items()
            ):
                watched = _Watched(calibration)
                last[index] = watched.used, group.seconds(context.device(group.gpu, watched, engine))
            seconds[group.places] += last[index][1]
        return 1e6 * seconds[:, None]

    return predict


class KernelKind(TableKind[RowT]):
    """A table of single kernels, predicted a batch of like rows at a time."""

    batch_by: ClassVar[tuple[str, ...]] = ()
    """The numeric columns that `seconds` needs as plain numbers."""

    @abstractmethod
    def seconds(self, device: Device, rows: Any) -> Any:
        """`rows` has an attribute for each column: one value if it is text or in `batch_by`, else a float array."""

    def prepare(self, rows: Sequence[RowT], context: Context) -> Predictor:
        groups = [
            RowGroup(columns.gpu, np.array(places), partial(self.seconds, rows=columns))
            for places, columns in self.batches(rows)
        ]
        return grouped_predictor(groups, len(rows), context, self.engine)

    def batches(self, rows: Sequence[RowT]) -> list[tuple[list[int], SimpleNamespace]]:
        """The places of like rows, and their columns."""
        batches: dict[tuple[tuple[str, Any], ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            fixed = tuple(
                (name, value) for name, value in vars(row).items() if isinstance(value, str) or name in self.batch_by
            )
            batches[fixed].append(index)
        return [(places, self._columns(dict(fixed), [rows[n] for n in places])) for fixed, places in batches.items()]

    def _columns(self, fixed: dict[str, Any], rows: Sequence[RowT]) -> SimpleNamespace:
        varying = (name for name in self.row.model_fields if name not in fixed)
        return SimpleNamespace(
            **fixed, **{name: np.array([getattr(row, name) for row in rows], float) for name in varying}
        )

    def fold(self, row: RowT) -> Hashable:
        """A whole shape: the same sizes on every GPU and in every dtype."""
        return tuple(value for value in vars(row).values() if not isinstance(value, str))


class MeteredKind(KernelKind[RowT]):
    """A table of single kernels that may also have their watts."""

    @abstractmethod
    def cost(self, device: Device, rows: Any) -> Cost: ...

    @abstractmethod
    def work(self, device: Device, rows: Any) -> Work: ...

    def seconds(self, device: Device, rows: Any) -> Any:
        return self.cost(device, rows).seconds
