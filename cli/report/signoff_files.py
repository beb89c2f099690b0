"""What the report needs of the results that `make signoff` leaves in one folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, StrictBool

from ...common.errors import InputError
from ...common.files import PathLike, read_json_object
from ...common.schema import validate
from .verification_file import Verification

_MAX_BYTES = 256 << 20

ResultT = TypeVar("ResultT", bound=BaseModel)


class Figure(BaseModel):
    hit: NonNegativeInt
    total: NonNegativeInt
    excluded: NonNegativeInt


class Test(BaseModel):
    name: str
    status: str


class Feature(BaseModel):
    says: str
    passed: StrictBool
    tests: list[Test]
    bins: dict[str, NonNegativeInt]


class Exclusion(BaseModel):
    kind: str
    points: NonNegativeInt
    reason: str


class BlockCoverage(BaseModel):
    passed: StrictBool
    bins: Figure
    lines: Figure
    toggles: Figure
    features: list[Feature]
    exclusions: list[Exclusion]
    errors: list[str]


class Coverage(BaseModel):
    blocks: Annotated[dict[str, BlockCoverage], Field(min_length=1)]


class Mutant(BaseModel):
    module: str
    net: str
    mutation: str


class BlockMutation(BaseModel):
    passed: StrictBool
    killed: NonNegativeInt
    survived: NonNegativeInt
    equivalent: NonNegativeInt
    survivors: list[Mutant]


class Mutation(BaseModel):
    blocks: Annotated[dict[str, BlockMutation], Field(min_length=1)]


class Placement(BaseModel):
    clock_mhz: float | None


class Build(BaseModel):
    size: str
    luts: NonNegativeInt
    flip_flops: NonNegativeInt
    gates: NonNegativeInt
    logic_depth: NonNegativeInt
    placement: Placement | None


class Synthesis(BaseModel):
    builds: Annotated[dict[str, Build], Field(min_length=1)]
    missed: list[str]


@dataclass(frozen=True)
class Signoff:
    """Each is None if its target has not been run."""

    coverage: Coverage | None = None
    mutation: Mutation | None = None
    synthesis: Synthesis | None = None
    soak: Verification | None = None


def read_signoff(folder: PathLike | None) -> Signoff:
    if folder is None:
        return Signoff()

    def read(name: str, schema: type[ResultT]) -> ResultT | None:
        path = Path(folder, f"{name}.json")
        return validate(schema, read_json_object(path, max_bytes=_MAX_BYTES), path) if path.exists() else None

    found = Signoff(
        read("coverage", Coverage), read("mutate", Mutation), read("synth", Synthesis), read("soak", Verification)
    )
    if found == Signoff():
        raise InputError(f"{folder} holds none of coverage.json, mutate.json, synth.json and soak.json")
    return found
