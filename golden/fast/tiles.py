"""Cuts a product into tiles of D, which fit the cache and run side by side."""

from dataclasses import replace
from itertools import product as combinations

import numpy as np

from ...common.arguments import checked
from ...common.profiles import Datapath
from ..numbers import Codes
from ..operands import Operand
from ..tensor_core import Product
from .kernels import TILE_COLUMNS, TILE_ROWS, multiply_elements, multiply_groups
from .layout import by_job, plan_of, rows_of
from .threads import run_on_threads


@checked
def compute_fast(product: Product, datapath: Datapath, *, threads: int | None = None) -> Codes:
    """The same bits as `golden.tensor_core.compute`. By default there is a thread for each usable core."""
    product = product.padded(datapath)
    plan, result = plan_of(product, datapath), product.mode.result
    kernel = multiply_groups if datapath.arithmetic.family == "fp4" else multiply_elements
    a, b, c = _by_job(product.a), _by_job(product.b), by_job(product.c)
    d = np.empty(c.shape, c.dtype)
    floats = np.dtype(f"float{result.bits}")

    def run(tile: tuple[slice, ...]) -> None:
        jobs, rows, columns = tile
        with np.errstate(invalid="ignore"):  # C may hold signalling NaNs
            sums = c[tile].view(floats).astype(np.float32, order="C")
        kernel(rows_of(a, jobs, rows), rows_of(b, jobs, columns), sums, plan)
        d[tile] = np.where(np.isnan(sums), result.nan_code, sums.astype(floats, copy=False).view(d.dtype))

    run_on_threads(run, _tiles(*c.shape), threads)
    d = d.reshape(product.c.shape)
    d[product.rows_with_bad_metadata(datapath.arithmetic)] = result.nan_code
    return d


def _by_job(operand: Operand) -> Operand:
    arrays = {name: getattr(operand, name) for name in ("codes", "scales", "metadata")}
    return replace(operand, **{name: by_job(array) for name, array in arrays.items() if array is not None})


def _tiles(jobs: int, m: int, n: int) -> list[tuple[slice, ...]]:
    """Small products share a tile, so that Python's cost is paid once for many."""
    steps = (max(1, min(TILE_ROWS // m, TILE_ROWS // n)), TILE_ROWS, TILE_COLUMNS)
    cuts = ([slice(i, i + step) for i in range(0, size, step)] for size, step in zip((jobs, m, n), steps, strict=True))
    return list(combinations(*cuts))
