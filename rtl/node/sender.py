"""The sending half of the remote engine."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import StructLayout, View

from ...common.parameters.counted_write import COUNTER_STRIDE_BYTES, CountedWriteParameters, Kind, Status
from ...common.parameters.node import COUNTER_SHIFT, NODES_SHIFT
from ...common.sm_interface import CHUNK_BYTES, LINE_BYTES
from ..arithmetic.adders import add
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal, total
from ..toolkit.routing import lowest_bit, pick, select
from ..toolkit.streams import Queue, array, sink, source, struct, transfers

FLAGS_IN_FLIGHT = 64
"""The flags that may wait for their barriers' acknowledgements at once."""
_LINE_CHUNKS = LINE_BYTES // CHUNK_BYTES
_CHUNK_LOG2, _LINE_LOG2, _STRIDE_LOG2 = (n.bit_length() - 1 for n in (CHUNK_BYTES, LINE_BYTES, COUNTER_STRIDE_BYTES))


def link_layouts(receiver: CountedWriteParameters) -> dict[str, StructLayout]:
    """The payloads of `counted_write`. `node` is where one goes as it leaves, and where it came from as it arrives."""
    node, data = range(receiver.senders), array(32, receiver.flit_bytes // 4)
    return {
        "flit": struct(data=data, offset=32, counter_offset=32, size=16, index=12, kind=2, add=1, node=node),
        "credit": struct(node=node),
        "reply": struct(offset=32, status=2, node=node),
    }


class Sender(Part):
    """Cuts each stored line into flits for every node that its address names, and sends one a cycle on credit.

    A line is answered in the next cycle, and its first flit is offered in the cycle after that. It has `failed`, and
    is dropped, unless its strobes are one run of whole chunks and it names only nodes that exist.
    A `flag` sends a barrier behind all lines taken so far, and then its flag once the barrier is acknowledged.
    """

    def __init__(self, receiver: CountedWriteParameters) -> None:
        self.receiver, self.nodes = receiver, receiver.senders
        link = link_layouts(receiver)
        line = struct(data=array(32, LINE_BYTES // 4), strobes=array(CHUNK_BYTES, _LINE_CHUNKS), address=64, counted=1)
        members = {
            "line": sink(line),
            "answer": source(struct(failed=1)),
            "flag": sink(struct(amount=32, counter=NODES_SHIFT - COUNTER_SHIFT, node=range(self.nodes))),
            "flit": source(link["flit"]),
            "credit": sink(link["credit"]),
            "reply": sink(link["reply"]),
        }
        super().__init__(members, key=(self.nodes, receiver.flit_bytes, receiver.credits, receiver.counters))

    def build(self, m: Module) -> None:
        m.submodules.fenced = fenced = Queue(self.flag.payload.shape(), FLAGS_IN_FLIGHT)
        flag, fence = fenced.o.payload, self.flag.payload
        sends_data, sends_flag = new_signal(1, "sends_data"), new_signal(1, "sends_flag")
        flit = new_signal(self.flit.payload.shape(), "next_flit")
        sends = named(m, sends_data | sends_flag | transfers(self.flag), "sends")

        share = self.receiver.credits // self.nodes
        has_credit = self._tally(m, "credits", share, share, (self.credit.valid, self.credit.payload), (sends, flit))
        acknowledges = self.reply.valid & (self.reply.payload.status == Status.OK)
        has_ack = self._tally(m, "acks", FLAGS_IN_FLIGHT, 0, (acknowledges, self.reply.payload), (sends_flag, flag))

        # Lines stop while a barrier waits for the last of them to leave, or a stream of lines would starve it.
        fencing = named(m, self.flag.valid & fenced.i.ready, "fencing")
        unsent = self._cut_lines(m, flit, sends_data, stop=fencing)
        room = named(m, ~self.flit.valid | self.flit.ready, "room")
        flag_is_due = named(m, fenced.o.valid & (has_ack & has_credit).bit_select(flag.node, 1), "flag_is_due")
        m.d.comb += [
            self.credit.ready.eq(1),
            self.reply.ready.eq(1),
            sends_flag.eq(room & flag_is_due),
            sends_data.eq(room & ~flag_is_due & (lowest_bit(unsent) & has_credit).any()),
            self.flag.ready.eq(
                room & ~flag_is_due & ~unsent.any() & fenced.i.ready & has_credit.bit_select(fence.node, 1)
            ),
            fenced.i.valid.eq(transfers(self.flag)),
            fenced.i.payload.eq(fence),
            fenced.o.ready.eq(sends_flag),
        ]
        with m.If(flag_is_due):
            m.d.comb += [flit.eq(0), flit.kind.eq(Kind.FLAG), flit.node.eq(flag.node), flit.data[0].eq(flag.amount)]
            m.d.comb += flit.counter_offset.eq(flag.counter.shift_left(_STRIDE_LOG2))
        with m.Elif(~unsent.any()):
            m.d.comb += [flit.eq(0), flit.kind.eq(Kind.BARRIER), flit.node.eq(fence.node)]
        m.d.comb += self.flit.payload.eq(Pipeline(m, room).reg(flit, "offered"))
        with m.If(room):
            m.d.sync += self.flit.valid.eq(sends)

    def _tally(
        self, m: Module, name: str, most: int, start: int, gain: tuple[Value, View], loss: tuple[Value, View]
    ) -> Value:
        """A count for each node, which beats that name the node raise and lower. Returns which are not zero."""
        counts = [new_signal(range(most + 1), f"{name}{node}", init=start) for node in range(self.nodes)]
        for node, count in enumerate(counts):
            gains, loses = (happens & (beat.node == node) for happens, beat in (gain, loss))
            with m.If(gains != loses):
                m.d.sync += count.eq(Mux(gains, count + 1, count - 1))
        return named(m, Cat(count.any() for count in counts), f"has_{name}")

    def _cut_lines(self, m: Module, flit: View, sends: Value, *, stop: Value) -> Value:
        """Drive `flit` with the next piece of the line in hand. Returns the nodes that the line has yet to reach."""
        line, flit_chunks = self.line.payload, self.receiver.flit_bytes // CHUNK_BYTES
        touched = named(m, Cat(chunk.any() for chunk in line.strobes), "touched")
        starts = named(m, touched & ~touched.shift_left(1)[:_LINE_CHUNKS], "starts")
        targets, absent = line.address[NODES_SHIFT:][: self.nodes], line.address[NODES_SHIFT + self.nodes :]
        is_one_run = starts.any() & (starts == lowest_bit(starts)) & (touched == Cat(c.all() for c in line.strobes))
        failed = named(m, ~is_one_run | ~targets.any() | absent.any(), "failed")

        taken = named(m, transfers(self.line), "taken")
        pipe = Pipeline(m, taken)
        data = pipe.reg(line.data.as_value(), "data")
        first = pipe.reg(select(starts, range(_LINE_CHUNKS)), "first", range(_LINE_CHUNKS))
        chunks = pipe.reg(total(list(touched)), "chunks", range(_LINE_CHUNKS + 1))
        # The receiver's counters come before its data.
        line_number, skipped = line.address[_LINE_LOG2:COUNTER_SHIFT], self.receiver.data_start // LINE_BYTES
        offset_lines = pipe.reg(add(m, line_number, skipped, "region_line", len(line_number)), "offset_lines")
        counter = pipe.reg(line.address[COUNTER_SHIFT:NODES_SHIFT], "counter")
        counted = pipe.reg(line.counted, "counted")

        unsent, sent_chunks = new_signal(self.nodes, "unsent"), new_signal(range(_LINE_CHUNKS), "sent_chunks")
        target = named(m, lowest_bit(unsent), "target")
        ends_copy = named(m, sent_chunks + flit_chunks >= chunks, "ends_copy")
        remaining = named(m, Mux(sends & ends_copy, unsent & ~target, unsent), "remaining")
        with m.If(sends):
            m.d.sync += sent_chunks.eq(Mux(ends_copy, 0, sent_chunks + flit_chunks))
        m.d.sync += [
            unsent.eq(Mux(taken & ~failed, targets, remaining)),
            self.answer.valid.eq(taken | (self.answer.valid & ~self.answer.ready)),
        ]

        position = named(m, first + sent_chunks, "position", range(_LINE_CHUNKS))
        words = [data.word_select(chunk, 8 * CHUNK_BYTES) for chunk in range(_LINE_CHUNKS)]
        m.d.comb += [
            self.line.ready.eq(~remaining.any() & ~stop & (~self.answer.valid | self.answer.ready)),
            self.answer.payload.failed.eq(pipe.reg(failed, "last_failed")),
            flit.data.eq(Cat(pick(position, words[n:] + words[:n]) for n in range(flit_chunks))),
            flit.offset.eq(Cat(first, offset_lines).shift_left(_CHUNK_LOG2)),
            flit.counter_offset.eq(counter.shift_left(_STRIDE_LOG2)),
            flit.size.eq(chunks.shift_left(_CHUNK_LOG2)),
            flit.index.eq(sent_chunks.shift_right(flit_chunks.bit_length() - 1)),
            flit.kind.eq(Mux(counted, Kind.COUNTED, Kind.PLAIN)),
            flit.node.eq(select(target, range(self.nodes))),
        ]
        return unsent
