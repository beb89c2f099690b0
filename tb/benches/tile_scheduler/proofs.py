"""No tile launches early or twice, and none waits beside a free slot.

The properties see only the ports. The invariants, which tie the scoreboard to them, let induction close.
"""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

from amaranth.hdl import Cat, Mux

from ....common.parameters.tile_scheduler import TileSchedulerParameters
from ....rtl.tile_scheduler import TileScheduler
from ....rtl.toolkit.pipeline import new_signal, total
from ....rtl.toolkit.streams import transfers
from ...env.proof import Proof, Properties

SMALL = TileSchedulerParameters(slots=2, entries=3, spans=1, waiters=2, tile_bits=2, wake_bits=2)
_NUMBERS = range(1 << SMALL.tile_bits)


def _one_hot(enable: Any, index: Any, length: int) -> Any:
    return Cat(enable & (index == n) for n in range(length))


class _History:
    """What the handshakes so far say, with a bit for each tile number or each slot."""

    def __init__(self, m: Any, part: TileScheduler) -> None:
        tile, launch = part.tile.payload, part.launch.payload
        self.unfinished, self.launched, self.in_open_grid = (
            new_signal(len(_NUMBERS), f"seen_{name}") for name in ("unfinished", "launched", "in_open_grid")
        )
        self.busy = new_signal(SMALL.slots, "seen_busy")
        self.occupants = occupants = [new_signal(SMALL.tile_bits, f"seen_on_slot{n}") for n in range(SMALL.slots)]
        arriving = _one_hot(transfers(part.tile), tile.number, len(_NUMBERS))
        starting = _one_hot(transfers(part.launch), launch.number, len(_NUMBERS))
        taken = _one_hot(transfers(part.launch), launch.slot, SMALL.slots)
        freed = self.busy & _one_hot(transfers(part.done), part.done.payload.slot, SMALL.slots)
        self.finishing = Cat((freed & Cat(number == n for number in occupants)).any() for n in _NUMBERS)
        m.d.sync += [
            self.unfinished.eq(self.unfinished & ~self.finishing | arriving),
            self.launched.eq(self.launched & ~self.finishing | starting),
            self.in_open_grid.eq(Mux(arriving.any() & tile.last, 0, self.in_open_grid | arriving)),
            self.busy.eq(self.busy & ~freed | taken),
            *(number.eq(Mux(taken[n], launch.number, number)) for n, number in enumerate(occupants)),
        ]


