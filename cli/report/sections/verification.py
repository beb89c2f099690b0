"""Whether the RTL matched its golden models, from real results only."""

from ....common.blocks_file import shipped_blocks
from ....tb.regression.results import Run
from ..content import Section, Table, Tile, without_folders
from ..study import Study

_FAULT_CHARACTERS = 400


def status_tile(study: Study) -> Tile:
    if study.verification is None:
        return Tile("Not run", "RTL verification", "no result was given")
    runs = study.verification.runs
    if failed := sum(run.fault is not None for run in runs):
        return Tile(f"{failed} FAILED", f"of {len(runs)} RTL runs", "see Verification")
    return Tile(f"{len(runs)} of {len(runs)}", "RTL runs passed", f"{sum(r.compared for r in runs):,} results compared")


def fault_notes(runs: list[Run]) -> list[str]:
    return [
        f"{run.block} on {run.sim}, seed {run.seed}: {without_folders(run.fault)[:_FAULT_CHARACTERS]}"
        for run in runs
        if run.fault
    ]


def _verdict(run: Run) -> str:
    if run.fault:
        return "FAIL"
    return "pass, narrowed" if run.not_tested else "pass"


def build(study: Study) -> Section:
    if study.verification is None:
        advice = "To show it, store the output of bit2rack verify --json and pass that file as --verification."
        return Section("Verification was not run for this report", advice, tone="absent")
    runs = study.verification.runs
    rows = [(f"{r.block} {r.variant}", _verdict(r), r.sim, str(r.seed), str(r.tests), f"{r.compared:,}") for r in runs]
    faults = fault_notes(runs)
    verified = {run.block for run in runs}
    missing = [name for name in shipped_blocks(study.preset).blocks if name not in verified]
    title = f"The RTL matched its golden models in {len(runs)} of {len(runs)} runs"
    narrowed = dict.fromkeys(f"Not tested on {r.block}: {'; '.join(r.not_tested)}." for r in runs if r.not_tested)
    notes = [*faults, *narrowed]
    return Section(
        f"{len(faults)} of {len(runs)} verification runs failed" if faults else title,
        f"From {study.verification.origin}.",
        tables=[Table("Runs", ("block", "result", "simulator", "seed", "tests", "results compared"), rows, (3, 4, 5))],
        notes=[*notes, f"Not run: {', '.join(missing)}."] if missing else notes,
        tone="failed" if faults else "plain",
    )
