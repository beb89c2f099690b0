"""One layer's kernels as a timeline that Perfetto opens, with a track for each source of their time."""

from collections.abc import Iterator, Mapping, Sequence

from ...common.files import PathLike
from ...common.timeline import Event, process_name, thread_name, write_events
from ..forward.step import RESIDUAL_NORM, Kernel
from .phases import Phase
from .step_time import parts_of
from .time_sources import SOURCES, source_of

_TRACKS = ("kernels", *SOURCES)


def write_layer_timeline(path: PathLike, phases: Mapping[str, Phase]) -> None:
    """Each phase is a process, whose layer starts at 0."""
    events = (event for process, each in enumerate(phases.items(), 1) for event in _events(process, *each))
    write_events(path, events)


def _events(process: int, title: str, phase: Phase) -> Iterator[Event]:
    yield process_name(process, f"{title}: one layer")
    yield from (thread_name(process, track, name) for track, name in enumerate(_TRACKS))

    def span(track: str, name: str, start_s: float, seconds: float, **details: object) -> Event:
        place = {"pid": process, "tid": _TRACKS.index(track), "ts": start_s * 1e6, "dur": seconds * 1e6}
        return {"ph": "X", "name": name, **place, "args": details}

    now_s = 0.0
    for kernel in _commonest_layer(phase.step.kernels):
        parts = [part for part in parts_of(kernel, phase.scales) if part.seconds > 0]
        details = {"entry": kernel.operation.entry, "bound": kernel.cost.bound, "starts_early": kernel.early}
        yield span("kernels", kernel.operation.name, now_s, sum(part.seconds for part in parts), **details)
        for part in parts:
            yield span(source_of(part), part.name, now_s, part.seconds)
            now_s += part.seconds


def _commonest_layer(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The model's commonest residual branch that mixes tokens, and then the commonest that does not."""
    branches: list[list[Kernel]] = [[]]
    for kernel in kernels:
        branches[-1].append(kernel)
        if kernel.operation.name == RESIDUAL_NORM:
            branches.append([])
    layer = []
    for mixes_tokens in (True, False):
        # The first holds only the embedding's norm, and the last the output head.
        alike = [each for each in branches[1:-1] if any(k.operation.kind == "attention" for k in each) == mixes_tokens]
        layer += max(alike, key=lambda branch: branch[0].repeats, default=[])
    return layer
