"""All that surrounds the receivers: senders, links and memories. Only a receiver's RTL counts, answers and wakes."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np

from .....common.errors import CheckFailed, require_range
from .....common.parameters.counted_write import COUNTER_STRIDE_BYTES, CountedWriteParameters, Kind, Status
from .collectives import WORD_BYTES, Collective, Copy

Fields = dict[str, int]
_PACKET_BYTES = 256


@dataclass(frozen=True, kw_only=True)
class Links:
    """Each node has one port to a switch that never blocks. Acknowledgements and credits take none of its rate."""

    latency_cycles: int = 100
    flit_cycles: int = 1
    """The cycles between the flits of one port, each way."""
    memory_cycles: int = 40
    jitter_cycles: int = 3
    """Each crossing and each commit is up to this much sooner or later, which reorders them."""

    def __post_init__(self) -> None:
        require_range("flit_cycles", self.flit_cycles, 1)
        require_range("jitter_cycles", self.jitter_cycles, 0, min(self.latency_cycles, self.memory_cycles) - 1)


class _Turn(NamedTuple):
    share_of_phase: float
    step: int
    target: int
    flit: Fields


class _Timeline:
    """Beats that leave in the order in which they fall due."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Fields]] = []
        self._order = count()

    def add(self, cycle: int, beat: Fields) -> None:
        heappush(self._heap, (cycle, next(self._order), beat))

    def due(self, cycle: int) -> Fields | None:
        return heappop(self._heap)[2] if self._heap and self._heap[0][0] <= cycle else None


class _Node:
    def __init__(self, memory: np.ndarray, credits: list[int]) -> None:
        self.memory, self.credits = memory.copy(), credits
        self.phase = 0
        self.outbox: deque[tuple[int, Fields]] = deque()
        self.arriving, self.committing, self.arming, self.returning, self.flagging = (_Timeline() for _ in range(5))
        self.unacknowledged: dict[int, deque[int]] = defaultdict(deque)
        """The phases of the barriers that were sent to each target."""
        self.sends_from = self.receives_from = 0


