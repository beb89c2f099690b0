"""D = A x B^T with a fused epilogue, on matrices that are already in global memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from ....common.arguments import checked_fields
from ....common.errors import InputError, require_range
from ....common.parameters.sm import SmParameters
from ....common.profiles import Mode
from ..gemm.accumulators import Accumulators
from ..gemm.packing import Packed
from ..gemm.pipeline import OutputTile, Pipeline
from ..gemm.plan import GemmPlan, plan_gemm
from ..host_memory import HostMemory, Locate, Matrix
from ..program import Program
from .epilogue import NO_EPILOGUE, Epilogue, EpilogueWriter
from .kernel import Kernel, shared_out
from .output import column_unit, require_apart


@checked_fields
@dataclass(frozen=True, kw_only=True)
class Tiling:
    """How a GEMM is cut up. Sizes that are left out are chosen to fit the SM. None of them changes a bit of D."""

    m: int | None = None
    n: int | None = None
    """With SwiGLU, it counts the gate and the up projection together."""
    k: int | None = None
    stages: int | None = None
    programs: int = 1
    """The most programs that share the output tiles. Each takes a run of them, along the rows of D."""


ANY_TILING = Tiling()


class Problem(NamedTuple):
    """One product. A grouped GEMM has several, which differ only in their rows of A and where they lie."""

    a: Packed
    b: Packed
    d: Packed
    epilogue: Epilogue


def gemm(
    parameters: SmParameters,
    memory: HostMemory,
    a: Matrix | Packed,
    b: Matrix | Packed,
    d: Matrix | Packed,
    *,
    epilogue: Epilogue = NO_EPILOGUE,
    tiling: Tiling = ANY_TILING,
    name: str = "gemm",
) -> Kernel:
    """A [M, K] holds the activations and B [N, K] the weights. D's format chooses the conversion."""
    problem = Problem(Packed.of(a), Packed.of(b), Packed.of(d), epilogue)
    require_sound(memory, problem)
    return Kernel(name, gemm_programs(parameters, memory, [problem], tiling, memory.locate))


def require_sound(memory: HostMemory, problem: Problem) -> None:
    a, b, d, epilogue = problem
    if 0 in (*a.shape, *b.shape) or (b.columns, b.rows, d.rows) != (a.columns, epilogue.parts * d.columns, a.rows):
        wanted = "[2 x N, K]" if epilogue.swiglu else "[N, K]"
        raise InputError(f"A, B and D must be [M, K], {wanted} and [M, N], not {a.shape}, {b.shape} and {d.shape}")
    if a.scale_format != b.scale_format or (a.scales and b.scales and a.scales.tile_k != b.scales.tile_k):
        raise InputError("A and B must have the same format of scales, laid out for the same tile_k")
    epilogue.require_fits(d)
    in_place = epilogue.residual and Packed.of(epilogue.residual) == d
    require_apart(memory, d, A=a, B=b, bias=epilogue.bias, residual=None if in_place else epilogue.residual)


def gemm_programs(
    parameters: SmParameters, memory: HostMemory, problems: Sequence[Problem], tiling: Tiling, locate: Locate
) -> list[Program]:
    plan = _plan(parameters, problems, tiling)
    tiles = [(problem, tile) for problem in problems for tile in _tiles(plan, problem)]
    return [_program(memory, plan, share, locate) for share in shared_out(tiles, tiling.programs)]


def _plan(parameters: SmParameters, problems: Sequence[Problem], tiling: Tiling) -> GemmPlan:
    a, b, d, epilogue = max(problems, key=lambda problem: problem.a.rows)
    require_range("programs", tiling.programs, 1)
    if a.scales and tiling.k not in (None, a.scales.tile_k):
        raise InputError(f"the operands' scales are laid out for a tile's K of {a.scales.tile_k}, not {tiling.k}")
    n_unit = epilogue.parts * column_unit(d)
    if (tiling.n or n_unit) % n_unit or n_unit > parameters.max_n:
        hint = "; a smaller tile_k of D makes that less" if d.scales else ""
        raise InputError(f"this result needs a tile's N of a multiple of {n_unit}, up to {parameters.max_n}{hint}")

    def plan_for(n: int, tile_m: int | None) -> GemmPlan:
        return plan_gemm(
            parameters, Mode(a.format, b.format, a.scale_format), (a.rows, n, a.columns),
            tile_m=tile_m, tile_n=tiling.n, tile_k=a.scales.tile_k if a.scales else tiling.k, stages=tiling.stages,
            loads_c=epilogue.has_addends, scratch_columns=epilogue.scratch_columns(d), n_unit=n_unit,
        )  # fmt: skip

    # Tiles are made narrower where that gives every program one.
    plan = plan_for(b.rows, tiling.m)
    row_tiles = max(1, sum(ceil(each.a.rows / plan.tile_m) for each in problems))
    if row_tiles < tiling.programs:
        plan = plan_for(ceil(b.rows / ceil(tiling.programs / row_tiles)), plan.tile_m)
    if {a.element_bits, b.element_bits} != {parameters.datapath.arithmetic.element_bits}:
        raise InputError(f"A and B were not packed for an SM that is built for {parameters.tensor_core.family}")
    return plan


def _tiles(plan: GemmPlan, problem: Problem) -> Iterator[OutputTile]:
    a, b, d, epilogue = problem
    bs = [b[first : first + d.columns] for first in range(0, b.rows, d.columns)]
    for row in range(0, d.rows, plan.tile_m):
        for column in range(0, d.columns, plan.tile_n // epilogue.parts):
            yield OutputTile(a, bs, row, column)


def _program(
    memory: HostMemory, plan: GemmPlan, tiles: Sequence[tuple[Problem, OutputTile]], locate: Locate
) -> Program:
    program = Program(plan.parameters, memory)
    pipeline, accumulators = Pipeline(program, plan, b_first=True, locate=locate), Accumulators(program, plan)
    writer = EpilogueWriter(program, plan, tiles[0][0].d, locate)

    def epilogue_of(turn: int) -> Iterator[None]:
        problem, tile = tiles[turn]
        accumulators.wait_for_result(turn)
        yield from writer.slices(problem.epilogue, problem.d, tile.row, tile.column, accumulators.column(turn))
        if turn + plan.accumulators < len(tiles):
            accumulators.release(turn + plan.accumulators)

    for turn in range(min(plan.accumulators, len(tiles))):
        accumulators.release(turn)
    earlier: Iterator[None] = iter(())
    for turn, (_, tile) in enumerate(tiles):
        accumulators.acquire(turn)
        # An epilogue's loads share the queue with the next tile's. They go in a slice at a time, so that neither
        # holds up the other. But a lone accumulator frees no stage until its whole epilogue is over.
        for added in pipeline.k_tiles(tile, accumulators.column(turn)):
            if added >= plan.stages and plan.accumulators > 1:
                next(earlier, None)
            elif added == plan.stages:
                _add_rest(earlier)
        accumulators.commit(turn)
        _add_rest(earlier)
        earlier = epilogue_of(turn)
    _add_rest(earlier)
    return program


def _add_rest(slices: Iterator[None]) -> None:
    for _ in slices:
        pass
