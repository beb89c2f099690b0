"""Options that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

Preset = Annotated[str, typer.Option(help="rubin, blackwell-ultra, blackwell or hopper.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="BLOCK.KEY=VALUE", help="Override a parameter; may be repeated."),
]
_BLOCK_HELP = "A block's name, or the .py file of a block of your own."
Block = Annotated[str, typer.Argument(metavar="BLOCK", help=_BLOCK_HELP)]
Blocks = Annotated[list[str] | None, typer.Argument(metavar="[BLOCK]...", help=f"{_BLOCK_HELP} Default: all blocks.")]
On = Annotated[str, typer.Option(help="golden, icarus or verilator.")]
FullSize = Annotated[bool, typer.Option("--full-size", help="Simulate arrays at the preset's size; slow to build.")]
RtlFiles = Annotated[list[Path] | None, typer.Option("--rtl", help="A file of your own design; may be repeated.")]
Top = Annotated[str | None, typer.Option(help="The top module of --rtl.")]
PortMap = Annotated[Path | None, typer.Option(metavar="FILE", help="TOML that joins your ports to the block's.")]
Ulps = Annotated[int | None, typer.Option(help="Accept floating-point results of --rtl this close to golden's.")]
MaxLatency = Annotated[
    int | None, typer.Option(metavar="CYCLES", help="Extra cycles that the watchdog allows --rtl. Default: 1000.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers, such as tcp://HOST:8786.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Skip jobs that finished before, with the same code and tools.")]
BlocksPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Measurements from `characterize`, in place of the shipped ones.")
]
CalibrationPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Constants from `calibrate`, in place of the shipped ones.")
]

MODEL_HELP = "A built-in name, a config.json, a folder with one, or a Hugging Face id."
SYSTEM_HELP = "A built-in system, or a TOML file that extends one."
Model = Annotated[str, typer.Option(help=MODEL_HELP)]
System = Annotated[str, typer.Option(help=SYSTEM_HELP)]
Dtype = Annotated[str | None, typer.Option(help="Of the weights, such as nvfp4, fp8 or bf16. Default: the narrowest.")]
MoeDtype = Annotated[str | None, typer.Option(help="Of the routed experts, where it differs.")]
KvDtype = Annotated[str | None, typer.Option(help="bf16 or fp8. Default: fp8, unless the weights multiply in BF16.")]
Engine = Annotated[str, typer.Option(help="trtllm, vllm or sglang.")]
Isl = Annotated[int, typer.Option(help="Input tokens of a request.")]
Osl = Annotated[int, typer.Option(help="Output tokens of a request.")]
Tp = Annotated[int | None, typer.Option(help="Tensor parallelism.")]
Pp = Annotated[int | None, typer.Option(help="Pipeline stages.")]
AttnDp = Annotated[int | None, typer.Option(help="Data-parallel attention ranks.")]
Ep = Annotated[int | None, typer.Option(help="Expert parallelism; divides tp x attn-dp.")]
PrefillWays = Annotated[int | None, typer.Option(help="The same for a worker that only prefills.")]
DraftTokens = Annotated[int, typer.Option(help="Speculative decoding: tokens drafted in each step.")]
Acceptance = Annotated[float, typer.Option(help="The chance that each is accepted.")]
SparseAttention = Annotated[
    bool, typer.Option("--sparse-attention", help="Keep two of every four attention scores. Lossy; Rubin only.")
]


def passed_on(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """From a command's `locals()` on entry, the arguments of the Python function behind it."""
    return {name: value for name, value in arguments.items() if name != "as_json"}
