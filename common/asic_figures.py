"""The area, period and energy of the blocks that the rack model prices, as `synth --asic` measures them."""

from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from .files import read_json_object
from .presets import Setting
from .schema import Document, validate

SHIPPED_FOLDER = Path(__file__).with_name("asic")

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]


class AsicFigures(Document):
    """One build of a block at its full size, on the generic library. Trust the ratios between builds."""

    area_um2: Positive
    period_ps: Positive
    pj_per_op: Positive
    """For a MAC of a tensor core, a result of the exp unit, or a score of the softmax, on Gaussian operands."""
    idle_pj_per_cycle: Positive | None = None
    """With the clock running and no work."""
    parameters: dict[str, Setting] = Field(default_factory=dict)


class AsicFile(Document):
    builds: dict[str, AsicFigures]
    """By block, as `exp_unit`. A tensor core has an entry for each family, as `tensor_core.fp8`."""


@cache
def shipped_asic(preset: str) -> dict[str, AsicFigures]:
    path = SHIPPED_FOLDER / f"{preset}.json"
    return validate(AsicFile, read_json_object(path), path).builds
