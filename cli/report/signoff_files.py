"""The results that `make signoff` leaves in one folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import RootModel

from ...common.errors import InputError
from ...common.files import PathLike, read_json_object
from ...common.schema import validate
from ...tb.coverage.results import CoverageResult
from ...tb.mutation.results import MutateResult
from ...tb.regression.results import VerifyResult
from ...tb.synth.results import SynthesisSignoff

_MAX_BYTES = 256 << 20

ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Signoff:
    """Each is None if its target has not been run."""

    coverage: CoverageResult | None = None
    mutation: MutateResult | None = None
    synthesis: SynthesisSignoff | None = None
    soak: VerifyResult | None = None


def read_signoff(folder: PathLike | None) -> Signoff:
    if folder is None:
        return Signoff()
    found = Signoff(
        coverage=_read(Path(folder, "coverage.json"), CoverageResult, evidence="blocks"),
        mutation=_read(Path(folder, "mutate.json"), MutateResult, evidence="blocks"),
        synthesis=_read(Path(folder, "synth.json"), SynthesisSignoff, evidence="builds"),
        soak=_read(Path(folder, "soak.json"), VerifyResult, evidence="runs"),
    )
    if found == Signoff():
        raise InputError(f"{folder} holds none of coverage.json, mutate.json, synth.json and soak.json")
    return found


def _read(path: Path, kind: type[ResultT], *, evidence: str) -> ResultT | None:
    """A result whose field `evidence` is empty is refused, since it would read as a pass."""
    if not path.exists():
        return None
    result = validate(RootModel[kind], read_json_object(path, max_bytes=_MAX_BYTES), path).root
    if not getattr(result, evidence):
        raise InputError(f"{path} has no {evidence}")
    return result
