"""Sustained rates, from handshakes whose true interval is known."""

from itertools import accumulate

import pytest

from bit2rack.tb.env.rates import beat_interval_cycles, steady_interval_cycles, times_to_settle


def handshakes(gaps):
    return list(accumulate(gaps, initial=0))


@pytest.mark.parametrize(
    ("gaps", "interval"),
    [
        ([3], 3),
        (([1] * 7 + [57]) * 3 + [1] * 7, 8),  # bursts, and no pause after the last
        ([1] * 40 + [5] * 60, 5),  # a reserve that runs out
        ([1, 2] * 20 + [1], 1.5),
        ([1] * 14 + [11] + [1] * 4, 2),  # one pause, and so no period
    ],
)
def test_the_steady_interval(gaps, interval):
    assert steady_interval_cycles(handshakes(gaps)) == interval


def test_a_buffer_on_either_side_hides_nothing():
    fast, slow = handshakes([1] * 31), handshakes([4] * 31)
    assert beat_interval_cycles({"i": fast, "o": slow}) == beat_interval_cycles({"i": slow, "o": fast}) == 4


@pytest.mark.parametrize(("latency", "gap", "times"), [(2, 1, 32), (640, 1, 120), (2, 100, 4)])
def test_a_probe_grows_with_depth_and_less_for_a_slow_design(latency, gap, times):
    sent = handshakes([gap] * 31)
    assert times_to_settle({"i": sent, "o": [cycle + latency for cycle in sent], "fetch": []}) == times
