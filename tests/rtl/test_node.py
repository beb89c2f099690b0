"""The hub's sender and launcher alone, in Amaranth's simulator. test_sm_cluster.py runs them among SMs."""

from collections import Counter, defaultdict, deque
from random import Random

import pytest
from amaranth.lib import wiring
from amaranth.sim import Simulator

from bit2rack.common.parameters.counted_write import COUNTER_STRIDE_BYTES, Kind, Status
from bit2rack.common.parameters.node import COUNTER_SHIFT, NODES_SHIFT, NodeParameters
from bit2rack.rtl.node.hub import Hub
from bit2rack.rtl.node.launcher import Launcher
from bit2rack.rtl.node.sender import FLAGS_IN_FLIGHT, Sender
from bit2rack.tb.sim.verilog import to_verilog
from bit2rack.tb.synth.netlists import GENERIC, longest_path, synthesise
from bit2rack.tb.synth.targets import LOGIC_DEPTH
from bit2rack.tb.synth.units import Hierarchy

NODES, SHARE = 3, 4


def simulate(block, inputs, cycles, react=lambda stream, beat: (), stall=0.0):
    """`react` sees each beat that leaves, and returns more inputs as (delay, stream, beat). Returns every handshake."""
    random, seen = Random(1), defaultdict(list)
    waiting, later = defaultdict(deque, {name: deque(beats) for name, beats in inputs.items()}), defaultdict(list)
    streams = {name: (getattr(block, name), each.flow == wiring.In) for name, each in block.signature.members.items()}

    async def bench(context):
        offered = set()
        for cycle in range(cycles):
            for name, beat in later.pop(cycle, ()):
                waiting[name].append(beat)
            for name, (stream, is_input) in streams.items():
                if is_input and name not in offered and waiting[name] and random.random() >= stall:
                    context.set(stream.payload, waiting[name].popleft())
                    offered.add(name)
                context.set(
                    *((stream.valid, name in offered) if is_input else (stream.ready, random.random() >= stall))
                )
            for name, (stream, is_input) in streams.items():
                if context.get(stream.valid) and context.get(stream.ready):
                    seen[name].append((cycle, beat := context.get(stream.payload)))
                    offered.discard(name)
                    for delay, to, answer in () if is_input else react(name, beat):
                        later[cycle + delay].append((to, answer))
            await context.tick()

    simulator = Simulator(block)
    simulator.add_clock(1e-9)
    simulator.add_testbench(bench)
    simulator.run()
    return seen


def sender(flit_bytes=32, share=SHARE):
    return Sender(NodeParameters(flit_bytes=flit_bytes, credits=share * NODES).receiver(NODES))


def line(number, targets=1, first=0, end=8, counter=0, counted=1):
    return {
        "data": [number << 16 | word for word in range(32)],
        "strobes": [0xFFFF * (first <= chunk < end) for chunk in range(8)],
        "address": targets << NODES_SHIFT | counter << COUNTER_SHIFT | (1 << 20) - 128 * number,
        "counted": counted,
    }


def far_ends(credit_cycles, reply_cycles):
    def react(stream, flit):
        if stream == "flit":
            yield credit_cycles(), "credit", {"node": flit.node}
            if flit.kind == Kind.BARRIER:
                yield 1, "reply", {"node": flit.node, "status": Status.OVERLAP}  # a refusal acknowledges nothing
                yield reply_cycles(), "reply", {"node": flit.node}

    return react


