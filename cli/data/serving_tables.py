"""aiconfigurator's sample of closed-loop serving runs, as the two serving tables that `predict` reads."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from zipfile import ZipFile

from .kernel_tables import GPU_OF_SYSTEM, SYSTEMS, Converted

_RUN = ("date", "gpu", "engine", "engine_version", "model", "gemm_dtype", "moe_dtype", "isl", "osl", "concurrency")
_LAYOUT = ("tp", "pp", "attn_dp", "moe_tp", "moe_ep")
_POOLS = tuple(f"{pool}_{name}" for pool in ("prefill", "decode") for name in ("workers", "batch", *_LAYOUT))
_LAST = ("length_spread", "ttft_ms", "tpot_ms")
_TABLES = {
    "agg": ("serving_aggregated", (*_RUN, *_LAYOUT, *_LAST)),
    "disagg": ("serving_disaggregated", (*_RUN, *_POOLS, *_LAST)),
}

# A quantised or tuned checkpoint has its base model's shape, and the row has the dtypes.
_BASE_MODELS = {
    "Qwen/Qwen3-235B-A22B-FP8": "Qwen/Qwen3-235B-A22B",
    "meta-llama/Llama-3.1-70B": "meta-llama/Meta-Llama-3.1-70B",
    "meta-llama/Llama-3.1-8B-Instruct": "meta-llama/Meta-Llama-3.1-8B",
    "nvidia/DeepSeek-R1-NVFP4": "deepseek-ai/DeepSeek-R1",
    "nvidia/DeepSeek-V3.1-NVFP4": "deepseek-ai/DeepSeek-V3",
    "nvidia/Llama-3.1-8B-Instruct-FP8": "meta-llama/Meta-Llama-3.1-8B",
    "nvidia/Qwen3-32B-NVFP4": "Qwen/Qwen3-32B",
    "zhipuai/GLM-5": "zai-org/GLM-5",
}
_HOPPER = ("h100", "h200")

# Inferred: InferenceX draws lengths from 80% to 100% of the stated ones, and NVIDIA's own runs fix them.
_INFERENCEX_LENGTH_SPREAD = 0.2
_NVIDIAS_OWN_RUNS = "/aic-auto-gap-analysis/"

_REPEATED = "they repeat an earlier row's run"
_NO_WORKERS = "they do not say how many workers each pool has"

Run = Mapping[str, str]


def serving_tables(wheel: ZipFile, configs: Mapping[str, bytes]) -> Iterator[Converted]:
    """`configs` has each model's `config.json`, by the name of its folder."""
    with_experts = {model for model, config in configs.items() if re.search(rb'"\w*_experts"', config)}
    runs = list(csv.DictReader(io.StringIO(wheel.read(f"{SYSTEMS}/silicon_sample.csv").decode())))
    for mode, (name, columns) in _TABLES.items():
        rows, left_out = {}, Counter[str]()
        for run in (each for each in runs if each["mode"] == mode):
            row = _row(run, has_experts=_model(run) in with_experts)
            # Later exports list a run again, with less of its layout or under another name of its model.
            same_run = tuple(row[column] for column in ("gpu", "isl", "osl", "ttft_ms", "tpot_ms"))
            if same_run in rows:
                left_out[_REPEATED] += 1
            elif mode == "disagg" and not (row["prefill_workers"] and row["decode_workers"]):
                left_out[_NO_WORKERS] += 1
            else:
                rows[same_run] = row
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())
        yield Converted(name, text.getvalue().encode(), dict(left_out))


def _model(run: Run) -> str:
    return _BASE_MODELS.get(run["model_path"], run["model_path"]).replace("/", "--")


def _row(run: Run, *, has_experts: bool) -> dict[str, object]:
    gpu, provenance = GPU_OF_SYSTEM[run["system"]], run["silicon_data_source"]
    date = re.search(r"measured=(\d{4}-\d\d-\d\d)", provenance)
    gemm_dtype, moe_dtype = run["gemm_quant_mode"] or "bf16", run["moe_quant_mode"] or "bf16"
    if "gpt-oss" in run["model_path"] and moe_dtype == "nvfp4":  # by its config, only its experts have 4 bits: MXFP4
        gemm_dtype, moe_dtype = "bf16", "w4a16_mxfp4" if gpu in _HOPPER else "w4a8_mxfp4_mxfp8"
    row: dict[str, object] = {
        "date": date and date[1],
        "gpu": gpu,
        "engine": run["backend"],
        "engine_version": run["backend_version"],
        "model": _model(run),
        "gemm_dtype": gemm_dtype,
        "moe_dtype": moe_dtype if has_experts else None,
        "isl": run["isl"],
        "osl": run["osl"],
        "concurrency": _concurrency(run),
        "length_spread": 0.0 if _NVIDIAS_OWN_RUNS in provenance else _INFERENCEX_LENGTH_SPREAD,
        "ttft_ms": round(float(run["silicon_ttft_ms"]), 3),
        "tpot_ms": round(float(run["silicon_tpot_ms"]), 4),
    }
    if run["mode"] == "agg":
        return row | _layout(run, "", has_experts=has_experts)
    for pool in ("prefill_", "decode_"):
        row |= {f"{pool}workers": _count(run[f"{pool}num_workers"]), f"{pool}batch": _count(run[f"{pool}batch_size"])}
        row |= _layout(run, pool, has_experts=has_experts)
    return row


def _concurrency(run: Run) -> int:
    if stated := re.search(r"silicon_concurrency=(\d+)", run["silicon_data_source"]):
        return int(stated[1])
    # A batch is that of one attention-DP rank.
    pool = "" if run["mode"] == "agg" else "decode_"
    batch, ranks, workers = (
        _count(run.get(pool + name, "")) or 1 for name in ("batch_size", "attention_dp_size", "num_workers")
    )
    return batch * ranks * workers


def _layout(run: Run, pool: str, *, has_experts: bool) -> dict[str, int | None]:
    return {
        f"{pool}tp": _count(run[f"{pool}tp_size"]),
        f"{pool}pp": _count(run[f"{pool}pp_size"]) or 1,
        f"{pool}attn_dp": _count(run[f"{pool}attention_dp_size"]) or 1,
        f"{pool}moe_tp": _count(run[f"{pool}moe_tp_size"]) if has_experts else None,
        f"{pool}moe_ep": _count(run[f"{pool}moe_ep_size"]) if has_experts else None,
    }


def _count(cell: str) -> int | None:
    """The source writes 4 as 4.0, and an unknown count as a blank or as 0."""
    return int(float(cell or 0)) or None
