"""The vector engine."""

from amaranth.hdl import Module, Mux
from amaranth.lib.wiring import In, Out

from ...common.parameters.sm import SmParameters
from ...common.sm_interface import GROUP_ROWS, Op
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.routing import DelayQueue, join, pick
from ..toolkit.streams import sink, source, transfers
from .layouts import COMMANDS, LINE
from .shared_memory import SMEM_READ, SMEM_WRITE
from .tensor_memory import CHUNK_COLUMNS, PLACE, SIDE_WRITE, WORD, half_of
from .tiles import GROUP_LOG2, TileMap, rows_are_bad

_COLUMN_LOG2 = CHUNK_COLUMNS.bit_length() - 1


class VectorEngine(Part):
    """Moves a tile between tensor memory and shared memory, four columns of eight lanes a cycle.

    Its writes to shared memory cannot wait, so they must have the first port.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(COMMANDS["vector"]),
            "refused": Out(1),
            "busy": Out(1),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "smem_write": source(SMEM_WRITE),
            "tmem_read": source(PLACE),
            "tmem_data": In(WORD).array(parameters.arrays),
            "tmem_write": source(SIDE_WRITE),
        }
        super().__init__(members, key=parameters)

    def build(self, m: Module) -> None:
        p = self.parameters
        self._check(m)
        m.submodules.moves = moves = DelayQueue(COMMANDS["vector"], cycles=p.tmem_cycles, depth=2)
        m.submodules.arrived = arrived = DelayQueue(SIDE_WRITE, cycles=1, depth=4, by_reads=True)
        join(m, self.i, moves.i)
        join(m, arrived.o, self.tmem_write)

        move = moves.o.payload
        groups, to_tmem = move.rows[GROUP_LOG2:], move.op == Op.TO_TMEM.value
        group, chunk = new_signal(len(groups), "group"), new_signal(len(move.columns) - _COLUMN_LOG2, "chunk")
        step = named(m, transfers(self.smem_read) | transfers(self.tmem_read), "step")
        last_group, last_chunk = group + 1 == groups, chunk + 1 == move.columns[_COLUMN_LOG2:]
        with m.If(step):
            m.d.sync += group.eq(Mux(last_group, 0, group + 1))
        with m.If(step & last_group):
            m.d.sync += chunk.eq(Mux(last_chunk, 0, chunk + 1))

        array_bits = p.arrays.bit_length() - 1
        tmem_chunk = named(m, move.column[_COLUMN_LOG2:] + chunk, "tmem_chunk")
        m.d.comb += [
            moves.o.ready.eq(step & last_group & last_chunk),
            self.smem_read.valid.eq(moves.o.valid & to_tmem & arrived.spare),
            self.smem_read.payload.chunk.eq(
                TileMap(m, move.smem, move.pitch, groups, "tile").chunk_address(group, chunk)
            ),
            self.smem_read.payload.pitch.eq(move.pitch),
            self.tmem_read.valid.eq(moves.o.valid & ~to_tmem),
            self.tmem_read.payload.band.eq(group[array_bits:]),
            self.tmem_read.payload.column_word.eq(tmem_chunk[1:]),
        ]

        # A cycle later, the data that was read goes to the other memory.
        pipe = Pipeline(m, 1)
        in_smem = pipe.reg(self.smem_read.payload, "in_smem")
        array, half = pipe.reg(group & (p.arrays - 1), "array"), pipe.reg(tmem_chunk[0], "half")
        word = named(m, pick(array, self.tmem_data), "word", WORD)
        m.d.comb += [
            self.smem_write.valid.eq(pipe.reg(transfers(self.tmem_read), "to_smem", reset=True)),
            self.smem_write.payload.chunk.eq(in_smem.chunk),
            self.smem_write.payload.pitch.eq(in_smem.pitch),
            self.smem_write.payload.enables.eq((1 << GROUP_ROWS) - 1),
            self.smem_write.payload.data.eq(Mux(half, half_of(word, 1), half_of(word, 0))),
            arrived.i.valid.eq(pipe.reg(transfers(self.smem_read), "to_tmem", reset=True)),
            arrived.i.payload.place.eq(pipe.reg(self.tmem_read.payload, "in_tmem")),
            arrived.i.payload.array.eq(array),
            arrived.i.payload.half.eq(half),
            arrived.i.payload.data.eq(self.smem_data),
            self.busy.eq(moves.busy | self.smem_write.valid | arrived.i.valid | arrived.busy),
        ]

    def _check(self, m: Module) -> None:
        p, move = self.parameters, self.i.payload
        # Sizes with higher bits are refused by themselves, so the tile's product need not wait for those bits.
        groups = move.rows[GROUP_LOG2 : p.lanes.bit_length()]
        chunks = move.columns[_COLUMN_LOG2 : p.tmem_columns.bit_length()]
        tile = TileMap(m, move.smem, move.pitch, groups, "offered")
        m.d.comb += self.refused.eq(
            rows_are_bad(move.rows, p.lanes)
            | (move.column | move.columns)[:_COLUMN_LOG2].any()
            | (move.columns == 0)
            | (move.column + move.columns > p.tmem_columns)
            | tile.is_bad(chunks, p.smem_bytes)
        )
