"""NVIDIA's claims beside the model's figures. Prints the tables of docs/claims.md.

claims.py [rates | cpx | million | energy | smoothing | capping]...
"""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from bit2rack import ablate, estimate, serve_trace, sweep, system
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.system_model.commands.sweep import estimate_options
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.power.draw import rated_w

RUBIN, REVISED, CPX, GB200, GB300 = "vr-nvl72", "vr-nvl72-revised", "vr-nvl144-cpx", "gb200-nvl72", "gb300-nvl72"
MLA_MOE, DENSE_GQA, HUGE_MOE = "deepseek-r1", "llama-3.1-70b", "hypothetical-2t-moe"
PAIRS = [(RUBIN, GB200), (RUBIN, GB300), (REVISED, GB200), (REVISED, GB300)]
PAIR_NAMES = ["Announced / GB200", "Announced / GB300", "Revised / GB200", "Revised / GB300"]


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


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
        [f"memory bandwidth, {name}", f"{memory_tb_per_s(name) / memory_tb_per_s(GB200):.2f}"]
        for name in (RUBIN, REVISED)
    ]
    for block, rate in [
        ("exp_unit", "fp32_results_per_cycle"),
        ("exp_unit", "bf16_results_per_cycle"),
        ("tensor_core", "fp8_macs_per_cycle"),
        ("tensor_core", "fp4_macs_per_cycle"),
    ]:
        rows += [
            [f"{rate} over {older}", f"{block_ratio(block, rate, older):.2f}"]
            for older in ("blackwell", "blackwell-ultra")
        ]
    for label, sparse in (("dense", False), ("2:4", True)):
        rows.append([f"CPX's {label} attention over GB300's", f"{attention_ms(GB300) / attention_ms(CPX, sparse):.2f}"])
    table(["Rate", "Ratio"], rows)

    worth = ablate(model=MLA_MOE, attn_dp=16, concurrency=512).mechanisms
    claimed = (each for each in worth if each.name in ("hbm", "exp_rate", "doubled_k"))
    table(["Without", "TTFT", "TPOT"], ([m.name, f"{m.ttft_ratio:.2f}", f"{m.tpot_ratio:.2f}"] for m in claimed))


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


class Deployment(NamedTuple):
    tokens_per_s_per_user: float
    tokens_per_joule: float
    tokens_per_s_per_gpu: float


def frontier(name: str, isl: int, osl: int) -> list[Deployment]:
    load: dict[str, Any] = {"model": HUGE_MOE, "system": name, "isl": isl, "osl": osl}
    return [
        Deployment(
            point.tokens_per_s_per_user,
            1 / estimate(**load, **estimate_options(point)).joules_per_token,
            point.tokens_per_s_per_gpu,
        )
        for point in sweep(**load, max_ttft_ms=10_000).frontier
    ]


def best_at(points: list[Deployment], speed: float, figure: str = "tokens_per_joule") -> float | None:
    """Among the points that give each user at least `speed`."""
    return max((getattr(point, figure) for point in points if point.tokens_per_s_per_user >= speed), default=None)


def ratio_at(
    new: list[Deployment], old: list[Deployment], speed: float, figure: str = "tokens_per_joule"
) -> float | None:
    ours, theirs = best_at(new, speed, figure), best_at(old, speed, figure)
    return ours / theirs if ours and theirs else None


def largest_ratio(new: list[Deployment], old: list[Deployment]) -> tuple[float, int]:
    """And the lowest whole speed that gives it, among those that `old` reaches."""
    speeds = range(1, int(max(point.tokens_per_s_per_user for point in old)) + 1)
    return max(((ratio_at(new, old, speed) or 0, speed) for speed in speeds), key=lambda found: found[0])


def energy() -> None:
    names = [GB200, GB300, RUBIN, REVISED]
    usual, long = ({name: frontier(name, *lengths) for name in names} for lengths in [(8192, 1024), (32768, 8192)])

    def ratios(speed: float) -> Iterable[str]:
        for new, old in PAIRS:
            joule, gpu = (ratio_at(usual[new], usual[old], speed, figure) for figure in Deployment._fields[1:])
            yield f"{joule:.1f} ({gpu:.1f})" if joule else ""

    def row(speed: int) -> list[str]:
        values = (best_at(usual[name], speed) for name in names)
        return [str(speed), *(f"{value:.3f}" if value else "too slow" for value in values), *ratios(speed)]

    def extremes(label: str, points: dict[str, list[Deployment]]) -> list[str]:
        fastest = (max(point.tokens_per_s_per_user for point in points[name]) for name in names)
        largest = (largest_ratio(points[new], points[old]) for new, old in PAIRS)
        return [label, *(f"up to {int(speed)}" for speed in fastest), *(f"**{r:.1f}** at {at}" for r, at in largest)]

    table(
        ["Tokens/s per user", "GB200", "GB300", "Announced", "Revised", *PAIR_NAMES],
        [*map(row, (20, 40, 50, 60, 70, 80, 100, 120)), extremes("Extremes", usual), extremes("At 32K/8K", long)],
    )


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
        capped = parts.model_copy(update={"gpu": parts.gpu.model_copy(update={"power_w": cap_w or parts.gpu.power_w})})
        more_gpus = rated_w(parts) / rated_w(capped)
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


SECTIONS = {section.__name__: section for section in (rates, cpx, million, energy, smoothing, capping)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(SECTIONS):
        sys.exit(__doc__)
    for chosen in sys.argv[1:] or SECTIONS:
        SECTIONS[chosen]()
