"""How `gemm` quantises each operand: the named library's recipe, or one pass of NVFP4 training."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from ...common.errors import InputError, look_up, require_choice, require_range
from ...common.formats import FP16, UE8M0, Format
from ...golden.epilogue import PROMOTION_K
from ...golden.quantise.hadamard import hadamard_transform
from ...golden.quantise.lut import quantise_lut3
from ...golden.quantise.quantisers import (
    cast,
    quantise_in_tiles,
    quantise_mx,
    quantise_nvfp4,
    quantise_per_channel,
    quantise_per_tensor,
)
from ...golden.quantise.recipes import DEFAULT_MX_RECIPE, DEFAULT_RECIPE, MX_RECIPES, RECIPES
from ...golden.quantise.tensors import Quantised
from .gemm_formats import Scheme, schemes_of
from .gemm_kernel import can_run
from .gemm_operands import Matrix

_TRAINING_RECIPE = "transformer-engine"


@dataclass(frozen=True)
class _Treatment:
    hadamard: bool = False
    stochastic: bool = False
    square_tiles: bool = False


_WEIGHTS = _Treatment(square_tiles=True)
_TRAINING = {
    "fprop": {"A": _Treatment(), "B": _WEIGHTS},
    "dgrad": {"A": _Treatment(stochastic=True), "B": _WEIGHTS},
    "wgrad": {"A": _Treatment(hadamard=True, stochastic=True), "B": _Treatment(hadamard=True)},
}
"""Transformer Engine's three GEMMs. A is the gradient in the last two, and B is the activations in the last."""


@dataclass(frozen=True)
class Quantiser:
    """The options that say how real numbers become codes."""

    named_recipe: str | None
    training: str | None
    seed: int | None
    result: Format

    @classmethod
    def of(cls, format: str, recipe: str | None, training: str | None, seed: int | None, result: Format) -> "Quantiser":
        """Refuses each option that can have no effect on `format`."""
        if recipe is not None:
            look_up("recipe", recipe, dict.fromkeys([*RECIPES, *MX_RECIPES]))
        if training is not None:
            require_choice("--training", training, _TRAINING)
            if format == "auto" or not _is_nvfp4(schemes_of(format)[0]):
                raise InputError(f"--training is a recipe for nvfp4, so it can have no effect on --format {format}")
            if recipe not in (None, _TRAINING_RECIPE):
                raise InputError(f"--training follows the recipe {_TRAINING_RECIPE}; leave out --recipe {recipe}")
            recipe = _TRAINING_RECIPE
        if training is not None and _TRAINING[training]["A"].stochastic:
            seed = seed or 0
            require_range("--seed", seed, 0)
        elif seed is not None:
            raise InputError("--seed can have no effect: only --training dgrad and wgrad round at random")
        quantiser = cls(recipe, training, seed, result)
        # Programs may spell out NVFP4's default beside any format, so that one gets a note instead.
        if format != "auto" and recipe not in (None, DEFAULT_RECIPE, quantiser.recipe(schemes_of(format)[0])):
            takers = "NVFP4 and MX" if recipe in RECIPES else "MX"
            raise InputError(
                f"--recipe {recipe} can have no effect on --format {format}: it sets {takers} block scales"
            )
        return quantiser

    def recipe(self, scheme: Scheme) -> str | None:
        """The named recipe if it has a rule for this scheme's block scales, or else their default."""
        if scheme.scale is None:
            return None
        known, default = (RECIPES, DEFAULT_RECIPE) if _is_nvfp4(scheme) else (MX_RECIPES, DEFAULT_MX_RECIPE)
        return self.named_recipe if self.named_recipe in known else default

    def quantise(self, side: str, matrix: Matrix, scheme: Scheme, *, summed_k: int, looks_up_b: bool) -> Quantised:
        """Operand A or B, of which the tensor core sums `summed_k` elements at a time."""
        values, stored = matrix.values, matrix.stored
        needs_room = self.result == FP16 and scheme.scale is None and scheme.element.bits <= 8
        needs_own_scales = self.training is not None or needs_room
        if stored and scheme.takes(stored) and can_run(stored, looks_up_b=looks_up_b) and not needs_own_scales:
            return stored
        if needs_room and (scheme.lut or scheme.fp32_scales != "tensor"):
            raise InputError("these scales fill FP8's range, so their products overflow --result fp16; use fp32")
        if scheme.lut:
            return quantise_lut3(values, mx=scheme.scale is not None)
        if scheme.scale is not None and (recipe := self.recipe(scheme)):
            if scheme.scale == UE8M0:
                return quantise_mx(values, scheme.element, recipe)
            return self._nvfp4(side, values, recipe, scheme.scale)
        if scheme.element.bits > 8:
            return cast(values, scheme.element)
        if scheme.fp32_scales == "channel":
            return quantise_per_channel(values, scheme.element)
        if scheme.fp32_scales == "block":
            return quantise_in_tiles(values, scheme.element, rows=1 if side == "A" else PROMOTION_K, k=PROMOTION_K)
        # 448 x 448 alone overflows FP16. Under this peak, a sum reaches half of its range at most.
        peak = sqrt(2**FP16.max_exponent / summed_k) if needs_room else inf
        return quantise_per_tensor(values, scheme.element, peak)

    def _nvfp4(self, side: str, values: np.ndarray, recipe: str, scale: Format) -> Quantised:
        treatment = _TRAINING[self.training][side] if self.training else _Treatment()
        if treatment.hadamard:
            values = hadamard_transform(values)
        tile_rows = scale.elements_per_scale if treatment.square_tiles else 1
        seed = self.seed if treatment.stochastic else None
        return quantise_nvfp4(values, recipe, scale=scale, tile_rows=tile_rows, seed=seed)


def _is_nvfp4(scheme: Scheme) -> bool:
    return scheme.scale not in (None, UE8M0)
