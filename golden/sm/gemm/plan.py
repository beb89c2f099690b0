"""How a GEMM is cut into tiles, and what that takes of an SM's memories and barriers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from math import ceil, lcm, prod

from ....common.errors import InputError, require_counts
from ....common.parameters.sm import SmParameters
from ....common.profiles import Mode
from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, PITCHES
from ..host_memory import round_up
from ..rules import COLUMN_BYTES
from ..staging import STAGING_BUFFERS, pitch_for

_LARGEST_SIZE = 2**20
_MOST_DEFAULT_STAGES = 8
_WANTED_STAGES = 3
_STAGING_SHARE = 1 / 8


@dataclass(frozen=True, kw_only=True)
class GemmPlan:
    """An output tile of `tile_m` x `tile_n`, whose operands arrive `tile_k` at a time through `stages` buffers."""

    parameters: SmParameters
    mode: Mode
    tile_m: int
    """In a pair, the total over both SMs."""
    tile_n: int
    tile_k: int
    stages: int
    stores_d: bool = True
    """False leaves only the main loop, which needs no room for staging."""
    loads_c: bool = False
    scratch_columns: int = 0
    """What the epilogue needs of tensor memory besides the accumulators."""

    def __str__(self) -> str:
        return f"{self.tile_m}x{self.tile_n}x{self.tile_k} in {self.stages} stage{'s' * (self.stages != 1)}"

    @property
    def a_rows(self) -> int:
        """The rows of A, and of D, that one SM holds."""
        return self.tile_m // self.parameters.sms

    @property
    def b_rows(self) -> int:
        return self.tile_n // self.parameters.sms

    @property
    def instruction_m(self) -> int:
        return min(self.a_rows, self.parameters.lanes)

    @property
    def bands(self) -> int:
        """The instructions that one SM gives for each B, each on its own band of rows."""
        return self.a_rows // self.instruction_m

    def bands_of(self, row: int, accumulator: int, sm: int = 0) -> list[tuple[int, int]]:
        """The first row of D and the column of tensor memory of each band, in one SM's part of an output tile."""
        first = row + sm * self.a_rows
        return [(first + band * self.instruction_m, accumulator + band * self.tile_n) for band in range(self.bands)]

    @property
    def steps(self) -> int:
        """The instructions along a K tile."""
        return self.tile_k // self.parameters.datapath.k

    @property
    def row_bytes(self) -> int:
        return self.steps * self.parameters.k_bytes

    @property
    def pitch(self) -> int:
        return pitch_for(self.row_bytes)

    @property
    def scales_per_step(self) -> int:
        return self.parameters.datapath.k // self.mode.scale.elements_per_scale if self.mode.scale else 0

    @property
    def steps_per_scale_set(self) -> int:
        """The instructions that one `Scales` serves."""
        return CHUNK_BYTES // self.scales_per_step

    def scale_sets(self, steps: int) -> int:
        return ceil(steps / self.steps_per_scale_set) if self.mode.scale else 0

    @property
    def accumulators(self) -> int:
        """With two, a tile is stored while the next one is computed."""
        room = self.parameters.tmem_columns - self.scratch_columns
        return 2 if self.stores_d and 2 * self.bands * self.tile_n <= room else 1

    @cached_property
    def releases_a_early(self) -> bool:
        """It costs the load queue a second wait, so it pays only if the stages are too few to hide a round trip."""
        sm = self.parameters
        if not sm.early_release or self._barriers_with(early=True) > sm.barriers:
            return False
        blocks, sets = self.row_bytes // self.pitch, self.scale_sets(self.steps)
        copying = blocks * (self.a_rows + self.b_rows) + sets * (self.a_rows + self.tile_n) // GROUP_ROWS
        issuing = (blocks * (self.bands + 1) + 2 * sets) * sm.copy_issue_cycles + 2 * sm.smem_cycles
        rows_read = self.a_rows + self.b_rows * (1 if sm.reuses_b else self.bands)
        dot_products = self.steps * self.a_rows * self.tile_n
        multiplying = max(dot_products / sm.dot_products_per_cycle, rows_read * self.row_bytes / LINE_BYTES)
        latencies = sm.l2_cycles + sm.copy_cycles + 2 * sm.barrier_cycles + sm.smem_cycles + sm.commit_cycles
        return latencies + copying + multiplying > self.stages * max(copying, issuing, multiplying)

    @property
    def stage_bytes(self) -> int:
        scale_bytes = self.scale_sets(self.steps) * (self.a_rows + self.tile_n) * CHUNK_BYTES
        return (self.a_rows + self.b_rows) * self.row_bytes + scale_bytes

    @property
    def slice_pitch(self) -> int:
        """The bytes of a row of C or D that are staged at a time: as many as the stages leave room for."""
        pitches = [pitch for pitch in PITCHES if self.tile_n * COLUMN_BYTES % pitch == 0]
        return max((p for p in pitches if self._smem_bytes_with(p) <= self.parameters.smem_bytes), default=PITCHES[0])

    @property
    def smem_bytes(self) -> int:
        return self._smem_bytes_with(self.slice_pitch)

    @property
    def barriers(self) -> int:
        return self._barriers_with(early=self.releases_a_early)

    @property
    def refusal(self) -> str | None:
        """Why the SM cannot run this plan."""
        return self._bad_shape() or self._shortage()

    def require_runnable(self) -> None:
        if not self.parameters.datapath.arithmetic.supports(self.mode):
            raise InputError(f"an SM that is built for {self.parameters.tensor_core.family} has no {self.mode}")
        require_counts(_LARGEST_SIZE, tile_m=self.tile_m, tile_n=self.tile_n, tile_k=self.tile_k, stages=self.stages)
        if self.refusal:
            raise InputError(self.refusal)

    @property
    def _staging_buffers(self) -> int:
        return (self.stores_d + self.loads_c) * STAGING_BUFFERS

    def _barriers_with(self, *, early: bool) -> int:
        return self.stages * (2 + early) + 2 * (self.stores_d * self.accumulators + self._staging_buffers)

    def _smem_bytes_with(self, slice_pitch: int) -> int:
        staging = self._staging_buffers * self.instruction_m * slice_pitch
        return round_up(self.stages * self.stage_bytes, GROUP_ROWS * slice_pitch if staging else 1) + staging

    def _bad_shape(self) -> str | None:
        sm = self.parameters
        unit, band, k = GROUP_ROWS * sm.sms, sm.lanes * sm.sms, sm.datapath.k
        if self.tile_m % (unit if self.tile_m <= band else band):
            return f"a tile's M must be a multiple of {unit} up to {band}, or a multiple of {band}, not {self.tile_m}"
        if self.mode.scale and self.bands > 2:
            return f"with block scales a tile's M is at most {2 * band}, not {self.tile_m}"
        if self.tile_n % unit or self.tile_n > sm.max_n:
            return f"a tile's N must be a multiple of {unit} up to {sm.max_n}, not {self.tile_n}"
        if self.tile_k % k:
            return f"a tile's K must be a multiple of the instruction's {k}, not {self.tile_k}"
        return None

    def _shortage(self) -> str | None:
        sm = self.parameters
        for needed, present, what in (
            (self.bands * self.tile_n + self.scratch_columns, sm.tmem_columns, "columns of tensor memory"),
            (ceil(self.smem_bytes / 1024), sm.smem_kib, "KiB of shared memory"),
            (self.barriers, sm.barriers, "barriers"),
        ):
            if needed > present:
                return f"a tile of {self} needs {needed:,} {what}, and this SM has {present:,}"
        return None


