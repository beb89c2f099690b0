"""`report`: what the project knows of one model on one system, as a page."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.errors import InputError
from ...common.files import PathLike, require_writable, write_text
from ...system_model import defaults
from ...system_model.calibration.store import CalibrationFile, load_calibration
from .page import render
from .sections import SECTIONS
from .signoff_files import read_signoff
from .study import Study
from .verification_file import given_verification

if TYPE_CHECKING:
    from ...tb.regression.verify import VerifyResult


@dataclass(frozen=True)
class Report:
    path: Path


def report(
    *,
    model: PathLike = defaults.MODEL,
    system: PathLike = defaults.SYSTEM,
    dtype: str | None = None,
    isl: int = defaults.ISL,
    osl: int = defaults.OSL,
    trace: PathLike | None = None,
    measured: PathLike | None = None,
    models: PathLike | None = None,
    verification: "PathLike | VerifyResult | None" = None,
    signoff: PathLike | None = None,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
    output: PathLike = "report.html",
) -> Report:
    """Write the page to `output`. `blocks` goes to `system` alone, and the systems beside it keep the shipped ones.

    `verification` is a result of `verify`, or a file of its JSON. Without one, the page says that none was run.
    `signoff` is the folder of coverage, mutation, synthesis and soak results that `make signoff` fills.
    """
    for given in (model, system, trace, measured, verification, blocks, calibration):
        if isinstance(given, str | Path) and Path(given).resolve() == Path(output).resolve():
            raise InputError(f"{output} is an input; the report needs a file of its own")
    require_writable(output)
    if models is not None and measured is None:
        raise InputError("models is where the measured tables' models are found, so it needs measured")
    study = Study(
        model=model,
        system=system,
        dtype=dtype,
        isl=isl,
        osl=osl,
        trace=trace,
        measured=None if measured is None else Path(measured),
        models=None if models is None else Path(models),
        verification=given_verification(verification),
        signoff=read_signoff(signoff),
        blocks=given_blocks(blocks),
        calibration=load_calibration(calibration).file,
    )
    return write_report(study, output)


def write_report(study: Study, output: PathLike) -> Report:
    sections = {name: section for name, build in SECTIONS.items() if (section := build(study))}
    write_text(output, render(study, sections))
    return Report(Path(output))
