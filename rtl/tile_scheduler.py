"""A dependency scoreboard that launches tiles on a limited number of slots."""

from dataclasses import replace

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib.data import View

from ..common.parameters.tile_scheduler import TileSchedulerParameters
from .toolkit.part import Part
from .toolkit.pipeline import named, new_signal
from .toolkit.routing import lowest_bit, select
from .toolkit.streams import array, sink, source, struct, transfers


class Entry:
    """One tile's row of the scoreboard. It means nothing unless the entry is live, so it has no reset."""

    def __init__(self, parameters: TileSchedulerParameters, index: int) -> None:
        def register(shape: int | range, name: str) -> Signal:
            return new_signal(shape, f"entry{index}_{name}", reset_less=True)

        self.number = register(parameters.tile_bits, "number")
        self.producers = register(parameters.entries, "producers")
        self.elders = register(parameters.entries, "elders")
        self.asleep = register(1, "asleep")
        self.waiter = register(range(parameters.waiters), "waiter")
        self.wakes = register(parameters.wake_bits, "wakes")
        self.slot = register(range(parameters.slots), "slot")


class TileScheduler(Part):
    """Launches the oldest ready tile on the lowest free slot, two cycles after the beat that allowed it.

    A tile holds an entry from its arrival until it is done. Its producers are looked up once, on arrival, among
    the live entries: one that isn't there has finished. So entries are reused in any order, and a grid has any size.
    """

    def __init__(self, parameters: TileSchedulerParameters) -> None:
        self.parameters = p = parameters
        bounds, slot, waiter = array(p.tile_bits, p.spans), range(p.slots), range(p.waiters)
        tile = struct(
            number=p.tile_bits, lowest=bounds, highest=bounds, wakes=p.wake_bits, waiter=waiter,
            waits=1, whole_grid=1, last=1,
        )  # fmt: skip
        members = {
            "tile": sink(tile),
            "done": sink(struct(slot=slot)),
            "wake": sink(struct(waiter=waiter)),
            "launch": source(struct(number=p.tile_bits, slot=slot)),
        }
        super().__init__(members, key=replace(p, tile_launch=True))
        self.entries = [Entry(p, index) for index in range(p.entries)]
        # A bit an entry. One that is live, but neither queued nor running, is on offer at `launch`.
        self.live, self.queued, self.running, self.in_open_grid, self.finishing = (
            new_signal(p.entries, name) for name in ("live", "queued", "running", "in_open_grid", "finishing")
        )
        self.busy_slots = new_signal(p.slots, "busy_slots")
        self.wake_totals = [new_signal(p.wake_bits, f"wake_total{n}") for n in range(p.waiters)]

    def build(self, m: Module) -> None:
        admitted = named(m, Mux(transfers(self.tile), lowest_bit(~self.live), 0), "admitted")
        chosen, taken_slot = self._choose(m)
        freed_slot = self._finish(m)
        self._track_producers(m, admitted)
        self._track_wakes(m, admitted)
        launched = Mux(transfers(self.launch), self.live & ~self.queued, 0)
        ends_grid = transfers(self.tile) & self.tile.payload.last
        m.d.comb += self.tile.ready.eq(~self.live.all())
        m.d.sync += [
            self.live.eq(self.live & ~self.finishing | admitted),
            self.queued.eq(self.queued & ~chosen | admitted),
            self.running.eq((self.running | launched) & ~self.finishing),
            self.in_open_grid.eq(Mux(ends_grid, 0, self.in_open_grid | admitted)),
            self.busy_slots.eq(self.busy_slots & ~freed_slot | taken_slot),
        ]

    def _finish(self, m: Module) -> Value:
        """Find the entry that `done` ends, and return its slot, one-hot."""
        slot = self.done.payload.slot
        on_slot = Cat(entry.slot == slot for entry in self.entries)
        m.d.comb += [self.done.ready.eq(1), self.finishing.eq(Mux(self.done.valid, self.running & on_slot, 0))]
        return Mux(self.finishing.any(), Cat(slot == n for n in range(self.parameters.slots)), 0)

    def _track_producers(self, m: Module, admitted: Value) -> None:
        tile = self.tile.payload
        spans = list(zip(tile.lowest, tile.highest, strict=True))
        in_span = Cat(Cat((low <= e.number) & (e.number <= high) for low, high in spans).any() for e in self.entries)
        staying = named(m, self.live & ~self.finishing, "staying")
        producers = named(m, staying & (in_span | Mux(tile.whole_grid, ~self.in_open_grid, 0)), "producers")
        for entry, arrives in zip(self.entries, admitted, strict=True):
            with m.If(arrives):
                m.d.sync += [entry.number.eq(tile.number), entry.producers.eq(producers), entry.elders.eq(staying)]
            with m.Else():
                m.d.sync += [row.eq(row & staying) for row in (entry.producers, entry.elders)]

    def _track_wakes(self, m: Module, admitted: Value) -> None:
        tile, waiter, bits = self.tile.payload, self.wake.payload.waiter, self.parameters.wake_bits
        totals = Array(self.wake_totals)
        reached = named(m, totals[waiter] + 1, "reached", bits)
        m.d.comb += self.wake.ready.eq(1)
        with m.If(self.wake.valid):
            m.d.sync += totals[waiter].eq(reached)

        def is_woken(sleeper: Entry | View) -> Value:
            return self.wake.valid & (sleeper.waiter == waiter) & (sleeper.wakes == reached)

        behind = named(m, totals[tile.waiter] - tile.wakes, "lead", bits)[-1]
        sleeps = named(m, tile.waits & behind & ~is_woken(tile), "sleeps")
        for entry, arrives in zip(self.entries, admitted, strict=True):
            with m.If(arrives):
                m.d.sync += [entry.asleep.eq(sleeps), entry.waiter.eq(tile.waiter), entry.wakes.eq(tile.wakes)]
            with m.Else():
                m.d.sync += entry.asleep.eq(entry.asleep & ~is_woken(entry))

    def _choose(self, m: Module) -> tuple[Value, Value]:
        """Load the next launch, and return its entry and its slot, both one-hot."""
        ready = named(m, self.queued & Cat(~(e.producers.any() | e.asleep) for e in self.entries), "ready")
        oldest = named(m, ready & Cat(~(entry.elders & ready).any() for entry in self.entries), "oldest")
        free_slot = named(m, lowest_bit(~self.busy_slots), "free_slot")
        slot = named(m, select(free_slot, range(self.parameters.slots)), "slot", range(self.parameters.slots))
        has_room = ~self.launch.valid | self.launch.ready
        starts = named(m, has_room & ready.any() & ~self.busy_slots.all(), "starts")
        offer = new_signal(self.launch.payload.shape(), "offer", reset_less=True)
        m.d.comb += self.launch.payload.eq(offer)
        with m.If(has_room):
            m.d.sync += [
                self.launch.valid.eq(starts),
                offer.number.eq(select(oldest, [entry.number for entry in self.entries])),
                offer.slot.eq(slot),
            ]
        chosen = named(m, Mux(starts, oldest, 0), "chosen")
        for entry, is_chosen in zip(self.entries, chosen, strict=True):
            with m.If(is_chosen):
                m.d.sync += entry.slot.eq(slot)
        return chosen, Mux(starts, free_slot, 0)
