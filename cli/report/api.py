"""`report`: what the project knows of one model on one system, as a page."""

from dataclasses import dataclass
from pathlib import Path

from ...common.blocks_file import given_blocks
from ...common.errors import InputError
from ...common.files import PathLike, require_writable, write_text
from ...common.options import keyword_front
from ...common.result import Result
from ...common.short_form import ShortForm
from ...system_model.calibration.predict import as_paths
from ...system_model.constants.calibration_file import load_calibration
from ...system_model.costs.settings import EngineSettings
from ...system_model.workloads.trace_options import TraceOptions
from .options import ReportOptions
from .page import render_page
from .sections import SECTIONS
from .signoff_files import read_signoff
from .study import Study
from .verification_file import given_verification


@dataclass(frozen=True)
class Report(Result):
    """The page that was written."""

    path: Path
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""

    def _short_form(self) -> ShortForm:
        status = [f"These figures of the blocks file change no answer: {', '.join(self.unused)}."]
        return ShortForm(f"The report is in {self.path}", status=status if self.unused else [])


@keyword_front(ReportOptions)
def report(options: ReportOptions) -> Report:
    """Write the page to `output`. `blocks` goes to `system` alone, and the systems beside it keep the shipped ones.

    `verification` is a result of `verify`, or a file of its JSON. Without one, the page says that none was run.
    `signoff` is the folder of coverage, mutation, synthesis and soak results that `make signoff` fills.
    """
    output, measured, models = options.output, options.measured, options.models
    require_writable(output)
    if models is not None and measured is None:
        raise InputError("models is where the measured tables' models are found, so it needs measured")
    study = Study(
        model=options.model,
        system=options.system,
        dtype=options.dtype,
        isl=options.isl,
        osl=options.osl,
        engine_settings=options.group(EngineSettings),
        trace=options.trace,
        trace_options=options.group(TraceOptions),
        measured=None if measured is None else Path(measured),
        models=None if models is None else as_paths(models),
        verification=given_verification(options.verification),
        signoff=read_signoff(options.signoff),
        blocks=given_blocks(options.blocks),
        calibration=load_calibration(options.calibration).file,
    )
    return write_report(study, output)


def write_report(study: Study, output: PathLike) -> Report:
    sections = {name: section for name, build in SECTIONS.items() if (section := build(study))}
    lead = f"Requests of {study.isl:,} tokens in and {study.osl:,} out. Tokens per second count output tokens."
    write_text(output, render_page(f"{study.model_name} on {study.chosen.name}", lead, sections))
    return Report(Path(output), study.scenario.unused)
