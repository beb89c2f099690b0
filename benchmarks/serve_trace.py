"""The serving simulator's speed on the Azure conversation trace, and how it grows with the number of requests.

serve_trace.py AZURE_CONVERSATION.csv

Each run is a whole process. Longer traces repeat the given one, end to end.
"""

import json
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from process import BIT2RACK, Run, run

from bit2rack.common.csv_file import write_csv
from bit2rack.system_model.workloads.traces import read_trace

OPTIONS = "--model deepseek-r1 --dtype nvfp4 --system vr-nvl72 --prefill-gpus 24 --decode-gpus 48 --json"
REQUIRED_SPEED, MOST_GROWTH, MOST_MEGABYTES = 100, 12, 1000


def serve(trace: Path) -> tuple[Run, float]:
    """Also the simulated seconds for each CPU second."""
    done = run(BIT2RACK, "serve-trace", trace.absolute(), *OPTIONS.split())
    result = json.loads(done.out)
    speed = result["duration_s"] / done.cpu_s
    print(
        f"{result['completed']:7,} requests: {result['duration_s']:6,.0f} s simulated in {done.cpu_s:5.1f} CPU-s, "
        f"{speed:4.0f} for each; {done.megabytes:4.0f} MB"
    )
    return done, speed


def repeated(trace: Path, requests: int, folder: Path) -> Path:
    sessions, path = read_trace(trace).sessions, folder / f"{requests}.csv"
    period_s = sessions[-1].arrival_s * len(sessions) / (len(sessions) - 1)
    rows = (
        (session.arrival_s + index // len(sessions) * period_s, *session.requests[0][:2])
        for index, session in enumerate(islice(cycle(sessions), requests))
    )
    write_csv(path, ("arrival_s", "input_tokens", "output_tokens"), rows)
    return path


def main(trace: Path) -> int:
    speed = serve(trace)[1]
    with tempfile.TemporaryDirectory() as folder:
        short, long = (serve(repeated(trace, requests, Path(folder)))[0] for requests in (10_000, 100_000))
    growth = long.cpu_s / short.cpu_s
    print(f"Ten times the requests take {growth:.1f} times as long")
    return not (speed >= REQUIRED_SPEED and growth <= MOST_GROWTH and long.megabytes < MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
