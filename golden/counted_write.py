"""A receiver of remote writes, with no notion of time."""

from collections import deque
from dataclasses import dataclass

from ..common.parameters.counted_write import (
    COUNTER_STRIDE_BYTES,
    GRANULE_BYTES,
    CountedWriteParameters,
    Kind,
    Status,
)


@dataclass(frozen=True, kw_only=True)
class Flit:
    """Piece `index` of the write of `size` bytes at `offset`; or a barrier; or a flag that adds `amount`."""

    kind: int
    sender: int
    offset: int = 0
    size: int = 0
    index: int = 0
    counter_offset: int = 0
    amount: int = 0


@dataclass(eq=False)
class Write:
    address: int
    size: int
    committed: bool = False


def has_reached(counter: int, expected: int, bits: int = 64) -> bool:
    return (counter - expected) % 2**bits < 2 ** (bits - 1)


def judge(flit: Flit, parameters: CountedWriteParameters) -> Status:
    """Every flit describes its whole write, so the flits of a bad one are all refused."""
    has_data, has_counter = flit.kind in (Kind.COUNTED, Kind.PLAIN), flit.kind in (Kind.COUNTED, Kind.FLAG)
    if has_data and (flit.offset % GRANULE_BYTES or flit.size % GRANULE_BYTES):
        return Status.MISALIGNED
    if has_counter and flit.counter_offset % COUNTER_STRIDE_BYTES:
        return Status.MISALIGNED
    if has_data and flit.offset + flit.size > parameters.region_bytes:
        return Status.OUT_OF_RANGE
    if has_data and flit.index * parameters.flit_bytes >= flit.size:
        return Status.OUT_OF_RANGE
    if has_counter and flit.counter_offset // COUNTER_STRIDE_BYTES >= parameters.counters:
        return Status.OUT_OF_RANGE
    return Status.OVERLAP if has_data and flit.offset < parameters.data_start else Status.OK


class Receiver:
    """Flits take effect in their order of arrival, each once its own write is committed."""

    def __init__(self, parameters: CountedWriteParameters) -> None:
        self.parameters = parameters
        self.counters = [0] * parameters.counters
        self.replies: deque[tuple[Flit, Status]] = deque()
        """Acknowledgements and refusals that are due."""
        self.woken: set[int] = set()
        self._waiting: dict[int, tuple[int, int]] = {}
        self._arrived: deque[tuple[Flit, Status, Write | None]] = deque()

    def receive(self, flit: Flit) -> Write | None:
        """What memory is asked to do, if anything."""
        status, write = judge(flit, self.parameters), None
        if status == Status.OK and flit.kind in (Kind.COUNTED, Kind.PLAIN):
            skipped = flit.index * self.parameters.flit_bytes
            write = Write(flit.offset + skipped, min(self.parameters.flit_bytes, flit.size - skipped))
        self._arrived.append((flit, status, write))
        self._settle()
        return write

    def commit(self, write: Write) -> None:
        write.committed = True
        self._settle()

    def arm(self, waiter: int, counter: int, expected: int) -> None:
        self._waiting[waiter] = (counter, expected)
        self._wake()

    def _settle(self) -> None:
        while self._arrived:
            flit, status, write = self._arrived[0]
            if write and not write.committed:
                return
            self._arrived.popleft()
            if status != Status.OK:
                is_stray = flit.index * self.parameters.flit_bytes >= flit.size
                if flit.index == 0 or is_stray or flit.kind == Kind.FLAG:  # flit 0 speaks for its whole write
                    self.replies.append((flit, status))
            elif flit.kind == Kind.BARRIER:
                self.replies.append((flit, status))
            elif flit.kind != Kind.PLAIN:
                counter = flit.counter_offset // COUNTER_STRIDE_BYTES
                self.counters[counter] += write.size if write else flit.amount
                self.counters[counter] %= 2**self.parameters.counter_bits
                self._wake()

    def _wake(self) -> None:
        for waiter, (counter, expected) in list(self._waiting.items()):
            if has_reached(self.counters[counter], expected, self.parameters.counter_bits):
                del self._waiting[waiter]
                self.woken.add(waiter)
