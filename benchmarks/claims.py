"""NVIDIA's claims beside the model's figures. Prints the tables of docs/architecture/claims.md.

claims.py [rates | energy | cpx | million | smoothing | capping]...
"""

import sys
from collections.abc import Iterator
from typing import Any

from comparison import Deployment, ratio_at, table

from bit2rack import estimate, serve_trace, sweep, system
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.power.wall import rated_w

RUBIN, REVISED, CPX, GB200, GB300 = "vr-nvl72", "vr-nvl72-revised", "vr-nvl144-cpx", "gb200-nvl72", "gb300-nvl72"
MLA_MOE, DENSE_GQA = "deepseek-r1", "llama-3.1-70b"
OLDER = (GB200, GB300)
PAIRS = [(new, old) for new in (RUBIN, REVISED) for old in OLDER]
PAIR_NAMES = ["Announced / GB200", "Announced / GB300", "Revised / GB200", "Revised / GB300"]
SEMIANALYSIS = {(MLA_MOE, 100): "2", (MLA_MOE, 200): "4", (MLA_MOE, 300): "5.4"}
"""Its estimates of Rubin's tokens per watt over GB300's, by the tokens/s of a user."""


def rates() -> None:
    def memory_tb_per_s(name: str) -> float:
        summary = system(name)
        return summary.totals["memory_tb_per_s"] / summary.gpus

    def block_ratio(block: str, rate: str, older: str) -> float:
        return shipped_blocks("rubin").blocks[block].rates[rate] / shipped_blocks(older).blocks[block].rates[rate]

    def attention_ms(name: str, sparse: bool = False) -> float:
        load: dict[str, Any] = {"model": DENSE_GQA, "isl": 65536, "concurrency": 1, "tp": 1, "prefill_tp": 1}
        parts = estimate(system=name, sparse_attention=sparse, **load).breakdown
        return parts["prefill.attention"] + parts["prefill.attention_loss"]

    rows = [
        [f"Memory bandwidth, {label}", "2.8", *(f"{memory_tb_per_s(new) / memory_tb_per_s(old):.2f}" for old in OLDER)]
        for label, new in (("announced", RUBIN), ("revised", REVISED))
    ]
    for label, claimed, block, rate in [
        ("FP32 exp per SM and clock", "2", "exp_unit", "fp32_results_per_cycle"),
        ("16-bit exp per SM and clock", "4", "exp_unit", "bf16_results_per_cycle"),
        ("FP8 MACs a cycle", "2", "tensor_core", "fp8_macs_per_cycle"),
        ("FP4 MACs a cycle", "2", "tensor_core", "fp4_macs_per_cycle"),
    ]:
        ratios = (block_ratio(block, rate, older) for older in ("blackwell", "blackwell-ultra"))
        rows.append([label, claimed, *(f"{ratio:.2f}" for ratio in ratios)])
    for label, sparse in (("dense", False), ("lossy 2:4", True)):
        ratio = attention_ms(GB300) / attention_ms(CPX, sparse)
        rows.append([f"CPX's {label} attention on a 64K prompt", "3", "", f"{ratio:.2f}"])
    table(["Rate", "Claimed", "Over GB200", "Over GB300"], rows)


def cpx() -> None:
    def cells(model: str, isl: int, max_ttft_ms: float) -> list[str]:
        limits: dict[str, Any] = {"model": model, "isl": isl, "max_ttft_ms": max_ttft_ms, "max_tpot_ms": 20}
        plain, mixed = sweep(system=RUBIN, **limits), sweep(system=CPX, **limits)
        if not (plain.best and plain.best_estimate and mixed.best and mixed.best_estimate):
            return ["over the limits", "", "", "", ""]
        plain_rate = f"{plain.best.tokens_per_s_per_gpu * plain.gpus:,.0f}"
        per_package = mixed.best.tokens_per_s_per_gpu / plain.best.tokens_per_s_per_gpu
        per_joule = plain.best_estimate.joules_per_token / mixed.best_estimate.joules_per_token
        ratios = (per_package * mixed.gpus / plain.gpus, per_package, per_joule)
        return [plain_rate, *(f"{x:.2f}" for x in ratios), mixed.best.prefill_on]

    columns = ["Rack", "Package", "Joule", "Prefill on"]
    table(
        ["Prompt", "TTFT limit, s", f"`{MLA_MOE}`, tokens/s", *columns, f"`{DENSE_GQA}`, tokens/s", *columns],
        (
            [f"{k}K", str(limit_s), *(cell for m in (MLA_MOE, DENSE_GQA) for cell in cells(m, k * 1024, limit_s * 1e3))]
            for k, limit_s in [(1, 2), (4, 2), (16, 5), (64, 20), (256, 100), (1024, 600)]
        ),
    )