class Network:
    """In each cycle, ask for every node's `inputs`, and then `observe` what its receiver put out."""

    def __init__(
        self, parameters: CountedWriteParameters, links: Links, collective: Collective, counted: bool, seed: int
    ) -> None:
        self.parameters, self.links, self.collective, self.counted = parameters, links, collective, counted
        self.finished: dict[int, int] = {}
        """The cycle in which each node woke from the last phase."""
        self.overtakes = 0
        """Flits that arrived before one that was sent earlier on the same path."""
        self._random = Random(seed)
        self._last_arrival: Counter[tuple[int, int]] = Counter()
        size = len(collective.memories)
        self._nodes = [_Node(memory, [parameters.credits // (size - 1)] * size) for memory in collective.memories]
        for number in range(size):
            self._start_phase(number, 0)

    def inputs(self, number: int, cycle: int) -> dict[str, Fields | None]:
        node = self._nodes[number]
        self._send(number, cycle)
        flit = node.arriving.due(cycle) if cycle >= node.receives_from else None
        if flit:
            node.receives_from = cycle + self.links.flit_cycles
        if write := node.committing.due(cycle):
            words = np.frombuffer(write["data"].to_bytes(self.parameters.flit_bytes, "little"), "<u4")
            place = _words(node.memory, write["address"] - self.parameters.data_start, write["size"])
            place[:] = words[: len(place)] + (place if write["add"] else 0)
        return {"flit": flit, "commit": write, "wait": node.arming.due(cycle)}

    def observe(self, number: int, stream: str, beat: Fields, cycle: int) -> None:
        node = self._nodes[number]
        if stream == "write":
            node.committing.add(cycle + self._jittered(self.links.memory_cycles), beat)
        elif stream == "credit":
            self._nodes[beat["sender"]].returning.add(cycle + self.links.latency_cycles, {"target": number})
        elif stream == "wake":
            node.phase += 1
            self._start_phase(number, cycle)
        elif beat["status"] == Status.OK:
            self._nodes[beat["sender"]].flagging.add(
                cycle + self._jittered(self.links.latency_cycles), {"target": number}
            )
        else:
            raise CheckFailed(f"node {number} refused a write: {Status(beat['status']).name.lower()}")

    def _jittered(self, cycles: int) -> int:
        return cycles + self._random.randint(-self.links.jitter_cycles, self.links.jitter_cycles)

    def _start_phase(self, number: int, cycle: int) -> None:
        node = self._nodes[number]
        if node.phase == len(self.collective.phases):
            result = self.collective.results[number]
            if wrong := np.count_nonzero(node.memory[: len(result)] != result):
                raise CheckFailed(f"node {number} woke in cycle {cycle} with {wrong} of {len(result)} words wrong")
            self.finished[number] = cycle
            return
        copies = self.collective.phases[node.phase]
        incoming = [copy for copy in copies if copy.target == number]
        expected = sum(copy.size for copy in incoming) if self.counted else len({copy.source for copy in incoming})
        node.arming.add(cycle, {"expected": expected, "counter": node.phase})

        # Each flow is spread evenly over the phase, and no two nodes start with the same target.
        turns: list[_Turn] = []
        for step in range(1, len(self._nodes)):
            target = (number + step) % len(self._nodes)
            flits = [f for c in copies if (c.source, c.target) == (number, target) for f in self._flits(node, c)]
            turns += [_Turn((n + 0.5) / len(flits), step, target, flit) for n, flit in enumerate(flits)]
            if flits and not self.counted:
                turns.append(_Turn(1, step, target, {"kind": Kind.BARRIER}))
                node.unacknowledged[target].append(node.phase)
        turns.sort(key=lambda turn: (turn.share_of_phase, turn.step))
        node.outbox += [(turn.target, turn.flit) for turn in turns]

    def _flits(self, node: _Node, copy: Copy) -> list[Fields]:
        flits, flit_bytes = [], self.parameters.flit_bytes
        for start in range(0, copy.size, _PACKET_BYTES):
            data = _words(node.memory, copy.source_offset + start, min(_PACKET_BYTES, copy.size - start)).tobytes()
            header = {
                "kind": Kind.COUNTED if self.counted else Kind.PLAIN,
                "offset": self.parameters.data_start + copy.target_offset + start,
                "size": len(data),
                "add": copy.add,
                "counter_offset": node.phase * COUNTER_STRIDE_BYTES,
            }
            for index, first in enumerate(range(0, len(data), flit_bytes)):
                flits.append(
                    header | {"index": index, "data": int.from_bytes(data[first : first + flit_bytes], "little")}
                )
        return flits

    def _send(self, number: int, cycle: int) -> None:
        node = self._nodes[number]
        while credit := node.returning.due(cycle):
            node.credits[credit["target"]] += 1
        while acknowledgement := node.flagging.due(cycle):
            target = acknowledgement["target"]
            counter_offset = node.unacknowledged[target].popleft() * COUNTER_STRIDE_BYTES
            node.outbox.appendleft((target, {"kind": Kind.FLAG, "counter_offset": counter_offset, "data": 1}))
        if not node.outbox or cycle < node.sends_from or not node.credits[node.outbox[0][0]]:
            return
        target, flit = node.outbox.popleft()
        node.credits[target] -= 1
        node.sends_from = cycle + self.links.flit_cycles
        arrival, latest = cycle + self._jittered(self.links.latency_cycles), self._last_arrival[number, target]
        if flit["kind"] == Kind.BARRIER:  # the one thing that a link keeps in order
            arrival = max(arrival, latest)
        self.overtakes += arrival < latest
        self._last_arrival[number, target] = max(arrival, latest)
        self._nodes[target].arriving.add(arrival, flit | {"sender": number})


def _words(memory: np.ndarray, offset: int, size: int) -> np.ndarray:
    return memory[offset // WORD_BYTES : (offset + size) // WORD_BYTES]
