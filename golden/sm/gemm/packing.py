"""Operands as the host lays them out in global memory for the kernel."""

from math import ceil

import numpy as np

from ....common.sm_interface import CHUNK_BYTES, LINE_BYTES
from ...operands import pad_last_axis
from ..host_memory import round_up
from .plan import GemmPlan


def scale_lines(scales: np.ndarray, plan: GemmPlan, tile_rows: int) -> np.ndarray:
    """What each `Scales` reads, as whole lines: by row of tiles, then by K tile, then by set within it."""
    per_k_tile, per_set = plan.steps * plan.scales_per_step, plan.steps_per_scale_set * plan.scales_per_step
    rows, k_tiles = round_up(len(scales), tile_rows), ceil(scales.shape[1] / per_k_tile)
    filled = np.pad(scales, ((0, rows - len(scales)), (0, k_tiles * per_k_tile - scales.shape[1])))
    by_k_tile = pad_last_axis(filled.reshape(rows, k_tiles, per_k_tile), round_up(per_k_tile, per_set))
    by_set = pad_last_axis(by_k_tile.reshape(rows // tile_rows, tile_rows, -1, per_set), CHUNK_BYTES)
    return by_set.swapaxes(1, 2).reshape(-1, LINE_BYTES)
