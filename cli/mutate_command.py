"""The `mutate` command."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.presets import DEFAULT_PRESET
from .options import Blocks, Preset, Resume, Scheduler, Settings
from .output import AsJson, finish, print_table, progress, say, say_left_out, say_narrowed
from .rtl_flags import with_rtl_flags

if TYPE_CHECKING:
    from ..tb.mutation.results import MutateResult

app = typer.Typer()


@app.command()
@with_rtl_flags()
def mutate(
    blocks: Blocks = None,
    count: Annotated[int, typer.Option(help="Mutants of each block.")] = 100,
    seed: Annotated[int, typer.Option(help="The seed of the sample and of the stimulus.")] = 1,
    only: Annotated[int | None, typer.Option(metavar="NUMBER", help="Try just this mutant of the sample.")] = None,
    test: Annotated[str, typer.Option(help="Run only the tests that match these globs, split by commas.")] = "*",
    sim: Annotated[str, typer.Option(help="verilator or icarus.")] = "verilator",
    prove_seconds: Annotated[float, typer.Option(help="CPU time for proving one mutant equivalent.")] = 12.0,
    scheduler: Scheduler = None,
    resume: Resume = False,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Put random faults into blocks' netlists, and fail unless each bench catches 95% of them."""
    from ..tb.mutation.api import mutate

    result = mutate(
        blocks or (), count=count, seed=seed, only=only, test=test, sim=sim, prove_seconds=prove_seconds,
        scheduler=scheduler, resume=resume, preset=preset, overrides=settings or (), progress=progress, **mine,
    )  # fmt: skip
    finish(result, as_json, lambda _: _show(result, every_mutant=only is not None), passed=result.passed)


def _show(result: "MutateResult", every_mutant: bool) -> None:
    rows = []
    for name, block in result.blocks.items():
        rate = "" if block.kill_rate is None else f"{block.kill_rate:.1%}"
        counts = (block.killed, block.killed_by_regression, block.survived, block.equivalent)
        rows.append((name, "pass" if block.passed else "FAIL", *counts, rate))
    header = ["block", "result", "killed", "by the regression", "survived", "equivalent", "kill rate"]
    print_table(f"Mutants, seed {result.seed}", header, rows, text_columns=2)
    for name, block in result.blocks.items():
        others = {"killed": block.kills, "equivalent": block.equivalents} if every_mutant else {}
        for outcome, mutants in ({"survived": block.survivors} | others).items():
            for mutant in mutants:
                say(f"{name} {mutant.number}, in {mutant.module}, {mutant.net}: {mutant.mutation}")
                say(f"  {outcome}: {mutant.evidence}\n  Rerun: {mutant.rerun}")
    say_narrowed(result.not_tested, result.checked_against, result.notes)
    say_left_out(result.left_out)
    say(f"Killed: {result.killed}. Survived: {result.survived}. Proved equivalent: {result.equivalent}.")
