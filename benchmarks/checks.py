"""The shipped model beside every row of measured/checks. Prints the first tables of docs/architecture/accuracy.md.

checks.py DATA [training | mlperf | long_prompts | one_user | open_loop | agents]...
"""

import sys
from itertools import groupby
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from checks_data import SYSTEMS, Data, Row, beside, gpu_name, percent, read_rows, system_of
from checks_open_loop import open_loop
from checks_training import training
from comparison import Deployment, ratio_at, table

from bit2rack import estimate, predict, sweep

# The rows leave these open. They were chosen before any comparison, and must not be tuned to improve one.
FORMATS: dict[str, Any] = {"dtype": "nvfp4", "kv_dtype": "fp8"}
MTP: dict[str, Any] = {"max_draft_tokens": 3}
MLPERF_LENGTHS: dict[str, Any] = {"isl": 800, "osl": 3800}
MLPERF_TAIL: dict[str, Any] = {"osl_cv": 1.0, "max_length": 800 + 20_000}
MLPERF_SCENARIOS: dict[str, dict[str, Any]] = {
    "Offline": {},
    "Server": {"max_ttft_ms": 2000, "max_tpot_ms": 80},
    "Interactive": {"max_ttft_ms": 1500, "max_tpot_ms": 15} | MTP,
}
AGENT_SESSION: dict[str, Any] = {"isl": 131_072, "osl": 8192, "draft_tokens": 3}
"""With its prefixes cached, a session prefills each token once, as one long request does."""
AGENT_MODELS = {
    "DeepSeek-V4-Pro": "deepseek-ai--DeepSeek-V4-Pro",
    "MiniMax-M3": "MiniMaxAI--MiniMax-M3",
    "GLM-5.2": "zai-org--GLM-5.2",
    "Qwen3.8-Flash-Next": "Qwen--Qwen3.5-397B-A17B",  # Its own config is not in the data.
}
GAP_RATIO = 4
"""The source's ratios above this reflect gaps in GB300's runs."""


def best_per_gpu(**options: Any) -> float:
    best = sweep(**FORMATS, **options).best
    assert best, f"no deployment meets {options}"
    return best.tokens_per_s_per_gpu


def mlperf(data: Data) -> None:
    def cells(row: Row) -> list[str]:
        gpus = int(row["gpus"])
        measured = float(row["result"]) / gpus
        load = {"model": row["model"], "system": system_of(row), "gpus": gpus} | MLPERF_SCENARIOS[row["scenario"]]
        ours = (best_per_gpu(**load, **MLPERF_LENGTHS, **tail) for tail in ({}, MLPERF_TAIL))
        return [
            gpu_name(row),
            str(gpus),
            row["scenario"],
            f"{measured:,.0f}",
            *(beside(x, measured, ",.0f") for x in ours),
        ]

    header = ["GPU", "GPUs", "Scenario", "Measured tokens/s per GPU", "Equal lengths", "With the tail"]
    table(header, map(cells, data.rows("mlperf_inference")))


def mla_prefill_ms(row: Row) -> float:
    with TemporaryDirectory() as folder:
        kernel, output = Path(folder, "kernel.csv"), Path(folder, "predicted.csv")
        kernel.write_text(f"gpu,kv_dtype,batch,seq_tokens,q_heads\n{row['gpu']},fp8,1,{row['isl']},128\n")
        predict(kernel, output=output)
        return float(read_rows(output)[0]["predicted_latency_us"]) / 1e3


