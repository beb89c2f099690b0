"""The grouped GEMM of a mixture of experts: each run of tokens is multiplied by its own expert's weights."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from ....common.errors import InputError
from ....common.parameters.sm import SmParameters
from ....common.parameters.tma import OVERRIDE_SIZE_BITS
from ...tma import Copy, Shape
from ..fields import is_whole
from ..gemm.packing import Packed
from ..host_memory import HostMemory, Matrix, Tensor
from .epilogue import NO_EPILOGUE, Epilogue
from .gemm import ANY_TILING, Problem, Tiling, gemm_programs, require_sound
from .kernel import Kernel


def expert_gemm(
    parameters: SmParameters,
    memory: HostMemory,
    a: Matrix | Packed,
    experts: Sequence[Matrix | Packed],
    d: Matrix | Packed,
    *,
    counts: Iterable[int],
    override: bool = False,
    epilogue: Epilogue = NO_EPILOGUE,
    tiling: Tiling = ANY_TILING,
    name: str = "expert_gemm",
) -> Kernel:
    """The rows of A and D are sorted by expert, and `counts` says how many each has. One with none is not read.

    Each expert has descriptors of its own for A, B and D. With `override` all share the first one's.
    """
    a, d, weights = Packed.of(a), Packed.of(d), [Packed.of(each) for each in experts]
    counts = list(counts)
    if override and not parameters.tma.override:
        raise InputError("this preset's tma has no override; leave it out, or set tma.override=true")
    if len(counts) != len(weights) or not all(is_whole(count) and count >= 0 for count in counts):
        raise InputError(f"counts must be a number of tokens for each of the {len(weights)} experts, not {counts}")
    if sum(counts) != a.rows or not a.rows:
        raise InputError(f"the experts have {sum(counts)} tokens, which must be A's {a.rows} rows and at least one")
    if len({each.format for each in weights}) > 1:
        raise InputError("all experts must have the same format")
    for b in weights:
        require_sound(memory, Problem(a, b, d, epilogue))
    problems = []
    for b, count, end in zip(weights, counts, accumulate(counts), strict=True):
        if count:
            rows = slice(end - count, end)
            residual = epilogue.residual[rows] if epilogue.residual else None
            problems.append(Problem(a[rows], b, d[rows], replace(epilogue, residual=residual)))
    locate = _Overrides(memory).locate if override else memory.locate
    return Kernel(name, gemm_programs(parameters, memory, problems, tiling, locate))


class _Overrides:
    """Matrices that differ only in their base and their number of rows share one descriptor."""

    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self._shared: dict[tuple[Matrix, tuple[int, int]], Tensor] = {}

    def locate(self, matrix: Matrix, box: tuple[int, int], row: int, column: int) -> Copy:
        self._memory.require_copyable(matrix)
        # An override's sizes cannot describe the tallest box, so a matrix that takes it shares only with its equals.
        kind = (replace(matrix, base=0, rows=matrix.rows if box[0] >= 2**OVERRIDE_SIZE_BITS else 0), box)
        if kind not in self._shared:
            self._shared[kind] = self._memory.tensor(matrix, box)
        tensor = self._shared[kind]
        if tensor.matrix.rows == matrix.rows:
            return replace(tensor.box_at(row, column), base=matrix.base)
        # A copy that overrides the shape starts at 0, so its base is the box's own corner.
        part = matrix[row : row + box[0], column : column + box[1]]
        base = part.base if part.rows and part.columns else matrix.base
        return Copy(tensor.descriptor_address, base=base, shape=Shape((part.columns, part.rows), (part.stride,)))
