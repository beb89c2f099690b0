import pytest

from bit2rack.common.parameters.counted_write import CountedWriteParameters, Kind, Status
from bit2rack.golden.counted_write import Flit, Receiver, has_reached

PARAMETERS = CountedWriteParameters(counters=2, region_bytes=8192)


def flit(**fields):
    return Flit(**{"kind": Kind.COUNTED, "sender": 3, "offset": 512, "size": 48, "counter_offset": 256} | fields)


@pytest.mark.parametrize(
    ("counter", "expected", "reached"),
    [
        (16, 16, True),
        (15, 16, False),
        (8, 2**64 - 8, True),
        (2**64 - 8, 8, False),
        (2**63 - 1, 0, True),
        (2**63, 0, False),
    ],
)
def test_waits_are_wrap_safe(counter, expected, reached):
    assert has_reached(counter, expected) == reached


def test_bytes_count_once_they_and_all_before_them_are_committed():
    receiver = Receiver(PARAMETERS)
    receiver.arm(0, counter=1, expected=48)
    tail, head = receiver.receive(flit(index=1)), receiver.receive(flit(index=0))
    receiver.receive(flit(kind=Kind.BARRIER))
    assert [(write.address, write.size) for write in (head, tail)] == [(512, 32), (544, 16)]
    receiver.commit(head)
    assert (receiver.counters, receiver.woken, len(receiver.replies)) == ([0, 0], set(), 0)
    receiver.commit(tail)
    assert (receiver.counters, receiver.woken, len(receiver.replies)) == ([0, 48], {0}, 1)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"offset": 520}, Status.MISALIGNED),
        ({"size": 40}, Status.MISALIGNED),
        ({"counter_offset": 8}, Status.MISALIGNED),
        ({"offset": 8192 - 32}, Status.OUT_OF_RANGE),
        ({"counter_offset": 512}, Status.OUT_OF_RANGE),
        ({"offset": 496}, Status.OVERLAP),
    ],
)
def test_a_bad_write_is_reported_once_and_changes_nothing(fields, status):
    receiver = Receiver(PARAMETERS)
    assert [receiver.receive(flit(index=index, **fields)) for index in (1, 0)] == [None, None]
    assert ([cause for _, cause in receiver.replies], receiver.counters) == ([status], [0, 0])