@pytest.mark.parametrize("flit_bytes", [16, 32, 128])
def test_every_word_reaches_each_of_its_nodes_once_and_no_flit_goes_without_credit(flit_bytes):
    random, block, lines, wanted = Random(flit_bytes), sender(flit_bytes), [], Counter()
    for number in range(16):
        (first, end), targets = sorted(random.sample(range(9), 2)), random.randrange(1, 1 << NODES)
        lines.append(each := line(number, targets, first, end, random.randrange(1 << 16), number % 2))
        start = each["address"] % 2**32 + block.receiver.data_start
        how = Kind.COUNTED if number % 2 else Kind.PLAIN, (each["address"] >> COUNTER_SHIFT & 0xFFFF) * 256
        for node in (node for node in range(NODES) if targets >> node & 1):
            wanted.update((node, start + 4 * word, each["data"][word], *how) for word in range(4 * first, 4 * end))
    seen = simulate(block, {"line": lines}, 450, far_ends(lambda: random.randrange(1, 20), None), stall=0.2)

    sent = Counter()
    for _, flit in seen["flit"]:
        skipped = flit.index * flit_bytes
        assert skipped < flit.size
        for word in range(min(flit_bytes, flit.size - skipped) // 4):
            sent[flit.node, flit.offset + skipped + 4 * word, flit.data[word], flit.kind, flit.counter_offset] += 1
    assert sent == wanted
    assert [answer.failed for _, answer in seen["answer"]] == [0] * len(lines)

    def unpaid(node, now):
        flits, credits = (
            sum(at <= now and beat.node == node for at, beat in seen[name]) for name in ("flit", "credit")
        )
        return flits - credits

    assert max(unpaid(flit.node, cycle) for cycle, flit in seen["flit"]) <= SHARE


def test_flits_leave_one_a_cycle_until_the_credits_are_spent():
    seen = simulate(sender(share=10), {"line": [line(number) for number in range(4)]}, 30)
    assert [cycle for cycle, _ in seen["flit"]] == list(range(2, 12))


def test_a_line_that_no_write_can_hold_fails_and_sends_nothing():
    gap, ragged = line(1), line(2)
    gap["strobes"][3], ragged["strobes"][7] = 0, 0x00FF
    lines = [gap, ragged, line(3, end=0), line(4, targets=0), line(5, targets=1 | 1 << NODES), line(6, end=1)]
    seen = simulate(sender(), {"line": lines}, 15)
    assert [answer.failed for _, answer in seen["answer"]] == [1, 1, 1, 1, 1, 0]
    assert [flit.data[0] for _, flit in seen["flit"]] == [6 << 16]


def test_a_flag_follows_its_barriers_acknowledgement_and_the_barrier_all_earlier_lines():
    random, count = Random(2), FLAGS_IN_FLIGHT + 6
    flags = [{"amount": 2**31 + n, "counter": n, "node": random.randrange(NODES)} for n in range(count)]
    inputs = {"line": [line(number, 0b101, counted=0) for number in range(3)], "flag": flags}
    seen = simulate(sender(), inputs, 750, far_ends(lambda: 3, lambda: random.randrange(200, 230)), stall=0.1)
    barriers, sent, data = (
        [each for each in seen["flit"] if each[1].kind == kind] for kind in (Kind.BARRIER, Kind.FLAG, Kind.PLAIN)
    )
    assert [flit.node for _, flit in barriers] == [flag["node"] for flag in flags]
    assert [(flit.data[0], flit.data[1], flit.counter_offset, flit.node) for _, flit in sent] == [
        (flag["amount"], 0, flag["counter"] * COUNTER_STRIDE_BYTES, flag["node"]) for flag in flags
    ]
    assert len(data) == 3 * 2 * 4
    for (asked, _), (left, _) in zip(seen["flag"], barriers, strict=True):
        assert sum(cycle < left for cycle, _ in data) == 8 * sum(cycle < asked for cycle, _ in seen["line"])
    for node in range(NODES):
        acks = [cycle for cycle, reply in seen["reply"] if (reply.node, reply.status) == (node, Status.OK)]
        flagged = [cycle for cycle, flit in sent if flit.node == node]
        assert all(ack < flag for ack, flag in zip(acks, flagged, strict=True))


def test_a_tile_that_ends_before_its_release_keeps_its_sm_and_its_consumers_waiting():
    """Tile 0 is done at once, but waits for a wake-up. Tile 1 reads it, and tile 2 needs an SM."""
    free = {"early": 1, "lowest": [1, 1], "highest": [0, 0]}
    tiles = [free | {"number": 0, "waits": 1, "wakes": 1}, free | {"number": 1, "lowest": [0, 1]}, free | {"number": 2}]

    def react(stream, beat):
        if stream == "place" and beat.number == 0:
            yield from [(1, "done", {"sm": beat.sm}), (20, "wake", {"waiter": 0})]

    seen = simulate(Launcher(NodeParameters(sms=2)), {"tile": tiles, "done": [{"sm": 1}]}, 40, react)
    ((woken, _),) = seen["wake"]
    assert [(cycle - woken, beat.sm) for cycle, beat in seen["release"]] == [(2, 0), (5, 1), (7, 0)]
    assert [(beat.number, beat.sm) for _, beat in seen["place"]] == [(0, 0), (1, 1), (2, 0)]
    assert seen["place"][2][0] == woken + 5


@pytest.mark.signoff
def test_no_stage_of_the_hub_is_too_deep():
    """A node's buffers would take Yosys very long in generic gates, so these are those of `counted_write` alone."""
    unit = Hierarchy(to_verilog(Hub(NodeParameters(sms=8, credits=256, slots=64), 4), "hub")).flat()
    path = longest_path({unit.top: synthesise((unit, GENERIC))}, unit.top)
    assert path.gates <= LOGIC_DEPTH
