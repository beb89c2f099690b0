"""`prove`: the formal properties of the blocks that have any, and of the stream toolkit."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...common.arguments import public_command
from ...common.errors import InputError
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..catalog import PROOFS, STREAM_TOOLKIT, BlockArguments, listed, selected
from .sby import ProofResult, run_proof


@dataclass(frozen=True)
class ProveResult(Result):
    """The outcome of the formal proofs."""

    proved: int
    failed: int
    proofs: list[ProofResult]

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `proofs`."""
        return [row_of(proof) for proof in self.proofs]

    def _short_form(self) -> ShortForm:
        failed_first = sorted(self.to_rows(), key=lambda row: bool(row["passed"]))
        columns = ("name", "method", "depth", "passed", "failure")
        return ShortForm("Formal proofs", self._figures("proved", "failed"), failed_first, columns)


@public_command
def prove(blocks: BlockArguments = (), *, traces: PathLike | None = None, progress: Progress = silent) -> ProveResult:
    """Run the proofs of `blocks`, or all. A counterexample's waves go into the folder `traces`."""
    arguments = listed(blocks)
    with selected(arguments, also=[STREAM_TOOLKIT]) as selection:
        groups = {STREAM_TOOLKIT: PROOFS[STREAM_TOOLKIT]}
        groups |= {selection.argument(name): bench.proofs for name, bench in selection.benches.items()}
        for argument in arguments:
            if argument in groups and not groups[argument]:
                raise InputError(f"{argument} has no proofs; those with proofs are {', '.join(PROOFS)}")
        proofs = [proof for argument in arguments or groups for proof in groups.get(argument, ())]
        results = run_jobs(
            partial(run_proof, traces=None if traces is None else Path(traces)),
            proofs,
            lambda result: progress(f"{result.name}: {'proved' if result.passed else 'FAILED'}"),
        )
    proved = sum(result.passed for result in results)
    return ProveResult(proved, len(results) - proved, results)
