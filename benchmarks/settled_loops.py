"""`estimate` beside a settled closed loop of `serve-trace`.

Prints the table of docs/architecture/rack/lengths.md, and then the
same deployments with nearly equal lengths, which docs/architecture/serving.md sums up.
"""

import csv
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from comparison import table

from bit2rack import estimate, serve_trace
from bit2rack.common.jobs import run_jobs

TURNS = 24
TAIL = {"isl_cv": 1, "osl_cv": 1, "max_length": 65_536}
SPREAD = 0.2
ENGINES = {"trtllm": "TensorRT-LLM", "vllm": "vLLM", "sglang": "SGLang"}


class Loop(NamedTuple):
    name: str
    options: dict[str, Any]
    engine: str
    users: int
    isl: int
    osl: int
    prefill_workers: int = 0


LLAMA = {"model": "llama-3.1-8b", "system": "h200", "tp": 1}
DEEPSEEK = {"model": "deepseek-r1", "system": "gb200-nvl72", "attn_dp": 8}
TWO_POOLS = DEEPSEEK | {"prefill_attn_dp": 4}
LOOPS = [
    Loop("Llama 3.1 8B, one H200", LLAMA, "trtllm", 16, 8192, 512),
    Loop("the same", LLAMA, "trtllm", 64, 256, 2048),
    Loop("the same, with a full cache", LLAMA, "trtllm", 256, 4096, 2048),
    Loop("the same, with a full cache", LLAMA, "vllm", 256, 4096, 2048),
    Loop("Llama 3.1 70B, TP4 of B200", {"model": "llama-3.1-70b", "system": "b200", "tp": 4}, "trtllm", 64, 2048, 512),
    Loop("gpt-oss-120b, TP2 of B200", {"model": "gpt-oss-120b", "system": "b200", "tp": 2}, "trtllm", 64, 2048, 512),
    Loop("DeepSeek-R1, DP8 of GB200", DEEPSEEK, "trtllm", 64, 8192, 1024),
    Loop("the same", DEEPSEEK, "trtllm", 512, 800, 2048),
    Loop("the same", DEEPSEEK, "vllm", 128, 4096, 1024),
    Loop("the same", DEEPSEEK, "sglang", 128, 2048, 1024),
    Loop("the same, DP16", DEEPSEEK | {"attn_dp": 16}, "sglang", 256, 4096, 1024),
    Loop("the same, 4 x DP4 feed DP8", TWO_POOLS, "trtllm", 256, 4096, 1024, prefill_workers=4),
    Loop("the same, DP4 feeds DP8", TWO_POOLS, "trtllm", 256, 8192, 256, prefill_workers=1),
]


class Settled(NamedTuple):
    ttft_ms: float
    tpot_ms: float
    tokens_per_s_per_gpu: float


def estimated(loop: Loop, **lengths: Any) -> Settled:
    load = {"concurrency": loop.users, "isl": loop.isl, "osl": loop.osl, "queue": True}
    if loop.prefill_workers:
        load["prefill_workers"] = loop.prefill_workers
    result = estimate(**loop.options, engine=loop.engine, **load, **lengths)
    # A loop that has settled has no opening burst.
    ttft_ms = result.ttft_ms - result.breakdown.get("prefill.opening_burst", 0)
    return Settled(ttft_ms, result.tpot_ms, result.tokens_per_s_per_gpu)


def simulated(loop: Loop, **lengths: Any) -> Settled:
    settings = {"users": loop.users, "turns": TURNS, "isl": loop.isl, "osl": loop.osl, "stagger": 1, **lengths}
    workload = "closed-loop:" + ",".join(f"{name}={value}" for name, value in settings.items())
    gpus = loop.options.get("attn_dp") or loop.options["tp"]
    pools = {"gpus": gpus}
    if loop.prefill_workers:
        pools = {"decode_gpus": gpus, "prefill_gpus": loop.prefill_workers * loop.options["prefill_attn_dp"]}
    with TemporaryDirectory() as folder:
        output = Path(folder, "requests.csv")
        served = serve_trace(workload, output=output, engine=loop.engine, **loop.options, **pools)
        rows = list(csv.DictReader(output.read_text().splitlines()))
    # The loop is full until the first user's last turn.
    end_s = min(float(row["arrival_s"]) for row in rows if int(row["turn"]) == TURNS - 1)
    rows = [row for row in rows if 0.2 * end_s < float(row["arrival_s"]) < end_s]
    tokens, whole_ms, first_ms = (
        sum(float(row[column]) for row in rows) for column in ("output_tokens", "end_to_end_ms", "ttft_ms")
    )
    tokens_per_s = 1e3 * loop.users * tokens / whole_ms
    return Settled(first_ms / len(rows), (whole_ms - first_ms) / (tokens - len(rows)), tokens_per_s / served.gpus)


def compared(loop: Loop, *, has_tail: bool) -> list[str]:
    if has_tail:
        ours, theirs = estimated(loop, **TAIL), simulated(loop, **TAIL)
    else:
        ours, theirs = estimated(loop, length_spread=SPREAD), simulated(loop, spread=SPREAD)
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    if has_tail:
        ratios.append(estimated(loop).tokens_per_s_per_gpu / theirs.tokens_per_s_per_gpu)
    described = [loop.name, ENGINES[loop.engine], str(loop.users), f"{loop.isl:,} / {loop.osl:,}"]
    return [*described, *(f"{ratio - 1:+z.0%}" for ratio in ratios)]


if __name__ == "__main__":
    header = ["Deployment", "Engine", "Users", "In / out", "TTFT", "TPOT", "Throughput"]
    table([*header, "Throughput without the tail"], run_jobs(partial(compared, has_tail=True), LOOPS))
    table(header, run_jobs(partial(compared, has_tail=False), LOOPS))
