"""The operand collector."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, Op
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named, new_signal
from ...toolkit.routing import DelayQueue, first_set, join
from ...toolkit.streams import counter, sink, source, transfers
from ..layouts import COMMANDS, LINE
from ..shared_memory import SMEM_READ
from ..tensor_memory import PLACE, WORD, WORD_COLUMNS_LOG2, bands_for, half_of
from ..tiles import GROUP_LOG2, TileMap
from .ring import REQUEST, OperandRing, most_a_chunks, ring_shapes
from .rules import a_chunks, b_chunks, b_groups, is_op, is_transposed

_LINK_SLACK_BEATS = 4


class Collector(Part):
    """Reads each command's operands into rings, ahead of the arrays: first A, and then B, a group's chunk a cycle.

    An A in tensor memory is read beside B. A command goes on to `o` as its reads begin, so that the arrays
    can start on the first words. An early commit goes to `released` instead, once all before it has been read.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        members = {
            "i": sink(COMMANDS["matrix"]),
            "o": source(COMMANDS["matrix"]),
            "released": source(COMMANDS["matrix"]),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "tmem_read": source(PLACE),
            "tmem_data": In(WORD).array(p.arrays),
            "steps": In(1),
        }
        for name, shape in ring_shapes(p).items():
            members |= {f"{name}_request": In(REQUEST), f"{name}_present": Out(1), name: Out(LINE).array(shape.parts)}
        if p.pair:
            members |= {"to_partner": source(LINE), "from_partner": sink(LINE)}
        super().__init__(members, key=p)

    def build(self, m: Module) -> None:
        rings = {name: OperandRing(shape) for name, shape in ring_shapes(self.parameters).items()}
        for name, ring in rings.items():
            m.submodules[f"{name}_ring"] = ring
            m.d.comb += [
                ring.request.eq(getattr(self, f"{name}_request")),
                ring.read.eq(self.steps),
                getattr(self, f"{name}_present").eq(ring.present),
                *(port.eq(data) for port, data in zip(getattr(self, name), ring.data, strict=True)),
                *(data.eq(self.smem_data) for data in ring.fill_data if name != "partner_b"),
            ]

        command = self.i.payload
        mma, scales = named(m, is_op(command, Op.MMA), "mma"), named(m, is_op(command, Op.SCALES), "scales")
        early = named(m, is_op(command, Op.COMMIT) & command.early, "early")
        needs = {"a": scales | (mma & ~command.a_in_tmem), "b": scales | (mma & ~command.reuse_b)}
        needs |= {"tmem": mma & command.a_in_tmem, "pass_on": 1}
        done = {job: new_signal(1, f"{job}_done") for job in needs}
        left = {job: named(m, self.i.valid & needs[job] & ~done[job], f"{job}_left") for job in needs}

        smem_ends = self._read_smem(m, rings, left["a"], left["b"] & ~left["a"], scales)
        ends = {
            "a": smem_ends,
            "b": smem_ends & ~left["a"],
            "tmem": self._read_tmem(m, rings["a"], left["tmem"]),
            "pass_on": transfers(self.o) | transfers(self.released),
        }
        m.d.comb += [
            self.o.valid.eq(left["pass_on"] & ~early),
            self.released.valid.eq(left["pass_on"] & early),
            self.o.payload.eq(command),
            self.released.payload.eq(command),
            self.i.ready.eq(Cat(~left[job] | ends[job] for job in needs).all()),
        ]
        m.d.sync += [done[job].eq((done[job] | ends[job]) & ~self.i.ready) for job in needs]

    def _read_smem(self, m: Module, rings: dict[str, OperandRing], on_a: Value, on_b: Value, scales: Value) -> Value:
        """Returns whether this cycle reads the last chunk of an operand."""
        p, command = self.parameters, self.i.payload
        groups = Mux(on_a, command.m[GROUP_LOG2:], Mux(scales, command.n[GROUP_LOG2:], b_groups(command)))
        groups = named(m, groups, "groups")
        pitch = named(m, Mux(scales, 0, Mux(on_a, command.a_pitch, command.b_pitch)), "pitch")
        tile = TileMap(m, named(m, Mux(on_a, command.a, command.b), "address"), pitch, groups, "tile")

        reads = named(m, transfers(self.smem_read), "reads")
        chunk, group = new_signal(range(max(2, rings["b"].shape.parts)), "chunk"), new_signal(len(groups), "group")
        at_last_chunk = chunk + 1 == Mux(on_a, a_chunks(p, command), b_chunks(p, command))
        last_chunk, last_group = named(m, scales | at_last_chunk, "last_chunk"), group + 1 == groups
        with m.If(reads):
            m.d.sync += chunk.eq(Mux(last_chunk, 0, chunk + 1))
        with m.If(reads & last_chunk):
            m.d.sync += group.eq(Mux(last_group, 0, group + 1))

        array = group & (p.arrays - 1)
        ends_band = last_chunk & (last_group | (array == p.arrays - 1))
        fills = {
            "a": (on_a & ~scales, array * most_a_chunks(p) + chunk, ends_band),
            "b": (on_b & ~scales, chunk, last_chunk),
            "a_scales": (on_a & scales, array, ends_band),
            "b_scales": (on_b & scales, 0, 1),
        }
        fills = {name: fill for name, fill in fills.items() if name in rings}
        for name, (chosen, part, ends_word) in fills.items():
            m.d.comb += [rings[name].fill.eq((reads & chosen) << part), rings[name].ends_word.eq(ends_word)]
        room = first_set([(chosen, rings[name].room) for name, (chosen, _, _) in fills.items()])
        if p.pair:
            shared = named(m, on_b & ~scales & command.pair, "shared")
            room &= ~shared | self._link(m, rings["partner_b"], reads & shared)
        address = tile.chunk_address(group, chunk)
        if p.transposes_b:
            transposed = named(m, is_transposed(p, command) & ~on_a, "transposed")
            address = Mux(transposed, self._transpose(m, rings["b"], transposed, group, chunk), address)
        m.d.comb += [
            self.smem_read.valid.eq(room),
            self.smem_read.payload.chunk.eq(address),
            self.smem_read.payload.pitch.eq(pitch),
        ]
        return named(m, reads & last_chunk & last_group, "smem_ends")

    def _transpose(self, m: Module, ring: OperandRing, transposed: Value, group: Value, chunk: Value) -> Value:
        """The address of a transposed B's chunk, whose groups and chunks have changed places.

        A chunk from each row of a group is a square of 16-bit elements, so turning it takes only wires.
        """
        command, line = self.i.payload, self.smem_data
        square = Cat(row.word_select(column, 16) for column in range(len(line)) for row in line)
        data = named(m, Mux(Pipeline(m, 1).reg(transposed, "turns"), square, line), "b_data")
        m.d.comb += [part.eq(data) for part in ring.fill_data]
        tile = TileMap(m, command.b, command.b_pitch, command.transposed_rows[GROUP_LOG2:], "transposed_tile")
        return tile.chunk_address(chunk, group[: (self.parameters.max_n // GROUP_ROWS - 1).bit_length()])

    def _read_tmem(self, m: Module, ring: OperandRing, wanted: Value) -> Value:
        """A read brings two chunks for every array. Returns whether this cycle has the operand's last."""
        p, command = self.parameters, self.i.payload
        reads = named(m, transfers(self.tmem_read), "tmem_reads")
        word = new_signal(range(max(2, most_a_chunks(p))), "tmem_word")
        last_word = named(m, 2 * word + 2 >= a_chunks(p, command), "last_word")
        with m.If(reads):
            m.d.sync += word.eq(Mux(last_word, 0, word + 1))
        band = new_signal(len(self.tmem_read.payload.band), "band")
        last_band = band + 1 == bands_for(p, command.m)
        with m.If(reads & last_word):
            m.d.sync += band.eq(Mux(last_band, 0, band + 1))
        m.d.comb += [
            self.tmem_read.valid.eq(wanted & ring.room),
            self.tmem_read.payload.band.eq(band),
            self.tmem_read.payload.column_word.eq(command.a[WORD_COLUMNS_LOG2:] + word),
        ]
        parts = [(array, chunk) for array in range(p.arrays) for chunk in range(most_a_chunks(p))]
        with m.If(reads):
            m.d.comb += [ring.fill.eq(Cat(word == chunk // 2 for _, chunk in parts)), ring.ends_word.eq(last_word)]
        with m.If(Pipeline(m, 1).reg(reads, "from_tmem")):
            for data, (array, chunk) in zip(ring.fill_data, parts, strict=True):
                m.d.comb += data.eq(half_of(self.tmem_data[array], chunk % 2))
        return named(m, reads & last_word & last_band, "tmem_ends")

    def _link(self, m: Module, ring: OperandRing, sends: Value) -> Value:
        """Send what is being read to the partner, and keep what it sends. Returns whether the link has room."""
        p, pipe = self.parameters, Pipeline(m, 1)
        depth = p.link_cycles + _LINK_SLACK_BEATS
        m.submodules.link = link = DelayQueue(LINE, cycles=p.link_cycles, depth=depth, by_reads=True)
        join(m, link.o, self.to_partner)
        chunk, last_chunk = counter(m, p.k_chunks, transfers(self.from_partner), "partner_chunk")
        received = pipe.reg(self.from_partner.payload, "received")
        m.d.comb += [
            link.i.valid.eq(pipe.reg(sends, "sends", reset=True)),
            link.i.payload.eq(self.smem_data),
            self.from_partner.ready.eq(ring.room),
            ring.fill.eq(transfers(self.from_partner) << chunk),
            ring.ends_word.eq(last_chunk),
            *(data.eq(received) for data in ring.fill_data),
        ]
        return link.spare
