"""What every SM of every node did in a run, as a timeline."""

from collections.abc import Iterator

from .....common.files import PathLike
from .....common.sm_interface import QUEUES
from .....common.timeline import Event, process_name, thread_name, write_events
from ..activity import Span, spans
from .run import ClusterRun, TileRun


def tile_spans(tile: TileRun, queue: str = "matrix") -> Iterator[Span]:
    """The states of one of the tile's engines, in the cycles of the whole run."""
    for span in spans(tile.plan.program, tile.run, queue):
        yield span._replace(start_cycle=tile.start_cycle + span.start_cycle)


def write_cluster_timeline(path: PathLike, run: ClusterRun) -> None:
    """Write each SM's tiles and engines as tracks, which Perfetto opens. A microsecond there stands for a cycle."""
    write_events(path, _events(run))


def _events(run: ClusterRun) -> Iterator[Event]:
    sms = sorted({(node, tile.sm) for node, tiles in enumerate(run.tiles) for tile in tiles})
    for process, (node, sm) in enumerate(sms, 1):
        yield process_name(process, f"node {node} SM {sm}")
        for thread, track in enumerate(("tiles", *QUEUES), 10 * process):
            yield thread_name(process, thread, track)
            for tile in (each for each in run.tiles[node] if each.sm == sm):
                for name, start_cycle, cycles in _stretches(tile, track):
                    yield {"ph": "X", "name": name, "pid": process, "tid": thread, "ts": start_cycle, "dur": cycles}


def _stretches(tile: TileRun, track: str) -> Iterator[tuple[str, int, int]]:
    if track == "tiles":
        released = min(tile.released_cycle, tile.done_cycle)
        yield f"{tile.plan.name} placed", tile.placed_cycle, released - tile.placed_cycle
        yield tile.plan.name, released, tile.done_cycle - released
        return
    for span in tile_spans(tile, track):
        if span.state != "idle":
            yield span.state if span.barrier is None else f"wait {span.barrier}", span.start_cycle, span.cycles
