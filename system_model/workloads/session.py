"""What every workload comes to."""

from collections.abc import Sequence
from typing import NamedTuple

PREFIX_BLOCK_TOKENS = 512


class Request(NamedTuple):
    input_tokens: int
    output_tokens: int
    """0 marks a request that failed when the trace was recorded."""
    prefix_blocks: Sequence[int] = ()
    """A name for each `PREFIX_BLOCK_TOKENS` of the prompt. Equal names have equal text, and equal text before it."""
    tool_s: float = 0.0
    """One CPU core's work between the session's previous request and this one."""


class Session(NamedTuple):
    """Requests that follow each other. Each line of a trace is a session of one."""

    arrival_s: float
    requests: Sequence[Request]