def long_prompts(data: Data) -> None:
    def cells(row: Row) -> list[str]:
        isl, layout = int(row["isl"]), row["layout"]
        load = {"model": data.model(row["model"]), "system": system_of(row), "engine": row["engine"], "isl": isl}
        if row["what"] == "ttft":
            chunk_tokens, how = (isl, "one chunk") if "no chunking" in layout else (32_768, "chunks of 32K")
            alone = estimate(**load, **FORMATS, osl=1, concurrency=1, pp=4, chunk_tokens=chunk_tokens)
            label, ours = f"TTFT on 4 stages, {how}, s", alone.ttft_ms / 1e3
        elif row["what"] == "mla_prefill kernel":
            label, ours = "One layer's attention kernel, ms", mla_prefill_ms(row)
        else:
            drafts, how = (MTP, " with MTP") if "MTP" in layout else ({}, "")
            label, ours = f"Peak tokens/s per GPU{how}", best_per_gpu(**load, osl=8192, **drafts)
        return [label, gpu_name(row), row["value"], beside(ours, float(row["value"]), ".1f")]

    table(["Figure", "GPU", "Measured", "Ours"], map(cells, data.rows("deepseek_r1_128k")))


def one_user(data: Data) -> None:
    def cells(row: Row) -> list[str]:
        alone = estimate(
            model=data.model(row["model"]), system=system_of(row), engine=row["engine"],
            dtype=row["gemm_dtype"], moe_dtype=row["moe_dtype"], kv_dtype=row["kv_dtype"],
            ep=int(row["moe_ep"]), draft_tokens=int(row["spec_tokens"]),
            **{name: int(row[name]) for name in ("isl", "osl", "concurrency", "tp", "pp", "attn_dp")},
        )  # fmt: skip
        assert alone.tokens_per_s_per_user
        # The row gives the tokens that a step yielded, so only the step's time is ours.
        ours = alone.tokens_per_s_per_user / alone.tokens_per_step * float(row["tokens_per_step"])
        measured, software = row["tokens_per_s_per_user"], row["software"].replace("+", ", ").replace("_", " ")
        return [software, row["moe_ep"], row["spec_tokens"], measured, beside(ours, float(measured), ".0f")]

    header = ["Software", "EP", "Drafted tokens", "Measured tokens/s", "Ours"]
    table(header, map(cells, data.rows("deepseek_r1_one_user")))


def agents(data: Data) -> None:
    def frontier(checkpoint: str, gpu: str) -> list[Deployment]:
        found = sweep(model=data.model(AGENT_MODELS[checkpoint]), system=SYSTEMS[gpu], **AGENT_SESSION, **FORMATS)
        return [Deployment(point.tokens_per_s_per_user, point.tokens_per_s_per_gpu) for point in found.frontier]

    def cells(checkpoint: str, rows: list[Row]) -> list[str]:
        rubin, gb300 = frontier(checkpoint, "rubin"), frontier(checkpoint, "gb300")
        listed, usual, gaps = [], [], []
        for row in rows:
            speed, measured = row["p90_tokens_per_s_per_user"], float(row["rubin_over_gb300_per_gpu"])
            ours = ratio_at(rubin, gb300, 0 if speed == "peak" else float(speed))
            listed.append(f"{ours:.1f} at {speed}" if ours else f"none at {speed}")
            if ours:
                (gaps if measured > GAP_RATIO else usual).append(ours / measured)
        errors = (f"{percent(median(each))} on {len(each)}" if each else "" for each in (usual, gaps))
        priced = AGENT_MODELS[checkpoint].partition("--")[2]
        label = f"{checkpoint}, as {priced}" if priced != checkpoint else checkpoint
        return [label, ", ".join(listed), *errors]

    by_model = groupby(data.rows("rubin_over_gb300_agentic"), lambda row: row["checkpoint"])
    header = ["Model", "Our ratio, at tokens/s per user", f"Median error, their ratios up to {GAP_RATIO}", "Above that"]
    table(header, (cells(checkpoint, list(rows)) for checkpoint, rows in by_model))


SECTIONS = {section.__name__: section for section in (training, mlperf, long_prompts, one_user, open_loop, agents)}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(SECTIONS):
        sys.exit(__doc__)
    data = Data(Path(sys.argv[1]))
    if not data.table("mlperf_training").is_file():
        sys.exit(f"{data.folder} has no measured/checks; docs/reference/data.md says where its tables come from.")
    for chosen in sys.argv[2:] or SECTIONS:
        SECTIONS[chosen](data)
