"""What one program did on the AXI4 masters, and what that showed of global memory."""

from collections import Counter, deque
from collections.abc import Iterator

import numpy as np

from ....common.sm_interface import LINE_BYTES, stream_name
from ....golden.sm.commands import Load, Store
from ....golden.sm.descriptors import descriptor_in
from ....golden.tma import Copy, requests
from ...env.checker import Mismatch, Observed, first_difference
from ...sim.payload import Beat
from .memory_peer import AXI_CHANNELS, OKAY

_ONE_LINE = {"len": 0, "size": LINE_BYTES.bit_length() - 1, "burst": 1, "id": 0}


def data_lines(copy: Copy, descriptor: np.ndarray) -> Iterator[int]:
    """The address of each line that each piece has data in, even if the copy is bad."""
    for piece in requests(copy, descriptor_in(descriptor.tobytes()), LINE_BYTES):
        ends = (piece.address, piece.address + piece.read_bytes - 1) if piece.read_bytes else ()
        yield from {end % 2**64 // LINE_BYTES * LINE_BYTES for end in ends}


class BusRecord:
    """It refuses at once a request that no copy is owed, so that a design cannot keep the bus busy for ever."""

    def __init__(self) -> None:
        self.first_reads: dict[int, np.ndarray] = {}
        self.refused: set[int] = set()
        """The lines that gave a bus error."""
        self.reads: list[set[int]] = [set(), set()]
        self.writes: list[list[tuple[int, Beat]]] = [[], []]
        """For each SM, the address and the data of each write that memory has answered."""
        self._open: dict[str, deque[Beat]] = {stream: deque() for stream in AXI_CHANNELS}
        self._owed: Counter[tuple[str, int]] = Counter()
        """How often each address channel may still ask for each line."""
        self._without_descriptor: list[tuple[str, Copy]] = []

    @property
    def open_requests(self) -> int:
        return sum(map(len, self._open.values()))

    def expect(self, sm: int, command: Load | Store) -> None:
        self._owed[stream_name("ar", sm), command.copy.descriptor_address] += 1
        self._without_descriptor.append((stream_name("ar" if isinstance(command, Load) else "aw", sm), command.copy))

    def observe(self, seen: Observed) -> None:
        (kind, sm), beat = AXI_CHANNELS[seen.stream], seen.beat
        if not seen.is_input:
            self._request(seen.stream, beat, {"last": 1} if kind == "w" else _ONE_LINE)
            if len(self._open[stream_name("w", sm)]) > len(self._open[stream_name("aw", sm)]) + self._owed.total():
                raise Mismatch("is more data than the stores have")
            return
        address = self._open[stream_name("ar" if kind == "r" else "aw", sm)].popleft()["addr"]
        if kind == "b":
            self.writes[sm].append((address, self._open[stream_name("w", sm)].popleft()))
        if beat["resp"] != OKAY:
            self.refused.add(address)
        elif kind == "r":
            self.reads[sm].add(address)
            self.first_reads.setdefault(address, beat["data"])

    def _request(self, stream: str, beat: Beat, fixed: dict[str, int]) -> None:
        if any(beat[name] != value for name, value in fixed.items()):
            raise Mismatch(f"is no access to one whole line: {first_difference(beat | fixed, beat)}")
        if "strb" in beat and beat["data"][beat["strb"] == 0].any():
            raise Mismatch("has a byte other than 0 that it does not store")
        self._open[stream].append(beat)
        waiting, self._without_descriptor = self._without_descriptor, []
        for channel, copy in waiting:
            if (descriptor := self.first_reads.get(copy.descriptor_address)) is None:
                self._without_descriptor.append((channel, copy))
            else:
                self._owed.update((channel, line) for line in data_lines(copy, descriptor))
        if "addr" in beat:
            if beat["addr"] % LINE_BYTES or not self._owed[stream, beat["addr"]]:
                raise Mismatch(f"asks for {beat['addr']:#x}, which is no line that a copy still needs")
            self._owed[stream, beat["addr"]] -= 1
