"""The file that `vllm bench serve --save-result --save-detailed` writes: one run, with an array for each figure."""

import re
from collections.abc import Mapping
from typing import Any

from ...common.errors import InputError
from .trace_layouts import is_header

_ARRAYS = ("start_times", "input_lens", "output_lens")
_MARKS = ("num_prompts", "request_throughput", "input_lens", "generated_texts")

MENTIONS_VLLM_KEY = re.compile(rf'"(?:{"|".join(_MARKS)})"\s*:')
"""Finds such a file by its first characters."""


def is_vllm_result(record: Mapping[str, Any]) -> bool:
    """A request of a plain trace may have one of the same keys."""
    is_summary = any(key in record for key in _MARKS) and not is_header(list(record))
    return is_summary or isinstance(record.get("input_lens"), list)


def vllm_requests(result: Mapping[str, Any], where: str) -> tuple[dict[str, list[Any]], list[str]]:
    """The arrays that make a trace, and notes on them. `start_times` are seconds on the client's own clock."""
    if missing := [key for key in _ARRAYS if not isinstance(result.get(key), list)]:
        advice = "run it again with --save-detailed" if "input_lens" in missing else "only runs that have them replay"
        raise InputError(
            f"{where} is a result of `vllm bench serve` without the arrays {', '.join(missing)}; {advice}. "
            "A generator, such as poisson:rate=10,requests=1000,isl=1024,osl=128, can stand in for it"
        )
    starts, inputs, outputs = (result[key] for key in _ARRAYS)
    errors = result.get("errors")
    errors = errors if isinstance(errors, list) else [""] * len(starts)
    for key, values in (("input_lens", inputs), ("output_lens", outputs), ("errors", errors)):
        if len(values) != len(starts):
            raise InputError(f"{where}: {key} has {len(values):,} entries, and start_times has {len(starts):,}")

    outputs = [0 if error else tokens for tokens, error in zip(outputs, errors, strict=True)]
    # A request that failed before it was sent keeps a start time of 0, which is long before the run.
    unsent = [start == 0 and tokens == 0 for start, tokens in zip(starts, outputs, strict=True)]
    sent = [start for start, is_unsent in zip(starts, unsent, strict=True) if not is_unsent]
    starts = [sent[0] if is_unsent and sent else start for start, is_unsent in zip(starts, unsent, strict=True)]

    notes = ["Of vLLM's result, the start times and the lengths are replayed; its measured latencies are not used."]
    if failed := outputs.count(0):
        notes.append(f"{failed:,} of the run's {len(outputs):,} requests failed in vLLM, and count as rejected here.")
    if users := result.get("max_concurrency"):
        notes.append(
            f"The run kept at most {users} requests in flight, so the measured server's speed set their start times. "
            f"To let this system set them, use closed-loop:users={users}."
        )
    return dict(zip(_ARRAYS, (starts, inputs, outputs), strict=True)), notes
