"""The `Move` command."""

from amaranth.hdl import Cat, Module, Mux
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, Op
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named, new_signal
from ...toolkit.routing import DelayQueue, pick
from ...toolkit.streams import sink, source, struct, transfers
from ..layouts import COMMANDS, LINE
from ..shared_memory import SMEM_READ, SMEM_WRITE
from ..tensor_memory import PLACE, WORD, half_of, side_write_layout
from ..tiles import GROUP_LOG2, TileMap
from .walk import CHUNK_COLUMNS_LOG2

_ARRIVED = struct(place=PLACE, array=4, half=1, data=LINE)
"""Four columns of one group, on their way to tensor memory."""


class Mover(Part):
    """Moves a tile between tensor memory and shared memory, four columns of eight lanes a cycle.

    It takes a command with its last read, and is `draining` until the last write.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        members = {
            "i": sink(COMMANDS["vector"]),
            "draining": Out(1),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "smem_write": source(SMEM_WRITE),
            "tmem_read": source(PLACE),
            "tmem_data": In(WORD).array(p.arrays),
            "tmem_write": source(side_write_layout(p.arrays)),
            "word": Out(WORD),
        }
        super().__init__(members, key=p.arrays)

    def build(self, m: Module) -> None:
        p, move = self.parameters, self.i.payload
        m.submodules.arrived = arrived = DelayQueue(_ARRIVED, cycles=1, depth=4, by_reads=True)
        groups, to_tmem = move.rows[GROUP_LOG2:], move.op == Op.TO_TMEM.value
        group, chunk = new_signal(len(groups), "group"), new_signal(len(move.columns) - CHUNK_COLUMNS_LOG2, "chunk")
        step = named(m, transfers(self.smem_read) | transfers(self.tmem_read), "step")
        last_group, last_chunk = group + 1 == groups, chunk + 1 == move.columns[CHUNK_COLUMNS_LOG2:]
        with m.If(step):
            m.d.sync += group.eq(Mux(last_group, 0, group + 1))
        with m.If(step & last_group):
            m.d.sync += chunk.eq(Mux(last_chunk, 0, chunk + 1))

        array_bits = p.arrays.bit_length() - 1
        tmem_chunk = named(m, move.column[CHUNK_COLUMNS_LOG2:] + chunk, "tmem_chunk")
        m.d.comb += [
            self.i.ready.eq(step & last_group & last_chunk),
            self.smem_read.valid.eq(self.i.valid & to_tmem & arrived.spare),
            self.smem_read.payload.chunk.eq(
                TileMap(m, move.smem, move.pitch, groups, "tile").chunk_address(group, chunk)
            ),
            self.smem_read.payload.pitch.eq(move.pitch),
            self.tmem_read.valid.eq(self.i.valid & ~to_tmem),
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
        ]

        write, oldest = self.tmem_write.payload, arrived.o.payload
        is_within_a_move = group.any() | chunk.any()
        m.d.comb += [
            self.tmem_write.valid.eq(arrived.o.valid),
            arrived.o.ready.eq(self.tmem_write.ready),
            write.place.eq(oldest.place),
            write.arrays.eq(1 << oldest.array),
            write.halves.eq(1 << oldest.half),
            self.word.eq(Cat(lane.replicate(2) for lane in oldest.data)),
            self.draining.eq(~is_within_a_move & (self.smem_write.valid | arrived.i.valid | arrived.busy)),
        ]
