"""The whole kernel, which takes the output tiles one after another, and its main loop alone."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ....common.errors import InputError, require_range
from ....common.parameters.sm import SmParameters
from ...numbers import Codes, code_dtype
from ...tensor_core import Product
from ..host_memory import Matrix
from ..program import Program
from ..staging import Staging
from .accumulators import Accumulators
from .packing import Packed
from .pipeline import OutputTile, Pipeline
from .plan import GemmPlan, plan_gemm


@dataclass(frozen=True)
class GemmKernel:
    program: Program
    plan: GemmPlan
    d: Matrix
    shape: tuple[int, ...]

    def result(self, memory: np.ndarray) -> Codes:
        """The codes of D, in the shape of C, from the memory that a run returns."""
        return self.d.read(memory).astype(code_dtype(self.plan.mode.result)).reshape(self.shape)


def gemm_kernel(
    parameters: SmParameters,
    product: Product,
    *,
    tile_m: int | None = None,
    tile_n: int | None = None,
    tile_k: int | None = None,
    stages: int | None = None,
) -> GemmKernel:
    """A program for D = A x B^T + C, with the bits of `compute`. Sizes that are left out are chosen to fit the SM."""
    if product.sparse or product.lut:
        raise InputError("the SM multiplies dense matrices without look-up tables")
    shape = product.c.shape
    if prod(shape[:-2]) != 1:
        raise InputError(f"the SM's kernel takes one product at a time, so C cannot have the shape {shape}")
    job = (0,) * len(shape[:-2])
    product = replace(product, a=product.a.select(job), b=product.b.select(job), c=product.c[job])
    (m, n), loads_c = product.c.shape, bool(product.c.any())
    plan = plan_gemm(
        parameters, product.mode, (m, n, product.a.k),
        tile_m=tile_m, tile_n=tile_n, tile_k=tile_k, stages=stages, loads_c=loads_c,
    )  # fmt: skip
    program, product = Program(parameters), product.padded(parameters.datapath)
    a, b = (Packed.place(parameters, program.host, each, tile_k=plan.tile_k) for each in (product.a, product.b))
    pipeline = Pipeline(program, plan)
    d = program.host.zeros(m, n, np.uint32)
    c = program.host.matrix(product.c.astype(np.uint32)) if loads_c else None
    outward = Staging(program, "d", plan.instruction_m, plan.slice_pitch)
    inward = Staging(program, "c", plan.instruction_m, plan.slice_pitch) if c else None
    accumulators = Accumulators(program, plan)

    tiles = [OutputTile(a, [b], row, column) for row in range(0, m, plan.tile_m) for column in range(0, n, plan.tile_n)]
    sms = range(parameters.sms)
    for turn in range(len(tiles) + plan.accumulators):
        accumulator = accumulators.column(turn)
        # The vector queue stores the tile that had this accumulator before, and then hands the accumulator on.
        if (earlier := turn - plan.accumulators) >= 0:
            accumulators.wait_for_result(earlier)
            for sm in sms:
                for row, band in plan.bands_of(tiles[earlier].row, accumulator, sm):
                    outward.store(d, row, tiles[earlier].column, band, plan.tile_n, sm=sm)
        if turn < len(tiles):
            if c and inward:
                for sm in sms:
                    for row, band in plan.bands_of(tiles[turn].row, accumulator, sm):
                        inward.load(c, row, tiles[turn].column, band, plan.tile_n, sm=sm)
            accumulators.release(turn)
            accumulators.acquire(turn)
            pipeline.add_tile(tiles[turn], accumulator, onto_c=loads_c)
            accumulators.commit(turn)
    return GemmKernel(program, plan, d, shape)


def main_loop(plan: GemmPlan, k_tiles: int) -> Program:
    """The kernel's main loop over one output tile of zeros, which stores nothing. It is for timing."""
    plan = replace(plan, stores_d=False, loads_c=False)
    plan.require_runnable()
    require_range("k_tiles", k_tiles, 1)
    program, mode, k = Program(plan.parameters), plan.mode, k_tiles * plan.tile_k
    a, b = (
        Packed.zeros(plan.parameters, program.host, (rows, k), element, mode.scale, tile_k=plan.tile_k)
        for rows, element in ((plan.tile_m, mode.a), (plan.tile_n, mode.b))
    )
    Pipeline(program, plan).add_tile(OutputTile(a, [b], 0, 0), program.columns(plan.bands * plan.tile_n))
    return program
