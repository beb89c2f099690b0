"""The `train` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..system_model import defaults
from . import options
from .options import BlocksPath, CalibrationPath
from .output import AsJson, finish, print_table, say

if TYPE_CHECKING:
    from ..system_model.training.api import TrainingStep

app = typer.Typer()


@app.command()
def train(
    model: options.Model = defaults.MODEL,
    system: options.System = defaults.SYSTEM,
    gpus: Annotated[int | None, typer.Option(help="Default: one rack.")] = None,
    dtype: Annotated[str | None, typer.Option(help="bf16, fp8, fp8_block, mxfp8 or nvfp4. Default: fp8.")] = None,
    global_batch: Annotated[int | None, typer.Option(help="Sequences in a step. Default: 8 for each GPU.")] = None,
    seq: Annotated[int, typer.Option(help="Tokens in a sequence.")] = defaults.TRAINING_SEQ,
    tp: options.Tp = None,
    pp: options.Pp = None,
    cp: Annotated[int | None, typer.Option(help="Context parallelism.")] = None,
    ep: Annotated[int | None, typer.Option(help="Expert parallelism; divides gpus / pp.")] = None,
    vp: Annotated[int | None, typer.Option(help="Chunks of layers that each stage interleaves.")] = None,
    fsdp: Annotated[int | None, typer.Option(help="GPUs that share one copy of the weights; 0 or 1 is off.")] = None,
    micro_batch: Annotated[int | None, typer.Option(help="Sequences in one pass.")] = None,
    recompute: Annotated[
        str | None, typer.Option(help="none, selective or full. Default: the least that fits.")
    ] = None,
    blocks: BlocksPath = None,
    calibration: CalibrationPath = None,
    as_json: AsJson = False,
) -> None:
    """Estimate a pre-training step's time, MFU and memory.

    With no parallelism given, the fastest layout that fits is chosen. Otherwise tp, pp, cp and fsdp default to 1.
    """
    from ..system_model.training import api

    result = api.train(
        model=model, system=system, gpus=gpus, dtype=dtype, global_batch=global_batch, seq=seq,
        tp=tp, pp=pp, cp=cp, ep=ep, vp=vp, fsdp=fsdp, micro_batch=micro_batch, recompute=recompute,
        blocks=blocks, calibration=calibration,
    )  # fmt: skip
    finish(result, as_json, _show)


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
    say()
    for status, names in result.inputs.items():
        say(f"Inputs, {status}: {', '.join(names)}")
    for note in dict.fromkeys((str(result.accuracy), *result.notes)):
        say(note)