def million() -> None:
    def row(model: str) -> list[str]:
        limits: dict[str, Any] = {"model": model, "isl": 1_000_000, "max_ttft_ms": 60_000, "max_tpot_ms": 20}
        changes: list[dict[str, Any]] = [{"cp": 1, "prefill_cp": 1}, {}, {"kv_dtype": "nvfp4"}, {"system": CPX}]
        results = (sweep(**{"system": RUBIN} | limits | change) for change in changes)
        totals = (f"{r.best.tokens_per_s_per_gpu * r.gpus:,.0f}" if r.best else "over the limits" for r in results)
        return [f"`{model}`", *totals]

    header = ["Tokens/s of a rack", "Without CP", "With CP", "With CP and an FP4 cache", "With CP and CPX"]
    table(header, map(row, ("deepseek-v4-pro", "glm-5", "minimax-m3", MLA_MOE)))


def frontiers(model: str, name: str) -> tuple[list[Deployment], list[Deployment]]:
    """One rack's frontier, in tokens per joule and in tokens/s per GPU."""
    load: dict[str, Any] = {"model": model, "system": name, "dtype": "nvfp4", "kv_dtype": "fp8"}
    per_joule, per_gpu = [], []
    for point in sweep(**load, max_ttft_ms=10_000, max_draft_tokens=3).frontier:
        per_joule.append(Deployment(point.tokens_per_s_per_user, point.tokens_per_joule))
        per_gpu.append(Deployment(point.tokens_per_s_per_user, point.tokens_per_s_per_gpu))
    return per_joule, per_gpu


def energy() -> None:
    def rows(model: str) -> Iterator[list[str]]:
        racks = {name: frontiers(model, name) for name in (GB200, GB300, RUBIN, REVISED)}

        def ratios(new: str, old: str, speed: int) -> str:
            joule, gpu = (ratio_at(*pair, speed) for pair in zip(racks[new], racks[old], strict=True))
            return f"{joule:.1f} ({gpu:.1f})" if joule else ""

        def largest(new: str, old: str) -> str:
            ours, theirs = racks[new][0], racks[old][0]
            speeds = range(1, int(max(point.tokens_per_s_per_user for point in theirs)) + 1)
            speed = max(speeds, key=lambda each: ratio_at(ours, theirs, each) or 0)
            return f"**{ratios(new, old, speed)}** at {speed}"

        for speed in (0, 50, 100, 200, 300):
            if any(cells := [ratios(new, old, speed) for new, old in PAIRS]):
                labels = ["", str(speed)] if speed else [f"`{model}`", "any"]
                yield [*labels, *cells, SEMIANALYSIS.get((model, speed), "")]
        yield ["", "largest ratio", *(largest(new, old) for new, old in PAIRS), ""]

    models = (MLA_MOE, "deepseek-v4-pro", "kimi-k3")
    header = ["Model", "Tokens/s per user", *PAIR_NAMES, "SemiAnalysis, over GB300"]
    table(header, (row for model in models for row in rows(model)))


def smoothing() -> None:
    def row(workload: str) -> list[str]:
        power = serve_trace(workload, model=DENSE_GQA, tp=2).power
        mean = sum(power.trace.grid_w) / sum(power.trace.load_w) - 1
        peak = power.smoothed_peak_kw / power.peak_kw - 1
        return [f"`{workload}`", f"{power.mean_kw:.0f}", f"{power.peak_kw:.0f}", f"{peak:+.0%}", f"{mean:+.1%}"]

    workloads = [
        "poisson:rate=10,requests=300,isl=8192",
        "poisson:rate=100,requests=3000,isl=8192",
        "agentic:sessions=200,rate=4",
    ]
    table(["Workload", "Mean, kW", "50 ms peak, kW", "Peak, smoothed", "Mean, smoothed"], map(row, workloads))


def capping() -> None:
    parts = load_system(RUBIN).parts
    loads: list[dict[str, Any]] = [
        {"trace": "closed-loop:users=512,turns=4,isl=8192,osl=128,stagger=1", "model": DENSE_GQA, "tp": 1},
        {"trace": "closed-loop:users=2048,turns=4,isl=1024,osl=1024,stagger=1", "model": MLA_MOE, "attn_dp": 8},
    ]
    uncapped = [serve_trace(**load, gpus=8) for load in loads]

    def row(cap_w: int | None) -> list[str]:
        # Every GPU may sit at its cap at once, so the budget holds whatever the load.
        more_gpus = rated_w(parts) / rated_w(parts, cap_w)
        cells = [f"{cap_w:,}" if cap_w else "none", f"{more_gpus - 1:+.0%}"]
        for load, free in zip(loads, uncapped, strict=True):
            run = serve_trace(**load, gpus=8, power_cap_w=cap_w) if cap_w else free
            assert run.tpot_ms.mean
            total = more_gpus * run.tokens_per_s / free.tokens_per_s
            at_peak = run.power.rated_kw / run.power.smoothed_peak_kw
            cells += [f"{total - 1:+.0%}", f"{run.tpot_ms.mean:.1f}", f"{at_peak - 1:+.0%}"]
        return cells

    columns = ["TPOT, ms", "GPUs at peak"]
    table(
        ["Cap, W", "GPUs at cap", "Prefill-heavy: tokens/s", *columns, "Decode-heavy: tokens/s", *columns],
        map(row, (None, 1900, 1500, 1100, 700)),
    )


SECTIONS = {section.__name__: section for section in (rates, energy, cpx, million, smoothing, capping)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SECTIONS):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or SECTIONS:
        SECTIONS[chosen]()
