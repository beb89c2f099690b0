"""The phases of flash attention on one SM. A step takes one tile of queries past one tile of keys."""

from math import ceil
from typing import NamedTuple

from ..sm_interface import CHUNK_BYTES, LINE_BYTES
from .figures import Instruction, MatrixEngine, SmFigures
from .output import output_of

TILE_KEYS = 128
_MOST_STAGES = 3


class AttentionTile(NamedTuple):
    mode: str
    rows: int
    """The queries. More than the SM has lanes make several tiles."""
    key_dim: float
    value_dim: float
    sparse: bool = False
    values_in_keys: bool = False
    """The values are a part of the keys, as in latent attention, and are not loaded again."""
    swapped: bool = False
    """The keys are A and the few queries are B, which keeps every lane busy."""
    pair: bool = False
    """The SM is one of a pair, and so runs only the lanes that its queries fill."""
    sliced: bool = False
    """K and V are staged a line of each row at a time, so that even a wide head keeps SMEM full of loads."""


class AttentionPhases(NamedTuple):
    prologue: float
    first_load: float
    step: float
    bound: str
    """What sets `step`: "tensor", "smem", "softmax", "copy" or "stages"."""
    in_turn: float
    """The scores, their softmax and the product with V one after the other, where `step` overlaps them."""
    fill: float
    """What the first step takes beyond a later one, as it has nothing to overlap."""
    refill: float
    """What the first product waits besides, if there are at least three steps and fewer stages."""
    next_tile: float
    """What a change of query tile adds."""
    drain: float

    def cycles(self, steps: float, tiles: int = 1) -> float:
        """One SM's program, from its first command to its last store."""
        ends = self.prologue + self.first_load + self.fill + self.refill * (steps * tiles >= _MOST_STAGES) + self.drain
        return ends + tiles * steps * self.step + (tiles - 1) * self.next_tile


def attention_phases(sm: SmFigures, tile: AttentionTile, miss_cycles: float = 0) -> AttentionPhases:
    """`miss_cycles` is what a line of the cache takes beyond a hit in L2."""
    matrix, copy, vector = sm.matrix, sm.copy, sm.vector
    dense = matrix.instructions[tile.mode]
    of_values = matrix.instructions[f"{tile.mode}_sparse"] if tile.sparse else dense
    if tile.swapped:
        scoring = _product(matrix, dense, (TILE_KEYS, tile.rows, tile.key_dim))
        weighing = _product(matrix, of_values, (tile.value_dim, tile.rows, TILE_KEYS))
    else:
        scoring = _product(matrix, dense, (tile.rows, TILE_KEYS, tile.key_dim), pair=tile.pair)
        weighing = _product(matrix, of_values, (tile.rows, tile.value_dim, TILE_KEYS), pair=tile.pair, a_in_tmem=True)
    scores, values = max(scoring), max(weighing)

    rows = tile.rows if tile.swapped else matrix.filled_rows(tile.rows)
    softmax_rate = vector.sparse_softmax_rate if tile.sparse and vector.sparse_softmax_rate else vector.softmax_rate
    softmax = rows * TILE_KEYS * (1 / vector.plain_rate + 1 / softmax_rate) + vector.softmax_cycles
    softmax += 2 * vector.command_cycles + copy.wait_cycles + tile.sparse * vector.compressor_cycles
    rescaling = rows * tile.value_dim / vector.plain_rate + vector.command_cycles + copy.wait_cycles

    key_bytes, value_bytes = (dim * dense.element_bytes for dim in (tile.key_dim, tile.value_dim))
    value_bytes *= not tile.values_in_keys
    of_queries = copy.box_cycles(tile.rows, key_bytes)
    of_keys, of_v = copy.box_cycles(TILE_KEYS, key_bytes), copy.box_cycles(TILE_KEYS, value_bytes)
    round_trip = copy.round_trip_cycles + miss_cycles
    staging_bytes = 2 * tile.rows * (LINE_BYTES + CHUNK_BYTES)
    room_bytes = sm.smem_bytes - tile.rows * key_bytes - staging_bytes
    step_bytes = TILE_KEYS * (key_bytes + value_bytes)
    lines = step_bytes / LINE_BYTES
    if tile.sliced:
        stages = max(room_bytes, TILE_KEYS * LINE_BYTES) / step_bytes
        turn = round_trip + dense.latency_cycles + (of_keys + of_v + scores + values) * TILE_KEYS / lines
        refill = 0
    else:
        # The last stage must leave room for a second tile of queries.
        has_all = room_bytes - tile.rows * key_bytes >= _MOST_STAGES * step_bytes
        stages = _MOST_STAGES if has_all else min(max(room_bytes // step_bytes, 1), _MOST_STAGES - 1)
        turn = round_trip + dense.latency_cycles + max(of_keys + scores, of_v + values)
        # The scores run three steps ahead, so with fewer stages the first product waits for them to be filled again.
        refill = (_MOST_STAGES - stages) * max(0, turn - (stages - 1) * (2 * scores + softmax))

    arrays = scoring.arrays + weighing.arrays
    limits = {
        "smem" if scoring.reading + weighing.reading > arrays else "tensor": scores + values,
        # The output is rescaled between one product with V and the next.
        "softmax": max(softmax + rescaling, values + dense.latency_cycles + rescaling + sm.handover_cycles),
        "copy": max(of_keys + of_v, copy.stream_cycles(lines / TILE_KEYS, lines, miss_cycles)),
        "stages": turn / stages,
    }
    bound = max(limits, key=limits.__getitem__)
    output = output_of(sm, min(tile.rows, matrix.lanes), tile.value_dim, staging_bytes)
    in_turn = scores + softmax + values
    normalising = rows / vector.reciprocal_rate
    # Behind more copies than the engine looks ahead, a descriptor is fetched only after the one before.
    boxes = ceil(key_bytes / LINE_BYTES)
    late_values = (2 * boxes >= copy.lookahead) * max(0, copy.descriptor_cycles + of_v - scores - softmax)
    return AttentionPhases(
        prologue=copy.descriptor_cycles * (1 + (boxes >= copy.lookahead)),
        first_load=round_trip + of_queries + of_keys,
        step=limits[bound],
        bound=bound,
        in_turn=in_turn,
        fill=in_turn + 2 * dense.latency_cycles + sm.handover_cycles + late_values - limits[bound],
        refill=refill,
        next_tile=max(output.period - rescaling, 0) + normalising,
        drain=output.drain + normalising,
    )


class _Product(NamedTuple):
    arrays: float
    reading: float


def _product(
    matrix: MatrixEngine, instruction: Instruction, shape: tuple[float, float, float], *,
    pair: bool = False, a_in_tmem: bool = False,
) -> _Product:  # fmt: skip
    rows, columns, depth = shape
    bands, count = ceil(rows / matrix.lanes), depth / instruction.k
    band = max(matrix.multiply_cycles(instruction, rows / bands, columns, pair=pair), matrix.issue_cycles)
    reading = matrix.read_cycles(instruction, (0 if a_in_tmem else rows) + bands * columns)
    return _Product(count * max(bands * band, instruction.loop_cycles), count * reading)
