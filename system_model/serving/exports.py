"""The files that a simulation can leave: its requests, its power, and a timeline."""

from collections.abc import Iterator
from math import isnan

from ...common.csv_file import write_csv
from ...common.files import PathLike
from ...common.timeline import Event, process_name, thread_name, write_events
from ..power.facility import PowerTrace
from .cluster import Cluster
from .results import bursts_of

_REQUEST_COLUMNS = (
    "session", "turn", "status", "arrival_s", "input_tokens", "output_tokens", "ttft_ms", "tpot_ms", "end_to_end_ms",
    "reused_tokens", "preemptions", "prefill_worker", "decode_worker", "reason",
)  # fmt: skip
_TIMELINE_POWER_SAMPLES = 20_000


def write_requests(path: PathLike, cluster: Cluster) -> None:
    rows = (
        [
            each.session, each.turn, "rejected" if each.rejection else "completed", f"{each.arrival_s:.6f}",
            each.request.input_tokens, each.request.output_tokens,
            *("" if isnan(s) else f"{1e3 * s:.4f}" for s in (each.ttft_s, each.tpot_s, each.finish_s - each.arrival_s)),
            each.reused_tokens, each.preemptions, each.prefill_worker, each.decode_worker, each.rejection,
        ]
        for each in cluster.sequences
    )  # fmt: skip
    write_csv(path, _REQUEST_COLUMNS, rows)


def write_timeline(path: PathLike, cluster: Cluster, trace: PowerTrace) -> None:
    write_events(path, _events(cluster, trace.thinned(_TIMELINE_POWER_SAMPLES)))


def _events(cluster: Cluster, trace: PowerTrace) -> Iterator[Event]:
    """Times are whole microseconds, so that neighbouring slices never overlap by a rounding error."""
    for process, name in enumerate(("workers", "requests", "power"), 1):
        yield process_name(process, name)
    for thread, server in enumerate(cluster.servers, 10):
        yield thread_name(1, thread, server.name)
        end_us = 0
        for start_s, seconds, watts, steps, prompt_tokens, sequences, clock_share in bursts_of(server).tolist():
            start_us, end_us = max(_us(start_s), end_us), _us(start_s + seconds)
            name = "decode" if not prompt_tokens else "prefill and decode" if sequences else "prefill"
            counts = {"steps": steps, "prompt_tokens": prompt_tokens, "sequences": sequences, "watts_over_idle": watts}
            details = {key: round(value) for key, value in counts.items()} | {"clock_share": clock_share}
            place = {"pid": 1, "tid": thread, "ts": start_us, "dur": max(end_us - start_us, 0)}
            yield {"ph": "X", "name": name, **place, "args": details}
    for index, sequence in enumerate(cluster.sequences):
        if not sequence.rejection:
            details = {
                "session": sequence.session,
                "turn": sequence.turn,
                "input_tokens": sequence.request.input_tokens,
            }
            for name, start_s, end_s in (
                ("to first token", sequence.arrival_s, sequence.first_token_s),
                ("later tokens", sequence.first_token_s, sequence.finish_s),
            ):
                span = {"cat": "request", "name": name, "id": index, "pid": 2, "tid": 2}
                yield {"ph": "b", **span, "ts": _us(start_s), "args": details}
                yield {"ph": "e", **span, "ts": _us(end_s)}
    for index, (load_w, grid_w) in enumerate(zip(trace.load_w, trace.grid_w, strict=True)):
        kilowatts = {"load": round(load_w / 1e3, 3), "grid": round(grid_w / 1e3, 3)}
        yield {"ph": "C", "name": "kW", "pid": 3, "ts": _us(index * trace.sample_s), "args": kilowatts}


def _us(seconds: float) -> int:
    return round(1e6 * seconds)
