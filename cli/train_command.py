"""The `train` command."""

from typing import TYPE_CHECKING, Any

import typer

from ..system_model.commands.options import TrainOptions
from .flags import command
from .output import finish, print_table, say, say_power

if TYPE_CHECKING:
    from ..system_model.commands.train import TrainingStep

app = typer.Typer()


@command(app, TrainOptions)
def train(arguments: dict[str, Any], as_json: bool) -> None:
    """Estimate a pre-training step's time, MFU and memory.

    With no parallelism given, the fastest layout that fits is chosen. Otherwise tp, pp, cp and fsdp default to 1.
    """
    from ..system_model.commands.train import train

    finish(train(**arguments), as_json, _show)


def _show(result: "TrainingStep") -> None:
    layout, hidden = result.layout, result.overlapped_s
    rows = [
        (
            name,
            result.bounds.get(name, ""),
            f"{s:,.4f}",
            f"{s / result.step_s:.1%}",
            f"{hidden[name]:,.4f}" if name in hidden else "",
        )
        for name, s in result.breakdown.items()
    ]
    print_table("Where the time goes", ("", "bound", "seconds", "share", "overlapped s"), rows, text_columns=2)
    say(f"{result.model} in {result.dtype} on {result.system}, {layout}")
    say(
        f"{result.global_batch:,} sequences of {result.seq:,} tokens; each rank runs {result.micro_batches:,} "
        f"micro-batches of {layout.micro_batch:,}, with recompute {layout.recompute}"
    )
    say(
        f"Step: {result.step_s:,.3f} s, MFU {result.mfu:.1%} "
        f"({result.tflops_per_gpu:,.0f} TFLOPS and {result.tokens_per_s_per_gpu:,.0f} tokens/s per GPU)"
    )
    parts = ", ".join(f"{name} {size:,.1f}" for name, size in result.memory_gb.items())
    say(f"Memory per GPU: {result.memory_gb_per_gpu:,.1f} GB ({parts})")
    say_power(result, result.gpu_power_w, f"; the limit leaves a clock of {result.clock_share:.0%}")
    power = result.power
    say(
        f"The job draws {power.mean_kw:,.1f} kW. It swings from {power.trough_kw:,.1f} to {power.peak_kw:,.1f}, "
        f"and after smoothing from {power.smoothed_trough_kw:,.1f} to {power.smoothed_peak_kw:,.1f}"
    )
    say()
    for status, names in result.inputs.items():
        say(f"Inputs, {status}: {', '.join(names)}")
    for note in dict.fromkeys((str(result.accuracy), *result.notes)):
        say(note)
