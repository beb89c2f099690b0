"""The `gemm` command."""

from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.presets import DEFAULT_PRESET
from .options import FullSize, On, Preset, Settings
from .output import AsJson, finish, print_table, progress, say
from .rtl_flags import with_rtl_flags

if TYPE_CHECKING:
    from ..tb.numerics.gemm import GemmResult

app = typer.Typer()

_FORMATS = (
    "nvfp4, mxfp4, mxfp6, mxfp8, fp6, fp8, fp8-channel, fp8-block, bf16, fp16 or tf32; "
    "Rubin's nvfp4-ue5m3, nvfp4-x32, nvfp4-ue5m3x32 or lut3; an element type such as e5m2 or mxe3m2; "
    "A's and B's, such as e4m3,e5m2; or auto."
)
_RECIPES = (
    "How block scales are chosen: modelopt (NVFP4's default), transformer-engine, torchao, or ocp (MX's default)."
)
_TRAINING = "A pass of Transformer Engine's NVFP4 training recipe: fprop, dgrad or wgrad."


@app.command()
@with_rtl_flags()
def gemm(
    a: Annotated[str, typer.Argument(metavar="A", help="[..., K] in .npy, .npz or .safetensors: FILE or FILE:NAME.")],
    b: Annotated[
        str, typer.Argument(metavar="B", help="[N, K], likewise; FILE may be a checkpoint's folder or index.")
    ],
    format: Annotated[str, typer.Option(help=_FORMATS)] = "nvfp4",
    on: On = "golden",
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Write D here, as a float32 .npy.")] = None,
    max_error: Annotated[float | None, typer.Option(help="The relative error allowed; 0.05 is 5%.")] = None,
    recipe: Annotated[str | None, typer.Option(help=_RECIPES)] = None,
    training: Annotated[str | None, typer.Option(help=_TRAINING)] = None,
    seed: Annotated[
        int | None, typer.Option(help="For the stochastic rounding of dgrad and wgrad. Default: 0.")
    ] = None,
    promote: Annotated[bool, typer.Option("--promote", help="Add up partial sums in FP32 every 128 of K.")] = False,
    result: Annotated[str, typer.Option(help="The accumulator's format: fp32 or fp16.")] = "fp32",
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    full_size: FullSize = False,
    block: Annotated[str, typer.Option(help="tensor_core, sm for a kernel, or your nvfp4_mac.")] = "tensor_core",
    tile: Annotated[
        str | None, typer.Option(metavar="MxNxK", help="The kernel's tile. Default: a large one that fits.")
    ] = None,
    stages: Annotated[
        int | None, typer.Option(help="The K tiles in flight. Default: up to 8, by the room left.")
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write what the SM's engines did, as JSON that Perfetto opens.")
    ] = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Quantise A and B, compute A x B transposed as the tensor core does, and report the error."""
    from ..tb.numerics.gemm import gemm

    done = gemm(
        a, b, format=format, on=on, output=output, max_error=max_error, recipe=recipe, training=training, seed=seed,
        promote=promote, result=result, preset=preset, overrides=settings or (), full_size=full_size, block=block,
        tile=tile, stages=stages, timeline=timeline, progress=progress, **mine,
    )  # fmt: skip
    finish(done, as_json, show_gemm, passed=done.passed)


def _percent(error: float | None) -> str:
    if error is None:
        return ""
    return f"{100 * error:.4g}%" if isfinite(error) else str(error)


def show_gemm(result: "GemmResult") -> None:
    if result.tried:
        attempts = [(t.format, t.note or "", _percent(t.relative_error)) for t in result.tried]
        print_table("Formats tried", ["format", "skipped because", "relative error"], attempts, text_columns=2)
    rows: list[tuple[str, object]] = [
        ("M x N x K", f"{result.m} x {result.n} x {result.k}"),
        ("format", result.format + (f" ({result.recipe})" if result.recipe else "")),
        ("instruction", result.mode),
        ("bits a weight", f"{result.bits_per_weight:.4g}"),
        ("relative error", _percent(result.relative_error)),
    ]
    if result.training:
        rows.append(("training pass", result.training + ("" if result.seed is None else f", seed {result.seed}")))
    if result.promotion_k:
        rows.append(("promoted to FP32", f"every {result.promotion_k} of K"))
    if result.non_finite:
        rows.append(("NaN or infinite outputs", f"{result.non_finite:,}"))
    if sm := result.sm:
        rows += [("tile", " x ".join(map(str, sm.tile))), ("stages", sm.stages), ("SMs", sm.sms)]
        rows.append(("shared memory", f"{sm.smem_bytes / 1024:.4g} KiB"))
        if sm.arrays:
            rows += [("build", "exact" if sm.exact else "timing"), ("arrays", sm.arrays)]
    if result.cells:
        rows.append(("cells", " x ".join(map(str, result.cells))))
        rows += [("cycles", f"{result.cycles:,}"), ("utilisation", _percent(result.utilisation))]
    print_table(f"GEMM on {result.on}", ["quantity", "value"], rows)
    if sm and sm.matrix_cycles:
        _show_matrix_engine(sm.matrix_cycles, sm.barrier_cycles or {})
    for note in result.notes:
        say(note)
    for path in filter(None, (result.output, result.timeline)):
        say(f"Wrote {path}")
    if not result.passed:
        say(f"{'No format is' if result.tried else 'The error is not'} within {_percent(result.max_error)}.")


def _show_matrix_engine(by_state: dict[str, int], by_barrier: dict[str, int]) -> None:
    parts = {state: cycles for state, cycles in by_state.items() if cycles and state != "barrier"}
    parts |= {f"barrier {name}": cycles for name, cycles in by_barrier.items()}
    total = sum(by_state.values())
    rows = [(name, f"{n:,}", f"{n / total:.1%}") for name, n in sorted(parts.items(), key=lambda part: -part[1])]
    print_table("What the matrix engine did or waited for", ["state", "cycles", "share"], rows)
