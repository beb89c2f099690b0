"""The whole kernel, which takes the output tiles one after another, and its main loop alone."""

from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from ....common.errors import InputError, require_range
from ....common.formats import Format
from ....common.parameters.sm import SmParameters
from ...numbers import Codes, code_dtype
from ...operands import Operand
from ...tensor_core import Product
from ..host_memory import Matrix
from ..program import Program
from ..ring import Ring
from ..staging import Staging
from .pipeline import Pipeline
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
    pipeline = Pipeline(program, plan, product.a, product.b)
    d = program.host.zeros(m, n, np.uint32)
    c = program.host.matrix(product.c.astype(np.uint32)) if loads_c else None
    outward = Staging(program, "d", plan.instruction_m, plan.slice_pitch)
    inward = Staging(program, "c", plan.instruction_m, plan.slice_pitch) if c else None
    ready = Ring(program, "accumulator_ready", plan.accumulators)
    done = Ring(program, "accumulator_done", plan.accumulators)
    accumulators = [program.columns(plan.bands * plan.tile_n) for _ in range(plan.accumulators)]

    corners = [(row, column) for row in range(0, m, plan.tile_m) for column in range(0, n, plan.tile_n)]
    sms = range(parameters.sms)
    for turn in range(len(corners) + plan.accumulators):
        accumulator = accumulators[turn % plan.accumulators]
        # The vector queue stores the tile that had this accumulator before, and then hands the accumulator on.
        if (earlier := turn - plan.accumulators) >= 0:
            for sm in sms:
                program.add("vector", done.wait(earlier), sm=sm)
                for row, band in plan.bands_of(corners[earlier][0], accumulator, sm):
                    outward.store(d, row, corners[earlier][1], band, plan.tile_n, sm=sm)
        if turn < len(corners):
            for sm in sms:
                if c and inward:
                    for row, band in plan.bands_of(corners[turn][0], accumulator, sm):
                        inward.load(c, row, corners[turn][1], band, plan.tile_n, sm=sm)
                program.add("vector", ready.barrier(turn).arrive(), sm=sm)
                program.add("matrix", ready.wait(turn), sm=sm)
            pipeline.add_tile(*corners[turn], accumulator, onto_c=loads_c)
            for sm in sms:
                program.add("matrix", done.barrier(turn).commit(), sm=sm)
    return GemmKernel(program, plan, d, shape)


def main_loop(plan: GemmPlan, k_tiles: int) -> Program:
    """The kernel's main loop over one output tile of zeros, which stores nothing. It is for timing."""
    plan = replace(plan, stores_d=False, loads_c=False)
    plan.require_runnable()
    require_range("k_tiles", k_tiles, 1)
    mode, k = plan.mode, k_tiles * plan.tile_k

    def zeros(rows: int, element: Format) -> Operand:
        scales = np.zeros((rows, ceil(k / mode.scale.elements_per_scale)), np.uint8) if mode.scale else None
        return Operand(np.zeros((rows, k), code_dtype(element)), element, scales, mode.scale)

    program = Program(plan.parameters)
    pipeline = Pipeline(program, plan, zeros(plan.tile_m, mode.a), zeros(plan.tile_n, mode.b))
    pipeline.add_tile(0, 0, program.columns(plan.bands * plan.tile_n))
    return program
