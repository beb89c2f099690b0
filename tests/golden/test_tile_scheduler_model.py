import pytest
from hypothesis import given
from hypothesis import strategies as st

from bit2rack.common.errors import InputError
from bit2rack.common.parameters.tile_scheduler import TileSchedulerParameters
from bit2rack.common.presets import PRESETS, Design
from bit2rack.golden.tile_scheduler import Tile, TileScheduler


@given(st.randoms(use_true_random=True), st.integers(2, 5))
def test_launches_follow_a_random_graph_and_leave_no_slot_idle(random, slots):
    model = TileScheduler(TileSchedulerParameters(slots=slots))
    edges, running, launched, done = [], {}, [], set()
    grid_start = 0
    while len(done) < 40:
        if len(edges) < 40 and random.random() < 0.6:
            number, whole_grid, ends_grid = len(edges), random.random() < 0.2, random.random() < 0.2
            producers = random.sample(range(number), min(number, random.randrange(3)))
            edges.append({*producers, *range(grid_start * whole_grid)})
            model.submit(Tile(number, tuple(range(n, n + 1) for n in producers), whole_grid, ends_grid=ends_grid))
            grid_start = number + 1 if ends_grid else grid_start
        elif (slot := random.randrange(slots)) in running:
            done.add(running.pop(slot))
            model.finish(slot)
        for number, slot in iter(model.launch, None):
            assert edges[number] <= done
            assert number not in launched
            assert slot not in running
            running[slot] = number
            launched.append(number)
        assert len(running) == slots or all(n in launched for n, needs in enumerate(edges) if needs <= done)


@pytest.mark.parametrize(
    ("before", "total", "more"), [(0, 0, 0), (3, 2, 0), (0, 2, 2), (15, 1, 2), (0, 8, 8), (0, 9, 0)]
)
def test_a_wake_total_wraps_safely(before, total, more):
    model = TileScheduler(TileSchedulerParameters(wake_bits=4))
    for _ in range(before):
        model.wake(1)
    model.submit(Tile(7, wake=(1, total)))
    for _ in range(more):
        model.wake(0)
        assert model.launch() is None
        model.wake(1)
    assert model.launch() == (7, 0)


def test_only_rubin_launches_by_tile():
    assert [name for name in PRESETS if Design.of(name).parameters("tile_scheduler").tile_launch] == ["rubin"]


@pytest.mark.parametrize("setting", ["slots=1", "entries=7", "spans=0", "waiters=3", "tile_bits=33", "wake_bits=1"])
def test_bad_parameters_are_named(setting):
    with pytest.raises(InputError, match=f"tile_scheduler.{setting.partition('=')[0]} must be"):
        Design.of(overrides=f"tile_scheduler.{setting}")
