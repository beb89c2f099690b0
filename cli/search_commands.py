"""The commands that take many estimates: `sweep` and `ablate`."""

from functools import wraps
from math import ceil, inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..system_model import defaults
from . import options, rack_commands
from .options import BlocksPath, CalibrationPath
from .output import AsJson, finish, print_table, say

if TYPE_CHECKING:
    from ..system_model.search.ablate import Ablation
    from ..system_model.search.deployments import Point
    from ..system_model.search.sweep import SweepResult

app = typer.Typer()

_SHOWN_POINTS = 24


@app.command()
def sweep(
    model: options.Model = defaults.MODEL,
    system: options.System = defaults.SYSTEM,
    dtype: options.Dtype = None,
    moe_dtype: options.MoeDtype = None,
    kv_dtype: options.KvDtype = None,
    isl: options.Isl = defaults.ISL,
    osl: options.Osl = defaults.OSL,
    gpus: Annotated[int | None, typer.Option(help="Default: one rack or server.")] = None,
    max_ttft_ms: Annotated[float, typer.Option(show_default="none")] = inf,
    max_tpot_ms: Annotated[float, typer.Option(show_default="none")] = inf,
    mode: Annotated[str, typer.Option(help="aggregated, disaggregated or both.")] = "both",
    draft_tokens: options.DraftTokens = 0,
    acceptance: options.Acceptance = defaults.ACCEPTANCE,
    engine: options.Engine = defaults.ENGINE,
    sparse_attention: options.SparseAttention = False,
    output: Annotated[Path | None, typer.Option("--output", "--csv", "-o", help="Write the frontier as CSV.")] = None,
    blocks: BlocksPath = None,
    calibration: CalibrationPath = None,
    scheduler: options.Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Search layouts, batch sizes and pool splits for the most tokens/s per GPU at each speed per user."""
    given = options.passed_on(locals())
    from ..system_model.search.sweep import sweep

    result = sweep(**given)
    finish(result, as_json, _show_sweep, passed=result.best is not None)


def _deployment(point: "Point") -> str:
    decode = f"{point.workers} x {point.layout} at {point.concurrency:,}"
    return f"{point.prefill_workers} x {point.prefill_layout} feed {decode}" if point.prefill_layout else decode


def _show_sweep(result: "SweepResult") -> None:
    from ..system_model.search.sweep import estimate_options

    if result.best is None or result.best_estimate is None:
        say(f"None of the {result.evaluated:,} deployments meets the latency limits.")
        return
    shown = result.frontier[:: -ceil(len(result.frontier) / _SHOWN_POINTS)][::-1]  # thinned, keeping the best
    rows = [
        (_deployment(p), f"{p.tokens_per_s_per_user:,.1f}", f"{p.tokens_per_s_per_gpu:,.0f}", f"{p.ttft_ms:,.0f}")
        for p in shown
    ]
    title = f"{result.model} {result.dtype} on {result.gpus:,} GPUs of {result.system}"
    print_table(title, ["workers, and the concurrency of each", "tokens/s/user", "tokens/s/GPU", "TTFT ms"], rows)
    say(f"{len(shown)} of the frontier's {len(result.frontier)} points, from {result.evaluated:,} deployments.")
    say(f"Best: {result.best.tokens_per_s_per_gpu:,.0f} tokens/s per GPU from {_deployment(result.best)}.")
    flags = (f"--{name.replace('_', '-')} {count}" for name, count in estimate_options(result.best).items())
    say(f"For where its time goes, run estimate with the same options and {' '.join(flags)}")
    explained = result.best_estimate
    for note in dict.fromkeys([str(explained.accuracy), *result.notes]):
        say(note)
    if result.output:
        say(f"Wrote {result.output}")


@app.command("ablate")
@wraps(rack_commands.estimate, assigned=("__annotations__",))
def ablate(*, as_json: bool, **given: Any) -> None:
    """Put back Blackwell's mechanisms one at a time, and show what each of Rubin's is worth."""
    from ..system_model.search.ablate import ablate

    finish(ablate(**given), as_json, _show_ablation)


def _show_ablation(result: "Ablation") -> None:
    rack_commands.show_comparison([result.baseline])
    rows = [
        (m.name, m.note, f"{m.ttft_ratio:.3f}", f"{m.tpot_ratio:.3f}") for m in (*result.mechanisms, result.together)
    ]
    print_table(
        "Time without each mechanism, over the time with it", ["mechanism", "", "TTFT", "TPOT"], rows, text_columns=2
    )
