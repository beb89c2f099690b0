"""The options of `report`."""

from collections.abc import Iterable
from typing import Annotated

from ...common.files import PathLike
from ...common.options import Option
from ...system_model.commands.options import Lengths, ScenarioOptions
from ...system_model.costs.settings import EngineSettings
from ...system_model.workloads.trace_options import TraceOptions
from ...tb.regression.results import VerifyResult


class ReportOptions(ScenarioOptions, Lengths, EngineSettings, TraceOptions):
    trace: Annotated[
        PathLike | None, Option("A trace file or a generator to serve. Default: Poisson, at 60% of the peak.")
    ] = None
    measured: Annotated[
        PathLike | None, Option("Plot predicted against measured for the tables in it.", metavar="DIR")
    ] = None
    models: Annotated[
        PathLike | Iterable[PathLike] | None,
        Option("Those tables' models; may be repeated. Default: `models` beside --measured.", metavar="DIR"),
    ] = None
    verification: Annotated[
        PathLike | VerifyResult | None, Option("The stored output of `verify --json`.", metavar="FILE")
    ] = None
    signoff: Annotated[PathLike | None, Option("The results of `make signoff`: build/signoff.", metavar="DIR")] = None
    output: Annotated[PathLike, Option("The page to write.", flags=("--output", "-o"), metavar="FILE")] = "report.html"
