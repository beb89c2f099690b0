"""What the report needs of a `verify` result, whether in memory or stored by `--json`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, StrictBool

from ...common.files import PathLike, read_json_object
from ...common.schema import validate

if TYPE_CHECKING:
    from ...tb.regression.verify import VerifyResult


class Run(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    block: str
    variant: str = ""
    sim: str
    seed: int
    passed: StrictBool
    tests: NonNegativeInt
    compared: NonNegativeInt
    failure: str | None = None

    @property
    def fault(self) -> str | None:
        """None only for a pass that has evidence."""
        if self.failure or not self.passed:
            return self.failure or "no reason was recorded"
        return None if self.tests and self.compared else "nothing was compared"


class Verification(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    runs: Annotated[list[Run], Field(min_length=1)]
    origin: str = "the result given to this report"


def given_verification(source: "PathLike | VerifyResult | None", origin: str | None = None) -> Verification | None:
    if source is None:
        return None
    if isinstance(source, str | os.PathLike):
        read = validate(Verification, read_json_object(source), source)
        origin = f"the stored result {Path(source).name}, which may be older than today's RTL"
    else:
        read = validate(Verification, source, "verification")
    return read.model_copy(update={"origin": origin}) if origin else read