def plan_gemm(
    parameters: SmParameters,
    mode: Mode,
    shape: tuple[int, int, int],
    *,
    tile_m: int | None = None,
    tile_n: int | None = None,
    tile_k: int | None = None,
    stages: int | None = None,
    loads_c: bool = False,
    scratch_columns: int = 0,
    n_unit: int = 1,
) -> GemmPlan:
    """A plan for M x N x K. What is left out becomes the largest tile that fits three stages, or else fewer.

    A tile's N that is left out becomes a multiple of `n_unit`.
    """
    parameters.require_buildable()
    require_counts(_LARGEST_SIZE, tile_m=tile_m, tile_n=tile_n, tile_k=tile_k, stages=stages)
    sides = zip((tile_m, tile_n, tile_k), _default_sides(parameters, shape, scratch_columns, n_unit), strict=True)
    tiles = sorted(product(*([given] if given else defaults for given, defaults in sides)), key=_merit, reverse=True)
    plan_of = partial(GemmPlan, parameters=parameters, mode=mode, loads_c=loads_c, scratch_columns=scratch_columns)
    plans = [
        plan_of(tile_m=m, tile_n=n, tile_k=k, stages=count)
        for count in ([stages] if stages else range(_WANTED_STAGES, 0, -1))
        for m, n, k in tiles
    ]
    plan = next((each for each in plans if not each.refusal), plans[-1])
    plan.require_runnable()
    return plan if stages else _deepened(plan)


def _merit(tile: tuple[int, ...]) -> tuple[int, int, int]:
    """Of two equally large tiles, the one with longer rows and then the squarer one takes fewer cycles to copy."""
    m, n, k = tile
    return prod(tile), k, -(m + n)


def _default_sides(sm: SmParameters, shape: tuple[int, int, int], scratch: int, n_unit: int) -> Iterator[list[int]]:
    (m, n, k), unit, band = shape, GROUP_ROWS * sm.sms, sm.lanes * sm.sms
    # A second band pays where it shares B and nothing else does.
    two_bands = [2 * band] if sm.reuses_b and not sm.pair and round_up(m, band) % (2 * band) == 0 else []
    yield two_bands + _halvings(_even_share(m, band, unit), unit)
    # D is stored fastest in whole lines.
    n_unit = lcm(unit, n_unit)
    line_columns = lcm(LINE_BYTES // COLUMN_BYTES, n_unit)
    # An epilogue's scratch must not cost the second accumulator.
    most = min(sm.max_n, (sm.tmem_columns - scratch) // 2) if scratch else sm.max_n
    widest = max(most // line_columns, 1) * line_columns
    yield _halvings(_even_share(n, widest, line_columns if n > line_columns else n_unit), n_unit)
    whole_lines = LINE_BYTES // pitch_for(sm.k_bytes) * sm.datapath.k
    yield _halvings(min(whole_lines, round_up(k, sm.datapath.k)), sm.datapath.k)


def _even_share(size: int, largest: int, unit: int) -> int:
    """The side of the fewest tiles that cover `size`, with the least left over."""
    return round_up(ceil(size / ceil(size / largest)), unit)


def _halvings(side: int, unit: int) -> list[int]:
    return [side, *_halvings(round_up(side // 2, unit), unit)] if side > unit else [side]


def _deepened(plan: GemmPlan) -> GemmPlan:
    """With as many more stages as leave the epilogue its share of shared memory."""
    room_bytes = plan.parameters.smem_bytes * (1 - _STAGING_SHARE)
    deeper = (replace(plan, stages=count) for count in range(_MOST_DEFAULT_STAGES, plan.stages, -1))
    return next((each for each in deeper if each.stages * each.stage_bytes <= room_bytes and not each.refusal), plan)
