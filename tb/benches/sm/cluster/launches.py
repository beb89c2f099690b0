"""What a node's hub is told: each tile's conditions, the waits for counters, and the flags of the old protocol."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from .....common.errors import InputError, require_range
from .....common.parameters.node import TILE_BITS, NodeParameters
from .....golden.sm.grid.dependencies import TilePlan
from ....sim.payload import Beat

_EMPTY_SPAN = (1, 0)


class Launches(NamedTuple):
    tiles: list[Beat]
    waits: list[Beat]
    flags: list[list[Beat]]
    """For each tile, those that follow its end."""
    gates: list[dict[str, int]]
    """For each tile and queue, the first command that is held back until the tile's release."""


def launches_of(plans: Sequence[TilePlan], node: NodeParameters, launch: str, protocol: str) -> Launches:
    """One waiter takes the counters in the order of their first use, so a tile needs only a count of wake-ups."""
    require_range("the number of a node's tiles", len(plans), 1, 1 << TILE_BITS)
    result = Launches([], [], [], [])
    wakes: dict[int, int] = {}
    for number, plan in enumerate(plans):
        for _, counter in plan.sent_bytes:
            if counter >= node.counters:
                raise InputError(f"{plan.name} sends to counter {counter}, but a node has {node.counters} counters")
        for counter, expected in sorted(plan.awaited_bytes.items()):
            if counter not in wakes:
                result.waits.append({"expected": expected, "counter": counter, "waiter": 0})
                wakes[counter] = len(result.waits)
        lowest, highest = zip(*covering_spans(plan.producers if launch == "tile" else (), node.spans), strict=True)
        result.tiles.append(
            {
                "early": launch != "graph",
                "number": number,
                "lowest": lowest,
                "highest": highest,
                "whole_grid": launch == "dependent",
                "waits": bool(plan.awaited_bytes),
                "wakes": max((wakes[counter] for counter in plan.awaited_bytes), default=0),
                "waiter": 0,
                "last": number + 1 == len(plans) or plans[number + 1].step != plan.step,
            }
        )
        flagged = plan.sent_bytes.items() if protocol == "flag" else ()
        result.flags.append([{"amount": size, "counter": counter, "node": to} for (to, counter), size in flagged])
        # In a graph, a tile is not even placed before its producers are done.
        gates = [*plan.remote_gates.items(), *(plan.local_gates.items() if launch != "graph" else ())]
        result.gates.append(dict(sorted(gates, reverse=True)))
    return result


def covering_spans(numbers: Collection[int], count: int) -> list[tuple[int, int]]:
    """The lowest and highest of `count` ranges that hold all the numbers, and as few others as possible."""
    ordered = sorted(numbers)
    by_gap = sorted(range(1, len(ordered)), key=lambda index: ordered[index] - ordered[index - 1], reverse=True)
    cuts = sorted(by_gap[: count - 1])
    bounds = zip([0, *cuts], [*cuts, len(ordered)], strict=True)
    spans = [(ordered[first], ordered[end - 1]) for first, end in bounds if first < end]
    return spans + [_EMPTY_SPAN] * (count - len(spans))
