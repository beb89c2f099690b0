"""vLLM on H100 at constant arrival rates, replayed in full through `serve_trace`."""

import json
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
from checks_data import Data, Row, percent, read_rows, system_of
from comparison import table

from bit2rack import serve_trace

BLOCK_TOKENS = 512
LIGHT_REQUESTS_PER_S = 10
TIMEOUT_MS = 300_000
"""The client's limit is inferred: the overloaded runs' latencies end just below it."""
FIGURES = {
    "tpot_mean_ms": "TPOT",
    "latency_median_ms": "Latency, median",
    "latency_p99_ms": "Latency, p99",
    "ttft_median_ms": "TTFT, median",
    "ttft_p99_ms": "TTFT, p99",
    "completed": "Completed",
}


def write_trace(path: Path, stages: list[Row]) -> list[slice]:
    """Returns each stage's requests. Each is one of the run's few prompts, so all but its last block may be cached."""
    random, requests, places, start_s = Random(0), [], [], 0.0
    for stage in stages:
        rate, duration_s, isl = float(stage["requests_per_s"]), float(stage["duration_s"]), int(stage["isl"])
        prompts, blocks = int(stage["prefix_groups"]) * int(stage["prompts_per_group"]), isl // BLOCK_TOKENS
        count = round(rate * duration_s)
        places.append(slice(len(requests), len(requests) + count))
        for index in range(count):
            first = random.randrange(prompts) * blocks
            lengths = {"input_tokens": isl, "output_tokens": int(stage["osl"])}
            requests.append(
                {"arrival_s": start_s + index / rate, **lengths, "hash_ids": [*range(first, first + blocks)]}
            )
        start_s += duration_s
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return places


def figures(requests: list[Row]) -> dict[str, float]:
    """The simulator has no timeout, so it serves every request, and those that took too long count as failed."""
    done = [each for each in requests if each["status"] == "completed" and float(each["end_to_end_ms"]) <= TIMEOUT_MS]
    ttft, tpot, latency = ([float(each[name]) for each in done] for name in ("ttft_ms", "tpot_ms", "end_to_end_ms"))
    values = np.mean(tpot), *np.percentile(latency, [50, 99]), *np.percentile(ttft, [50, 99]), len(done)
    return dict(zip(FIGURES, map(float, values), strict=True))


def replay(data: Data, stages: list[Row]) -> list[dict[str, float]]:
    run = stages[0]
    with TemporaryDirectory() as folder:
        trace, output = Path(folder, "trace.jsonl"), Path(folder, "requests.csv")
        places = write_trace(trace, stages)
        serve_trace(
            trace, hash_block_tokens=BLOCK_TOKENS, output=output,
            model=data.model(run["model"]), system=system_of(run), engine=run["engine"], dtype=run["gemm_dtype"],
            gpus=int(run["tp"]), tp=int(run["tp"]), max_batch=int(run["max_batch"]),
            chunk_tokens=int(run["chunk_tokens"]),
        )  # fmt: skip
        requests = sorted(read_rows(output), key=lambda request: int(request["session"]))
    return [figures(requests[place]) for place in places]


def group_of(row: Row) -> tuple[int, str]:
    """The place and the label of the line that summarises this row."""
    rate = int(row["requests_per_s"])
    if int(row["failed"]):
        return 2, "All four models, overloaded"
    if rate > LIGHT_REQUESTS_PER_S:
        return 1, f"All four models, {rate} a second"
    model = "-".join(row["model"].partition("--")[2].split("-")[:3]).removesuffix("-Instruct")
    return 0, f"{model}, up to {LIGHT_REQUESTS_PER_S} a second"


def span(ratios: np.ndarray) -> str:
    ends = (f"{ratio:,.0f}x" if ratio >= 4 else percent(ratio) for ratio in (min(ratios), max(ratios)))
    return " to ".join(dict.fromkeys(ends))


def open_loop(data: Data) -> None:
    ratios = defaultdict(list)
    for _, run in groupby(data.rows("h100_open_loop"), lambda row: row["run"]):
        stages = list(run)
        for row, ours in zip(stages, replay(data, stages), strict=True):
            ratios[group_of(row)].append([ours[name] / float(row[name]) for name in FIGURES])
    lines = ([label, str(len(each)), *map(span, np.transpose(each))] for (_, label), each in sorted(ratios.items()))
    table(["Requests", "Rows", *FIGURES.values()], lines)