class _Debts:
    """The producers, and the count of wake-ups, that the tile marked by `arrives` still waits for."""

    def __init__(self, m: Any, part: TileScheduler, seen: _History, arrives: Any) -> None:
        tile, bits = part.tile.payload, SMALL.wake_bits
        self.producers = new_signal(len(_NUMBERS), "owed_producers")
        in_span = Cat((tile.lowest[0] <= n) & (tile.highest[0] >= n) for n in _NUMBERS)
        wanted = seen.unfinished & (in_span | Mux(tile.whole_grid, ~seen.in_open_grid, 0))
        m.d.sync += self.producers.eq(Mux(arrives, wanted, self.producers) & ~seen.finishing)

        woken = _one_hot(transfers(part.wake), part.wake.payload.waiter, SMALL.waiters)
        self.totals = [new_signal(bits, f"seen_wakes{n}") for n in range(SMALL.waiters)]
        self.wakes, self.waiter = new_signal(bits, "owed_wakes"), new_signal(range(SMALL.waiters), "owed_by")
        ahead = self.short_of(tile)
        owed = Mux(arrives, Mux(tile.waits & (ahead <= (1 << bits) // 2), ahead, 0), self.wakes)
        waiter = Mux(arrives, tile.waiter, self.waiter)
        m.d.sync += [count.eq(count + woken[n]) for n, count in enumerate(self.totals)]
        m.d.sync += [self.waiter.eq(waiter), self.wakes.eq(owed - (owed.any() & woken.bit_select(waiter, 1)))]

    def short_of(self, sleeper: Any) -> Any:
        return (sleeper.wakes - Cat(self.totals).word_select(sleeper.waiter, SMALL.wake_bits))[: SMALL.wake_bits]


def _invariants(part: TileScheduler, seen: _History, debts: _Debts, watched: Any) -> dict[str, list[Any]]:
    """Conditions on the scoreboard's registers, in named groups."""
    entries, live, launch = part.entries, part.live, part.launch
    indices, placed = range(len(entries)), part.live & ~part.queued
    on_offer = placed & ~part.running

    def set_of(field: str, among: Any, values: range) -> Any:
        return Cat((among & Cat(getattr(entry, field) == n for entry in entries)).any() for n in values)

    groups = {
        "states": [
            (part.queued & ~live) == 0,
            (part.running & ~placed) == 0,
            total(list(on_offer)) == launch.valid,
            seen.unfinished == set_of("number", live, _NUMBERS),
            seen.launched == set_of("number", part.running, _NUMBERS),
        ],
        "slots": [
            seen.busy == set_of("slot", part.running, range(SMALL.slots)),
            part.busy_slots == set_of("slot", placed, range(SMALL.slots)),
        ],
        "ages": [
            ~(live[i] & entries[i].elders[j] & entries[j].elders[k]) | entries[i].elders[k]
            for i, j, k in permutations(indices, 3)
        ],
        "debts": [Cat(part.wake_totals) == Cat(debts.totals)],
    }
    for i, entry in enumerate(entries):
        is_offer = (entry.number == launch.payload.number) & (entry.slot == launch.payload.slot)
        groups["states"] += [
            ~on_offer[i] | is_offer,
            ~live[i] | (part.in_open_grid[i] == seen.in_open_grid.bit_select(entry.number, 1)),
            ~placed[i] | ~(entry.producers.any() | entry.asleep),
        ]
        occupant = Cat(seen.occupants).word_select(entry.slot, SMALL.tile_bits)
        groups["slots"].append(~part.running[i] | (occupant == entry.number))
        groups["ages"].append(~live[i] | ~(((entry.elders | entry.producers) & ~live).any() | entry.elders[i]))
        sleeps_rightly = ~entry.asleep | ((entry.waiter == debts.waiter) & (debts.short_of(entry) == debts.wakes))
        agrees = (debts.producers == set_of("number", entry.producers, _NUMBERS)) & (entry.asleep == debts.wakes.any())
        groups["debts"].append(~(live[i] & (entry.number == watched)) | (agrees & sleeps_rightly))
    for (i, one), (j, other) in permutations(enumerate(entries), 2):
        groups["states"].append(~(live[i] & live[j]) | (one.number != other.number))
        groups["slots"].append(~(placed[i] & placed[j]) | (one.slot != other.slot))
        groups["ages"].append(~(live[i] & live[j]) | (one.elders[j] != other.elders[i]))
    return groups


def launches_rightly(
    make: Callable[[TileSchedulerParameters], TileScheduler],
    m: Any,
    properties: Properties,
    *,
    with_invariants: bool = True,
) -> None:
    """The solver picks the number to watch, so what holds for its tiles holds for all."""
    m.submodules.part = part = make(SMALL)
    for name in ("tile", "done", "wake"):
        properties.send_anything(getattr(part, name), name)
    properties.receive_anyhow(part.launch, "launch")
    seen, tile, launch = _History(m, part), part.tile.payload, part.launch.payload
    # The block needs no such rule. Without it, a number on `launch` would not say which tile it is.
    properties.assume("numbers_in_flight_differ", ~(part.tile.valid & seen.unfinished.bit_select(tile.number, 1)))

    watched = properties.free(SMALL.tile_bits, "watched", constant=True)
    arrives = transfers(part.tile) & (tile.number == watched)
    debts = _Debts(m, part, seen, arrives)
    producers, wakes = debts.producers, debts.wakes
    unlaunched = (seen.unfinished & ~seen.launched).bit_select(watched, 1)
    offered = part.launch.valid & (launch.number == watched)
    offered_slot = _one_hot(part.launch.valid, launch.slot, SMALL.slots)
    properties.prove("never_twice", ~offered | unlaunched)
    properties.prove("never_before_its_producers", ~offered | (producers == 0))
    properties.prove("never_before_its_wake", ~offered | (wakes == 0))
    properties.prove("never_on_a_busy_slot", (offered_slot & seen.busy) == 0)
    properties.prove("entries_come_back", part.tile.ready == (total(list(seen.unfinished)) < SMALL.entries))

    ready, slot_is_free = unlaunched & ~offered & (producers == 0) & (wakes == 0), ~(seen.busy | offered_slot).all()
    due = new_signal(1, "due")
    m.d.sync += due.eq(ready & slot_is_free)
    properties.prove("never_idles", ~due | part.launch.valid)

    if with_invariants:
        for name, conditions in _invariants(part, seen, debts, watched).items():
            properties.prove(f"invariant_{name}", Cat(conditions).all())

    grid_is_unfinished = (seen.unfinished & ~seen.in_open_grid).any()
    for name, condition in {
        "a_producer": producers.any(),
        "a_grid": arrives & tile.whole_grid & (tile.lowest[0] > tile.highest[0]) & grid_is_unfinished,
        "a_wake": wakes.any(),
        "a_slot": ready & ~slot_is_free,
    }.items():
        waited = new_signal(1, f"waited_for_{name}")
        m.d.sync += waited.eq(waited | condition)
        properties.cover(f"launches_after_waiting_for_{name}", waited & offered)
    properties.cover("the_scoreboard_fills", ~part.tile.ready)


PROOFS = [Proof("tile_launches", partial(launches_rightly, TileScheduler), "induction", depth=7)]
