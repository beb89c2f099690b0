"""The commands that take many estimates: `sweep` and `ablate`."""

import os
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

import typer

from ..system_model.commands.options import AblateOptions, EstimateOptions, SweepOptions
from . import rack_commands
from .command_line import command_line, estimate_arguments
from .flags import command
from .output import finish, or_none, print_table, say, say_power

if TYPE_CHECKING:
    from ..system_model.commands.ablate import Ablation
    from ..system_model.commands.sweep import SweepResult
    from ..system_model.inference.frontier import Point

app = typer.Typer()

_SHOWN_POINTS = 24


@command(app, SweepOptions)
def sweep(arguments: dict[str, Any], as_json: bool) -> None:
    """Search layouts, batch sizes and pool splits for the most tokens/s per GPU at each speed per user."""
    # A sweep multiplies no matrices, and the library's idle threads would take a tenth of its time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ..system_model.commands.sweep import sweep

    result = sweep(**arguments)
    finish(result, as_json, partial(_show_sweep, arguments=arguments), passed=result.best is not None)


def _estimate_command(point: "Point", arguments: dict[str, Any]) -> str:
    return command_line("estimate", EstimateOptions, estimate_arguments(point, arguments), always=["concurrency"])


def _deployment(point: "Point") -> str:
    decode = f"{point.workers} x {point.layout} at {point.concurrency:,}"
    if point.draft_tokens:
        decode += f", drafting {point.draft_tokens}"
    if not point.prefill_layout:
        return decode
    prefill = f"{point.prefill_workers} x {point.prefill_layout}{'' if point.prefill_on == 'main' else ' of CPX'}"
    if point.main_prefill_layout:
        prefill += f" and {point.main_prefill_workers} x {point.main_prefill_layout}"
    return f"{prefill} feed {decode}"


def _rate(point: "Point") -> str:
    """A million-token prompt leaves a GPU only a few output tokens a second."""
    rate = point.tokens_per_s_per_gpu
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.2f}"


def _show_sweep(result: "SweepResult", arguments: dict[str, Any]) -> None:
    if result.best is None or result.best_estimate is None:
        say(f"None of the {result.evaluated:,} deployments meets the latency limits.")
        for note in result.notes:
            say(note)
        return
    # Counting from the end keeps the best point.
    stride = ceil(len(result.frontier) / _SHOWN_POINTS)
    shown = list(reversed(result.frontier[::-stride]))
    rows = [
        (
            _deployment(p),
            or_none(p.tokens_per_s_per_user, ",.1f"),
            _rate(p),
            f"{p.ttft_ms:,.0f}",
            f"{p.tokens_per_joule:.3g}",
        )
        for p in shown
    ]
    title = f"{result.model} {result.dtype} on {result.gpus:,} GPUs of {result.system}"
    header = ["workers, and the concurrency of each", "tokens/s/user", "tokens/s/GPU", "TTFT ms", "tokens/J"]
    print_table(title, header, rows)
    say(f"{len(shown)} of the frontier's {len(result.frontier)} points, from {result.evaluated:,} deployments.")
    say(f"Best: {_rate(result.best)} tokens/s per GPU from {_deployment(result.best)}.")
    say_power(result.best_estimate, result.best.gpu_power_w)
    say(f"For where its time goes, run: {_estimate_command(result.best, arguments)}")
    explained = result.best_estimate
    for note in dict.fromkeys([str(explained.accuracy), *result.notes]):
        say(note)
    if result.output:
        say(f"Wrote {result.output}")


@command(app, AblateOptions)
def ablate(arguments: dict[str, Any], as_json: bool) -> None:
    """Put back Blackwell's mechanisms one at a time, and show what each of Rubin's is worth."""
    from ..system_model.commands.ablate import ablate

    finish(ablate(**arguments), as_json, _show_ablation)


def _show_ablation(result: "Ablation") -> None:
    rack_commands.show_comparison([result.baseline])
    mechanisms = (*result.mechanisms, result.together)
    header = ["mechanism", "", "TTFT", "TPOT", "tokens/s"]
    rows = [
        [m.name, m.note, f"{m.ttft_ratio:.3f}", or_none(m.tpot_ratio, ".3f"), f"{m.throughput_ratio:.3f}"]
        for m in mechanisms
    ]
    if result.best:
        header.append("best")
        for row, mechanism in zip(rows, mechanisms, strict=True):
            row.append(or_none(mechanism.best_throughput_ratio, ".3f"))
    print_table("How many times faster each mechanism makes it", header, rows, text_columns=2)
    if result.best:
        say(
            "`best` compares the tokens/s of the best deployments with and without the mechanism. "
            f"The baseline's gives {result.best.tokens_per_s_per_gpu:,.0f} tokens/s/GPU."
        )
