"""The memory behind the SM's AXI4 masters."""

from collections import deque
from collections.abc import Callable, Iterator
from random import Random

import numpy as np

from ....common.sm_interface import LINE_BYTES, stream_name
from ...env.checker import Observed, Reply
from ...sim.payload import Beat

Image = Callable[[int], np.ndarray | None]
"""What the line at an address holds at the start, or None if it gives a bus error."""
OKAY = 0
"""The `resp` of a transaction that went well."""
AXI_CHANNELS = {stream_name(kind, sm): (kind, sm) for kind in ("ar", "r", "aw", "w", "b") for sm in range(2)}
"""The channel and the SM of each AXI4 stream."""


class MemoryPeer:
    """It reads as early and writes as late as AXI4 allows, so that a barrier which flips too soon shows in the data."""

    def __init__(self, image: Image, latency_cycles: Callable[[], int], random: Random) -> None:
        self._image, self._latency_cycles, self._random = image, latency_cycles, random
        self._stored: dict[int, np.ndarray] = {}
        self._due_cycles: dict[str, int] = {}
        self._requests: dict[str, deque[Beat]] = {stream: deque() for stream in AXI_CHANNELS}
        self._unanswered: list[deque[tuple[int, Beat]]] = [deque(), deque()]

    def __call__(self, seen: Observed) -> Iterator[Reply]:
        kind, sm = AXI_CHANNELS.get(seen.stream, (None, 0))
        if kind == "ar":
            line = self._line(seen.beat["addr"])
            data = np.frombuffer(self._random.randbytes(LINE_BYTES), np.uint8) if line is None else line
            yield self._reply(seen, stream_name("r", sm), line is not None, {"data": data, "last": 1})
        elif kind in ("aw", "w"):
            self._requests[seen.stream].append(seen.beat)
            addresses, writes = (self._requests[stream_name(each, sm)] for each in ("aw", "w"))
            if addresses and writes:
                address = addresses.popleft()["addr"]
                self._unanswered[sm].append((address, writes.popleft()))
                yield self._reply(seen, stream_name("b", sm), self._line(address) is not None, {})
        elif kind == "b":
            address, write = self._unanswered[sm].popleft()
            if (line := self._line(address)) is not None:
                self._stored[address] = np.where(write["strb"], write["data"], line)

    def _line(self, address: int) -> np.ndarray | None:
        return self._stored[address] if address in self._stored else self._image(address)

    def _reply(self, cause: Observed, stream: str, okay: bool, fields: Beat) -> Reply:
        self._due_cycles[stream] = max(self._due_cycles.get(stream, 0), cause.cycle + self._latency_cycles())
        beat = fields | {"resp": OKAY if okay else self._random.randint(1, 3), "id": 0}
        return Reply(stream, beat, self._due_cycles[stream] - cause.cycle)
