"""The counters, and the waiters that watch them."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import stream
from amaranth.lib.memory import Memory

from ...common.parameters.counted_write import CountedWriteParameters
from ..arithmetic.adders import add
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.streams import transfers


class Counters:
    """Takes an addition every cycle. Reading, adding and writing share a cycle, so no update needs forwarding."""

    def __init__(
        self, m: Module, parameters: CountedWriteParameters, valid: Value, counter: Value, amount: Value
    ) -> None:
        bits, pipe = parameters.counter_bits, Pipeline(m, 1)
        m.submodules.counters = self._memory = Memory(shape=bits, depth=parameters.counters, init=[])
        self._used = new_signal(parameters.counters, "counter_used")  # a memory has no reset

        self.adding = pipe.reg(valid, "adding", reset=True)
        self.adding_to = pipe.reg(counter, "adding_to")
        self.amount = pipe.reg(amount, "amount", bits)
        total = add(m, self.read(m, self.adding_to), self.amount, "total", bits)
        port = self._memory.write_port()
        m.d.comb += [port.en.eq(self.adding), port.addr.eq(self.adding_to), port.data.eq(total)]
        with m.If(self.adding):
            m.d.sync += self._used.bit_select(self.adding_to, 1).eq(1)

        self.changed = pipe.reg(self.adding, "changed", reset=True)
        self.changed_counter = pipe.reg(self.adding_to, "changed_counter")
        self.changed_value = pipe.reg(total, "changed_value")

    def read(self, m: Module, counter: Value) -> Value:
        port = self._memory.read_port(domain="comb")
        m.d.comb += port.addr.eq(counter)
        return Mux(self._used.bit_select(counter, 1), port.data, 0)


def _has_reached(value: Value, expected: Value) -> Value:
    return ~(value - expected)[len(expected) - 1]


class Waiters:
    """A waiter is `watching`, then `due`, then offered on `wake`, and `busy` throughout.

    It reads its counter in the cycle after it is armed, and from that cycle on it follows every change.
    """

    def __init__(
        self,
        m: Module,
        parameters: CountedWriteParameters,
        counters: Counters,
        wait: stream.Interface,
        wake: stream.Interface,
    ) -> None:
        count, pipe = parameters.waiters, Pipeline(m, 1)
        self.busy, self.watching, self.due = (new_signal(count, name) for name in ("busy", "watching", "due"))
        m.d.comb += wait.ready.eq(~self.busy.bit_select(wait.payload.waiter, 1))
        armed = named(m, transfers(wait) << wait.payload.waiter, "armed", count)

        self.fresh = pipe.reg(armed, "fresh", reset=True)
        self.last_wait = pipe.reg(wait.payload, "last_wait")
        already = named(m, _has_reached(counters.read(m, self.last_wait.counter), self.last_wait.expected), "already")

        self.waits = [Pipeline(m, armed[n]).reg(wait.payload, f"wait{n}") for n in range(count)]
        just_now = Cat(
            counters.changed
            & (held.counter == counters.changed_counter)
            & _has_reached(counters.changed_value, held.expected)
            for held in self.waits
        )
        met = named(m, self.watching & (just_now | Mux(already, self.fresh, 0)), "met")

        chosen = self._take_turns(m, wake)
        left = Mux(transfers(wake), 1 << wake.payload.waiter, 0)
        m.d.sync += [
            self.watching.eq(self.watching & ~met | armed),
            self.due.eq(self.due & ~chosen | met),
            self.busy.eq(self.busy & ~left | armed),
        ]

    def _take_turns(self, m: Module, wake: stream.Interface) -> Value:
        """Offer the first due waiter after the last one offered, so that none starves. Returns it one-hot."""
        count = len(self.due)
        later = named(m, self.due & Cat(wake.payload.waiter < n for n in range(count)), "due_later")
        candidates = named(m, Mux(later.any(), later, self.due), "candidates")
        first = named(m, candidates & -candidates, "first_due", count)
        free = ~wake.valid | wake.ready
        with m.If(free):
            m.d.sync += wake.valid.eq(self.due.any())
            with m.If(self.due.any()):
                bits = range(len(wake.payload.waiter))
                m.d.sync += wake.payload.waiter.eq(
                    Cat(Cat(first[n] for n in range(count) if n >> bit & 1).any() for bit in bits)
                )
        return Mux(free, first, 0)
