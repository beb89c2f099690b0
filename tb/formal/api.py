"""`prove`: the formal properties of the blocks that have any, and of the stream toolkit."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...common.errors import InputError, look_up
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ..catalog import BENCHES, PROOFS
from .sby import ProofResult, run_proof


@dataclass(frozen=True)
class ProveResult:
    proved: int
    failed: int
    proofs: list[ProofResult]


def prove(
    blocks: str | Iterable[str] = (), *, traces: PathLike | None = None, progress: Progress = silent
) -> ProveResult:
    """Run the proofs of `blocks`, or all. A counterexample's waves go into the folder `traces`."""
    names = list(dict.fromkeys([blocks] if isinstance(blocks, str) else blocks)) or list(PROOFS)
    for name in names:
        if name in BENCHES and name not in PROOFS:
            raise InputError(f"{name} has no proofs; those with proofs are {', '.join(PROOFS)}")
    results = run_jobs(
        partial(run_proof, traces=None if traces is None else Path(traces)),
        [proof for name in names for proof in look_up("block", name, PROOFS)],
        lambda result: progress(f"{result.name}: {'proved' if result.passed else 'FAILED'}"),
    )
    proved = sum(result.passed for result in results)
    return ProveResult(proved, len(results) - proved, results)
