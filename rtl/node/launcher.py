"""Placing tiles on SMs, and releasing each once its inputs are written."""

from dataclasses import replace

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import StructLayout

from ...common.parameters.node import TILE_BITS, NodeParameters
from ..tile_scheduler import TileScheduler
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.routing import join, lowest_bit, pick, select
from ..toolkit.streams import Queue, sink, source, struct, transfers


class Launcher(Part):
    """Places tiles on free SMs in order, and releases each when `tile_scheduler`'s three conditions hold for it.

    A tile is placed after every tile of the earlier grids is done, unless it is `early`. Placement is in order, so a
    tile that holds an SM while it waits never keeps a producer out. A tile counts as done once it has been released
    and its SM has sent `done`, in either order. What that allows is offered 3 cycles later.
    """

    def __init__(self, parameters: NodeParameters) -> None:
        self.sms = sms = parameters.sms
        self._placer = TileScheduler(replace(parameters.scheduler(2 * sms), spans=1))
        # Only placed tiles enter it, so it always has an entry and a slot for the next.
        self._releaser = TileScheduler(parameters.scheduler(sms))
        self._conditions: StructLayout = self._releaser.tile.payload.shape()
        members = {
            "tile": sink(struct(early=1, **self._conditions.members)),
            "wake": sink(self._releaser.wake.payload.shape()),
            "done": sink(struct(sm=range(sms))),
            "place": source(struct(number=TILE_BITS, sm=range(sms))),
            "release": source(struct(sm=range(sms))),
        }
        super().__init__(members, key=(sms, parameters.spans))

    def build(self, m: Module) -> None:
        m.submodules.placer, m.submodules.releaser = placer, releaser = self._placer, self._releaser
        m.submodules.unplaced = unplaced = Queue(self._conditions, placer.parameters.entries)
        tile = self.tile.payload
        m.d.comb += [
            self.tile.ready.eq(placer.tile.ready),
            placer.tile.valid.eq(self.tile.valid),
            placer.tile.payload.number.eq(tile.number),
            placer.tile.payload.lowest[0].eq(1),  # above `highest`, so the span is empty
            placer.tile.payload.whole_grid.eq(~tile.early),
            placer.tile.payload.last.eq(tile.last),
            unplaced.i.valid.eq(transfers(self.tile)),
            *(unplaced.i.payload[name].eq(tile[name]) for name in self._conditions.members),
            unplaced.o.ready.eq(transfers(self.place)),
            releaser.tile.valid.eq(transfers(self.place)),
            releaser.tile.payload.eq(unplaced.o.payload),
        ]
        join(m, placer.launch, self.place)
        join(m, self.wake, releaser.wake)
        self._follow_sms(m)

    def _follow_sms(self, m: Module) -> None:
        """The releaser hands out slots of its own, so each SM remembers which one its tile has."""
        sms, launch = range(self.sms), self._releaser.launch
        occupied, released, finished = (new_signal(self.sms, name) for name in ("occupied", "released", "finished"))
        placed = self._one_hot(transfers(self.place), self.place.payload.sm)
        numbers = [Pipeline(m, placed[sm]).reg(self.place.payload.number, f"number{sm}") for sm in sms]
        on_offer = named(m, occupied & ~released & Cat(each == launch.payload.number for each in numbers), "on_offer")
        releasing = named(m, Mux(transfers(self.release), on_offer, 0), "releasing")
        slots = [Pipeline(m, releasing[sm]).reg(launch.payload.slot, f"slot{sm}") for sm in sms]
        retiring = named(m, lowest_bit(released & finished), "retiring")
        sm = named(m, select(retiring, sms), "retiring_sm", sms)
        m.d.comb += [
            self.release.valid.eq(launch.valid),
            self.release.payload.sm.eq(select(on_offer, sms)),
            launch.ready.eq(self.release.ready),
            self.done.ready.eq(1),
            self._placer.done.valid.eq(retiring.any()),
            self._placer.done.payload.slot.eq(sm),
            self._releaser.done.valid.eq(retiring.any()),
            self._releaser.done.payload.slot.eq(pick(sm, slots)),
        ]
        m.d.sync += [
            occupied.eq(occupied & ~retiring | placed),
            released.eq(released & ~retiring | releasing),
            finished.eq((finished | self._one_hot(self.done.valid, self.done.payload.sm) & occupied) & ~retiring),
        ]

    def _one_hot(self, valid: Value, sm: Value) -> Value:
        return Cat(valid & (sm == each) for each in range(self.sms))
