"""Vector clocks, which say what is sure to have happened on one SM, whatever the timing.

A track is a series of events that happen in the order of one queue's commands. A clock holds, for each track, how many
of that queue's commands have had their event. The two SMs of a pair share no barrier, so each has clocks of its own.
"""

from enum import IntEnum
from operator import le

from ...common.sm_interface import QUEUES


class Track(IntEnum):
    LOAD_QUEUE = 0
    """A queue has passed a command. For a wait and a move, that is all there is to it."""
    MATRIX_QUEUE = 1
    VECTOR_QUEUE = 2
    STORE_QUEUE = 3
    LOADED = 4
    STORED = 5
    A_READ = 6
    MATRIX_DONE = 7
    RELEASED = 8
    """An early commit has reached its barrier."""
    LOAD_ARRIVED = 9
    """An `Arrive` has reached its barrier. A later copy or commit of its queue may get to a barrier before it."""
    MATRIX_ARRIVED = 10
    VECTOR_ARRIVED = 11
    STORE_ARRIVED = 12


QUEUE_OF = (*QUEUES, "load", "store", "matrix", "matrix", "matrix", *QUEUES)
"""The queue whose commands each track counts."""

Clock = tuple[int, ...]
START: Clock = (0,) * len(Track)
"""Nothing has happened."""


def joined(first: Clock, second: Clock) -> Clock:
    return tuple(map(max, first, second))


def precedes(first: Clock, second: Clock) -> bool:
    return all(map(le, first, second))


def through(clock: Clock, position: int, *tracks: int) -> Clock:
    """The clock once the command at `position` has had its event on these tracks."""
    counts = list(clock)
    for track in tracks:
        counts[track] = position + 1
    return tuple(counts)
