from functools import partial

import pytest
from amaranth.hdl import Mux
from amaranth.lib import wiring

from bit2rack import verify
from bit2rack.common.parameters.counted_write import COUNTER_STRIDE_BYTES, CountedWriteParameters, Kind
from bit2rack.common.parameters.tile_scheduler import TileSchedulerParameters
from bit2rack.golden.tile_scheduler import Tile
from bit2rack.rtl.counted_write import CountedWrite
from bit2rack.rtl.tile_scheduler import TileScheduler
from bit2rack.rtl.toolkit.part import Part
from bit2rack.rtl.toolkit.streams import Queue
from bit2rack.tb.benches.tile_scheduler.checker import LaunchChecker, beat_of
from bit2rack.tb.benches.tile_scheduler.pairs import Pair, makespans
from bit2rack.tb.benches.tile_scheduler.proofs import launches_rightly
from bit2rack.tb.env.checker import Mismatch, Observed
from bit2rack.tb.env.proof import Proof
from bit2rack.tb.formal.sby import run_proof
from bit2rack.tb.sim.bulk import run_bulk
from bit2rack.tb.sim.verilog import to_verilog

SMALL = TileSchedulerParameters(slots=4, entries=8, waiters=4)


@pytest.mark.parametrize(
    "sizes",
    [
        {"slots": 8, "entries": 32, "waiters": 8, "wake_bits": 16},
        {"slots": 3, "entries": 3, "spans": 3, "tile_bits": 3, "wake_bits": 2},
    ],
    ids=["full", "tiny"],
)
def test_random_graphs_at_other_sizes(sizes):
    overrides = {f"tile_scheduler.{key}": value for key, value in sizes.items()}
    tests = "directed,random_idle_none_stall_bursts,reset*"
    (run,) = verify("tile_scheduler", sim="icarus", test=tests, transactions=120, overrides=overrides).runs
    assert (run.passed, run.failure) == (True, None)


def test_makespans_follow_the_documented_formulas():
    tile_cycles, sizes = 20, [(4, 4), (5, 5), (7, 7), (9, 2), (13, 13), (18, 5)]

    def grid(tiles):
        return -(-tiles // SMALL.slots) * (tile_cycles + 2) + (tiles - 1) % SMALL.slots

    pairs = [Pair.of(*size, lambda n: range(n, n + 1), tile_cycles) for size in [*sizes, (3, 3)]]
    *one_to_one, under_a_wave, all_to_all = makespans(
        SMALL, [*pairs, Pair.of(5, 5, lambda _: range(5), tile_cycles)], "icarus"
    )
    assert one_to_one == [(grid(p) + grid(c), grid(p + c)) for p, c in sizes]
    assert under_a_wave == (2 * grid(3), grid(3) + tile_cycles + 2)
    assert all_to_all == (2 * grid(5), 2 * grid(5))


@pytest.mark.parametrize(
    ("launches", "complaint"),
    [
        ([(12, 1, 0)], None),
        ([(11, 1, 0)], "early or twice"),
        ([(13, 1, 0)], "is late"),
        ([(12, 1, 1)], "not tile 1 on slot 0"),
        ([(12, 1, 0), (13, 1, 1)], "early or twice"),
    ],
)
def test_the_checker_allows_just_the_stated_latency(launches, complaint):
    def replay():
        checker = LaunchChecker(SMALL)
        for cycle, stream, beat in [
            (0, "tile", beat_of(Tile(0), SMALL)),
            (1, "tile", beat_of(Tile(1, (range(1),)), SMALL)),
            (2, "launch", {"number": 0, "slot": 0}),
            (10, "done", {"slot": 0}),
            *((cycle, "launch", {"number": number, "slot": slot}) for cycle, number, slot in launches),
        ]:
            checker.observe(Observed(stream, stream != "launch", beat, cycle, cycle, False))
        return checker.outstanding

    if complaint is None:
        assert replay() == 0
    else:
        with pytest.raises(Mismatch, match=complaint):
            replay()


class ReleasesAtLaunch(TileScheduler):
    """Forgets a producer once it runs, not once it is done."""

    def _track_producers(self, m, admitted):
        super()._track_producers(m, admitted)
        for entry, arrives in zip(self.entries, admitted, strict=True):
            with m.If(~arrives):
                m.d.sync += entry.producers.eq(entry.producers & ~self.running)


class StaysQueued(TileScheduler):
    def _choose(self, m):
        chosen, slot = super()._choose(m)
        return Mux(slot[0], 0, chosen), slot


class OverSleeps(TileScheduler):
    def _track_wakes(self, m, admitted):
        super()._track_wakes(m, admitted)
        for entry, arrives in zip(self.entries, admitted, strict=True):
            with m.If(arrives & self.tile.payload.waits):
                m.d.sync += entry.asleep.eq(1)


@pytest.mark.parametrize(
    ("faulty", "broken"),
    [(ReleasesAtLaunch, "never_before_its_producers"), (StaysQueued, "never_twice"), (OverSleeps, "never_idles")],
)
def test_the_proof_fails_on_a_faulty_scheduler(faulty, broken):
    result = run_proof(Proof("faulty", partial(launches_rightly, faulty, with_invariants=False), "bounded", depth=8))
    assert broken in str(result.failure)


class Joined(Part):
    """A receiver, with a memory that commits in a cycle, whose wake-ups go straight to a scheduler."""

    def __init__(self, receiver):
        self.receiver, self.scheduler = CountedWrite(receiver), TileScheduler(SMALL)
        self.owners = dict.fromkeys(("flit", "wait", "credit", "reply"), self.receiver)
        self.owners |= dict.fromkeys(("tile", "done", "launch"), self.scheduler)
        super().__init__({name: part.signature.members[name] for name, part in self.owners.items()}, key=receiver)

    def build(self, m):
        receiver, memory = self.receiver, Queue(self.receiver.commit.payload.shape(), 2)
        m.submodules += [receiver, self.scheduler, memory]
        for name, part in self.owners.items():
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(part, name))
        wiring.connect(m, receiver.wake, self.scheduler.wake)
        wiring.connect(m, memory.o, receiver.commit)
        m.d.comb += [
            memory.i.valid.eq(receiver.write.valid),
            memory.i.payload.tag.eq(receiver.write.payload.tag),
            receiver.write.ready.eq(memory.i.ready),
        ]


def test_a_counted_write_launches_its_tile():
    receiver, flits = CountedWriteParameters(waiters=SMALL.waiters, credits=8, slots=8), 6
    size = flits * receiver.flit_bytes
    header = {"data": 0, "offset": receiver.data_start, "size": size, "kind": int(Kind.COUNTED), "add": 0, "sender": 0}
    packets = [{"index": range(flits), "counter_offset": n * COUNTER_STRIDE_BYTES} | header for n in (2, 1, 0)]
    waits = {"waiter": [0, 1, 2], "counter": [0, 1, 2], "expected": [size, size + 1, size]}  # 1 stays a byte short
    tiles = [{key: [value] for key, value in beat_of(Tile(n, wake=(n, 1)), SMALL).items()} for n in range(3)]
    design = to_verilog(Joined(receiver), "joined")
    result = run_bulk(design, {"flit": packets, "wait": [waits], "tile": tiles}, {"launch": 2}, simulator="icarus")
    assert result.outputs["launch"]["number"].tolist() == [2, 0]
    receiver_cycles, memory_cycles, scheduler_cycles = 7, 1, 2
    last_flits = result.handshakes["flit"][[flits - 1, -1]]
    assert set(result.handshakes["launch"] - last_flits) == {receiver_cycles + memory_cycles + scheduler_cycles}
