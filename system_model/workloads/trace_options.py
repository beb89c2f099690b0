"""The options that say how to read a trace, where its content leaves that open."""

from typing import Annotated

from ...common.options import COUNT, Option, OptionGroup

TIME_UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class TraceOptions(OptionGroup):
    time_unit: Annotated[
        str | None, Option("The unit of a trace's times. Default: that of its layout.", choices=TIME_UNITS_S)
    ] = None
    hash_block_tokens: Annotated[
        int | None, Option("The prompt tokens that each of a trace's hash_ids stands for. Default: inferred.", COUNT)
    ] = None


DEFAULT_TRACE_OPTIONS = TraceOptions()
