"""The tokens that a speculative step yields, by the length of its draft."""

from collections.abc import Hashable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from ....common.table import Row
from ...constants.calibration_file import Calibration
from ...constants.fitted_engines import Drafter
from ...inference.speculation import tokens_per_step
from .kind import Context, Predictor, TableKind

DraftTokens = Annotated[int, Field(ge=0, le=64)]


class AcceptanceRow(Row):
    gpu: str = ""
    """Acceptance is the same on any GPU."""
    curve: str
    """The name of a model and its drafter. It only keeps their rows in one fold."""
    spec_tokens: DraftTokens


class AcceptanceTable(TableKind[AcceptanceRow]):
    name = "speculation_acceptance"
    row = AcceptanceRow
    measured = ("tokens_per_step",)
    fits = (Drafter,)

    def prepare(self, rows: Sequence[AcceptanceRow], context: Context) -> Predictor:
        def predict(calibration: Calibration) -> np.ndarray:
            drafter = calibration.get(Drafter)
            return np.array([[tokens_per_step(row.spec_tokens, drafter.acceptance, drafter.falloff)] for row in rows])

        return predict

    def fold(self, row: AcceptanceRow) -> Hashable:
        return row.curve
