"""`report`: what the project knows of one model on one system, as a page."""

from dataclasses import dataclass, replace
from pathlib import Path

from ...common.files import require_writable, write_text
from ...common.options import keyword_front
from ...common.result import Result
from ...common.short_form import ShortForm
from .options import ReportOptions
from .page import render_page
from .scenario_text import no_effect_notes, scenario_text
from .sections import OF_THE_SCENARIO, OPTIONS_READ, SECTIONS
from .study import Study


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
    """Write the page to `output`, for the scenario that the options of `sweep` describe.

    `blocks`, `assume` and `without` go to `system` alone, and the systems beside it stay as they are shipped.
    `verification` is a result of `verify`, or a file of its JSON. Without one, the page says that none was run.
    `signoff` is the folder of coverage, mutation, synthesis and soak results that `make signoff` fills.
    """
    return write_report(Study(options))


def write_report(study: Study) -> Report:
    output = study.options.output
    require_writable(output)
    study.check()
    sections = {name: section for name, build in SECTIONS.items() if (section := build(study))}
    for name, section in sections.items():
        if name not in OF_THE_SCENARIO and section.tone != "absent":
            unread = no_effect_notes(study.sweep_options, OPTIONS_READ.get(name, ()))
            sections[name] = replace(section, notes=[*section.notes, *unread])
    lead = scenario_text(study.sweep_options, study.requests)
    write_text(output, render_page(f"{study.model_name} on {study.chosen.name}", lead, sections))
    return Report(Path(output), study.scenario.unused)
