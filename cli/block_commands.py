"""Commands that build, verify and measure the RTL blocks."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.presets import DEFAULT_PRESET, Setting
from ..tb.sim.heartbeat import TIMEOUT_S
from .options import (
    Blocks,
    FullSize,
    Preset,
    Resume,
    Scheduler,
    Settings,
    Timeout,
)
from .output import AsJson, finish, print_table, progress, say, say_left_out, say_narrowed
from .rtl_flags import with_rtl_flags
from .verify_output import show_verification

if TYPE_CHECKING:
    from ..common.blocks_file import BlocksFile, BlockTiming
    from ..tb.formal.api import ProveResult

app = typer.Typer()

WAVES_FOLDER = Path("build/waves")


@app.command()
@with_rtl_flags()
def verify(
    blocks: Blocks = None,
    sim: Annotated[list[str] | None, typer.Option(help="icarus or verilator; both by default.")] = None,
    seed: Annotated[int, typer.Option(help="The first seed.")] = 1,
    seeds: Annotated[int, typer.Option(help="How many seeds to run.")] = 1,
    test: Annotated[str, typer.Option(help="Run only the tests that match these globs, split by commas.")] = "*",
    tests_per_seed: Annotated[int | None, typer.Option(help="Give each seed only this many tests, in turn.")] = None,
    repeat_every: Annotated[
        int | None, typer.Option(metavar="N", help="Run every Nth seed twice, and fail it if the two differ.")
    ] = None,
    transactions: Annotated[int | None, typer.Option(help="The length of each random test.")] = None,
    variants: Annotated[bool, typer.Option("--variants", help="Run every build of each block.")] = False,
    full_size: FullSize = False,
    waves: Annotated[bool, typer.Option("--waves", help=f"Write VCD files to {WAVES_FOLDER}.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    logs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each run's logs here, not in the cache.")
    ] = None,
    timeout: Timeout = TIMEOUT_S,
    preset: Annotated[list[str] | None, typer.Option(help=f"{DEFAULT_PRESET} by default; may be repeated.")] = None,
    settings: Settings = None,
    scheduler: Scheduler = None,
    resume: Resume = False,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Run the pyuvm tests of blocks against their golden models."""
    from ..tb.regression.verify import verify

    try:
        result = verify(
            blocks or (), sim=sim or (), seed=seed, seeds=seeds, test=test, transactions=transactions,
            variants=variants, full_size=full_size, waves=WAVES_FOLDER if waves else None, junit=junit,
            logs=logs, timeout=timeout, **mine,
            preset=preset or (), overrides=settings or (), progress=progress,
            tests_per_seed=tests_per_seed, repeat_every=repeat_every, scheduler=scheduler, resume=resume,
        )  # fmt: skip
    except KeyboardInterrupt:
        progress("interrupted; the same command with --resume goes on from here")
        raise
    finish(result, as_json, show_verification, passed=not result.failed)


@app.command()
@with_rtl_flags()
def characterize(
    blocks: Blocks = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The blocks.json to write.")] = None,
    sim: Annotated[str, typer.Option(help="icarus or verilator; both count the same cycles.")] = "icarus",
    full_size: Annotated[
        bool,
        typer.Option("--full-size", help="Scale nothing: simulate arrays whole, and take --rtl at its size."),
    ] = False,
    kernels: Annotated[bool, typer.Option(help="Also time whole kernels on the SM, always on Verilator.")] = True,
    timeout: Timeout = TIMEOUT_S,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Measure latency, initiation interval and sustained rates in simulation."""
    from ..tb.regression.characterize import characterize

    result = characterize(
        blocks or (), output=output, sim=sim, full_size=full_size, kernels=kernels, timeout=timeout, **mine,
        preset=preset, overrides=settings or (), progress=progress,
    )  # fmt: skip
    finish(result, as_json, show_timings)
    progress(f"wrote {output}" if output else "to keep these for the rack model, add -o blocks.json")


def show_timings(result: "BlocksFile") -> None:
    rows = []
    for name, timing in result.blocks.items():
        small = ", ".join(f"{key}={value}" for key, value in (timing.scaled_from or {}).items())
        basis = f"scaled from {small}" if small else "measured"
        if mine := timing.user_rtl:
            basis = f"your {mine.top}" + "".join(f", {key}={value}" for key, value in mine.build.items())
        figures = {
            "latency_cycles": timing.latency_cycles,
            "initiation_interval_cycles": timing.initiation_interval_cycles,
        }
        for n, (figure, value) in enumerate((figures | timing.rates).items()):
            labels = (name, basis) if n == 0 else ("", "")
            rows.append((*labels, figure, f"{value:g}"))
    print_table(f"Cycles, {result.preset} preset", ["block", "basis", "figure", "value"], rows, text_columns=3)
    for name, timing in result.blocks.items():
        if note := _sizing_note(name, timing):
            say(note)
        if mine := timing.user_rtl:
            say_narrowed(mine.not_tested, mine.checked_against)
        if timing.kernels_simulator:
            say(f"The kernels of {name} ran on {timing.kernels_simulator}. Their cycles are in the file and in --json.")
    say_left_out(result.left_out)


def _sizing_note(name: str, timing: "BlockTiming") -> str | None:
    def shape(size: Mapping[str, Setting]) -> str:
        return f"{size['rows']} x {size['cols']}"

    mine = timing.user_rtl
    if timing.sizing == "another_size":
        note = f"{name} is an array of another size, {shape(timing.parameters)}, and is not scaled to the preset's."
        return f"{note} The builds that you did not supply have that size too." if mine else note
    if timing.sizing == "scaled_to_preset" and mine:
        own = ", ".join(f"{figure} = {value:g}" for figure, value in (mine.rates or {}).items())
        small, whole = shape(timing.scaled_from or {}), shape(timing.parameters)
        return (
            f"Your {small} {name} is scaled to the preset's {whole} array. "
            f"At its own size it has {own}; if that is the real size, add --full-size."
        )
    if timing.sizing == "one_cell":
        return f"Your {name} stands for each cell of the FP4 array. These are the figures of one cell."
    return None


@app.command()
def prove(blocks: Blocks = None, as_json: AsJson = False) -> None:
    """Prove the protocol blocks and the stream toolkit (`streams`) with SymbiYosys, on small parameters."""
    from ..tb.formal.api import prove

    result = prove(blocks or (), traces=WAVES_FOLDER, progress=progress)
    finish(result, as_json, _show_proofs, passed=not result.failed)


def _show_proofs(result: "ProveResult") -> None:
    rows = []
    for proof in result.proofs:
        holds = f"for {proof.depth} cycles" if proof.depth else "always"
        if not proof.passed:
            holds = "FAILED"
        rows.append((proof.name, proof.method, holds, len(proof.assertions), len(proof.covers), proof.seconds))
    print_table("Proofs", ["proof", "method", "holds", "assertions", "covers", "seconds"], rows, text_columns=3)
    for proof in result.proofs:
        if proof.failure:
            say(f"{proof.name}: {proof.failure}" + (f"; see {proof.trace}" if proof.trace else ""))
