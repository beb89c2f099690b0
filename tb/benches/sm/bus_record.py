"""What one program did on the AXI4 masters, and what that showed of global memory."""

from collections import deque

import numpy as np

from ....common.sm_interface import LINE_BYTES, stream_name
from ...env.checker import Mismatch, Observed, first_difference
from ...sim.payload import Beat
from .memory_peer import AXI_CHANNELS, OKAY

_ONE_LINE = {"len": 0, "size": LINE_BYTES.bit_length() - 1, "burst": 1, "id": 0}


class BusRecord:
    def __init__(self) -> None:
        self.first_reads: dict[int, np.ndarray] = {}
        self.refused: set[int] = set()
        """The lines that gave a bus error."""
        self.reads: list[list[int]] = [[], []]
        self.writes: list[list[tuple[int, Beat]]] = [[], []]
        """For each SM, the address and the data of each write that memory has answered."""
        self._open: dict[str, deque[Beat]] = {stream: deque() for stream in AXI_CHANNELS}

    @property
    def open_requests(self) -> int:
        return sum(map(len, self._open.values()))

    def observe(self, seen: Observed) -> None:
        (kind, sm), beat = AXI_CHANNELS[seen.stream], seen.beat
        if not seen.is_input:
            legal = {"last": 1} if kind == "w" else _ONE_LINE | {"addr": beat["addr"] // LINE_BYTES * LINE_BYTES}
            if any(beat[name] != value for name, value in legal.items()):
                raise Mismatch(f"is no access to one whole line: {first_difference(beat | legal, beat)}")
            self._open[seen.stream].append(beat)
            return
        address = self._open[stream_name("ar" if kind == "r" else "aw", sm)].popleft()["addr"]
        if kind == "r":
            self.reads[sm].append(address)
            self.first_reads.setdefault(address, beat["data"])
        else:
            self.writes[sm].append((address, self._open[stream_name("w", sm)].popleft()))
        if beat["resp"] != OKAY:
            self.refused.add(address)
