"""The options of `report`."""

from collections.abc import Iterable
from typing import Annotated

from ...common.files import PathLike
from ...common.jobs import Progress, silent
from ...common.options import Option
from ...system_model.commands.options import SweepOptions
from ...system_model.workloads.trace_options import TraceOptions
from ...tb.regression.results import VerifyResult


class ReportOptions(SweepOptions, TraceOptions):
    """Every option of `sweep` is one of the report's, and `output` alone has another meaning."""

    search: Annotated[
        bool, Option("Also search the best deployment again without each mechanism, which takes nine more sweeps.")
    ] = False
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
    cycles_on: Annotated[
        str | None,
        Option("What predicts the cycle tables among them. Default: model.", choices=("model", "verilator")),
    ] = None
    verification: Annotated[
        PathLike | VerifyResult | None, Option("The stored output of `verify --json`.", metavar="FILE")
    ] = None
    signoff: Annotated[PathLike | None, Option("The results of `make signoff`: build/signoff.", metavar="DIR")] = None
    output: Annotated[  # pyright: ignore[reportIncompatibleVariableOverride]
        PathLike, Option("The page to write.", flags=("--output", "-o"), metavar="FILE")
    ] = "report.html"
    progress: Progress = silent
