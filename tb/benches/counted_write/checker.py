"""Holds the receiver's beats to the golden model, whatever order memory commits in."""

from collections import deque

import numpy as np

from ....common.parameters.counted_write import CountedWriteParameters
from ....golden.counted_write import Flit, Receiver, Write
from ...env.checker import Checker, Mismatch, Observed, describe, first_difference
from ...sim.payload import Beat


class CountedWriteChecker(Checker):
    """Every credit, write, reply and wake-up is a result."""

    def __init__(self, parameters: CountedWriteParameters) -> None:
        self._receiver = Receiver(parameters)
        self._credits: deque[Beat] = deque()
        self._writes: deque[tuple[Beat, Write]] = deque()
        self._in_memory: dict[int, Write] = {}

    def observe(self, seen: Observed) -> int:
        if seen.is_input:
            self._take(seen.stream, seen.beat)
            return 0
        if difference := first_difference(self._expected(seen.stream, seen.beat), seen.beat):
            raise Mismatch(f"differs: {difference}")
        return 1

    def _take(self, stream: str, beat: Beat) -> None:
        if stream == "wait":
            self._receiver.arm(beat["waiter"], beat["counter"], beat["expected"])
        elif stream == "commit":
            self._receiver.commit(self._in_memory.pop(beat["tag"]))
        else:
            header = {name: value for name, value in beat.items() if name not in ("data", "add")}
            self._credits.append(beat)
            if write := self._receiver.receive(Flit(**header, amount=int(beat["data"][:2].view(np.uint64)[0]))):
                self._writes.append((beat, write))

    def _expected(self, stream: str, beat: Beat) -> Beat:
        receiver = self._receiver
        if stream == "credit" and self._credits:
            return self._credits.popleft()
        if stream == "write" and self._writes:
            if beat["tag"] in self._in_memory:
                raise Mismatch(f"takes the tag {beat['tag']}, which memory still holds")
            flit, write = self._writes.popleft()
            self._in_memory[beat["tag"]] = write
            return flit | {"address": write.address, "size": write.size, "tag": beat["tag"]}
        if stream == "reply" and receiver.replies:
            cause, status = receiver.replies.popleft()
            return {"offset": cause.offset, "status": status, "sender": cause.sender}
        if stream == "wake" and beat["waiter"] in receiver.woken:
            receiver.woken.remove(beat["waiter"])
            return beat
        raise Mismatch(f"comes early, or has no cause: {describe(beat)}")

    @property
    def outstanding(self) -> int:
        return sum(map(len, (self._credits, self._writes, self._receiver.replies, self._receiver.woken)))
