"""One cell of the array: a dot product each cycle, into one of several accumulators."""

from amaranth.hdl import Cat, Module, Mux
from amaranth.lib.data import StructLayout
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ...common.profiles import Datapath
from ..arithmetic.chain import block_shapes, chain_blocks, chain_latency
from ..arithmetic.dot_block import ACCUMULATE_STAGES
from ..arithmetic.terms import TERM_STAGES
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline
from ..toolkit.streams import optional, struct


def accumulator_loop_cycles(datapath: Datapath) -> int:
    """From reading an accumulator to reading it again: the chain of blocks, and the write."""
    return chain_latency(datapath) - TERM_STAGES + 1


def accumulator_slots(datapath: Datapath) -> int:
    """Enough tiles in flight to fill that loop, rounded up so that every `id` names one."""
    return 1 << (accumulator_loop_cycles(datapath) - 1).bit_length()


def control_layout(datapath: Datapath) -> StructLayout:
    return struct(
        valid=1,
        first=1,
        slot=range(accumulator_slots(datapath)),
        result_format=range(len(datapath.arithmetic.result_formats)),
    )


def operand_layout(datapath: Datapath, sparse: bool, side: str) -> StructLayout:
    return struct(**{f"block{n}": s.operand(side) for n, s in enumerate(block_shapes(datapath, sparse))})


class Cell(Part):
    """Registers what its neighbours pass in, multiplies it, and passes it on: A eastward and B southward.

    The control word travels with A. A `first` beat starts from `c`, which is due 1 + `TERM_STAGES` advances
    after `west`; any other goes on from its slot. `d` follows `west` by 1 + `chain_latency`. The operands of a
    beat that is not valid are neither registered nor passed on.
    """

    def __init__(self, datapath: Datapath, sparse: bool) -> None:
        self.datapath, self.sparse = datapath, sparse
        a, b = (operand_layout(datapath, sparse, side) for side in "ab")
        control = control_layout(datapath)
        members = {
            "advance": In(1),
            "west": In(a),
            "east": Out(a),
            "west_control": In(control),
            "east_control": Out(control),
            "north": In(b),
            "south": Out(b),
            "c": In(32),
            "d": Out(32),
        }
        super().__init__(members, key=(datapath, sparse))

    def build(self, m: Module) -> None:
        pipe = Pipeline(m, self.advance)
        control = pipe.taps(self.west_control, 1 + chain_latency(self.datapath), "control", reset=True)
        at_read, at_write = control[1 + TERM_STAGES], control[-1]
        valid = [each.valid for each in control]
        shapes = block_shapes(self.datapath, self.sparse)
        a, b = (
            [pipe.carry(side[f"block{n}"], [valid[n * ACCUMULATE_STAGES]], f"{name}{n}") for n in range(len(shapes))]
            for name, side in (("a", self.west), ("b", self.north))
        )

        m.submodules.accumulators = accumulators = Memory(shape=32, depth=accumulator_slots(self.datapath), init=[])
        read, write = accumulators.read_port(domain="comb"), accumulators.write_port()
        c = Mux(at_read.first, self.c, read.data)
        d = chain_blocks(pipe, shapes, a, b, c, optional(at_read, "result_format"), valid[1:])
        m.d.comb += [
            self.east.eq(Cat(a)),
            self.south.eq(Cat(b)),
            self.east_control.eq(control[1]),
            self.d.eq(d),
            read.addr.eq(at_read.slot),
            write.addr.eq(at_write.slot),
            write.data.eq(d),
            write.en.eq(at_write.valid & self.advance),
        ]
