"""A result of `verify` for the report, whether in memory or stored by `--json`."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import RootModel

from ...common.errors import InputError
from ...common.files import PathLike, read_json_object
from ...common.schema import validate
from ...tb.regression.results import Run, VerifyResult


@dataclass(frozen=True)
class Verification:
    runs: list[Run]
    origin: str


def given_verification(source: PathLike | VerifyResult | None, origin: str | None = None) -> Verification | None:
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        name, document = source, read_json_object(source)
        origin = f"the stored result {Path(source).name}, which may be older than today's RTL"
    else:
        name, document = "verification", source
    runs = validate(RootModel[VerifyResult], document, name).root.runs
    if not runs:
        raise InputError(f"{name} has no runs")
    return Verification(runs, origin or "the result given to this report")
