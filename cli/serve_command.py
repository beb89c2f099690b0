"""The `serve-trace` command."""

from typing import TYPE_CHECKING, Any

import typer

from ..system_model.commands.options import ServeOptions
from .flags import command
from .output import finish, print_table, progress, say, say_power

if TYPE_CHECKING:
    from ..system_model.commands.serve_trace import Served

app = typer.Typer()


@command(app, ServeOptions)
def serve_trace(arguments: dict[str, Any], as_json: bool) -> None:
    """Serve a trace of requests, and show latency, goodput and power."""
    from ..system_model.commands.serve_trace import serve_trace

    finish(serve_trace(**arguments, progress=progress), as_json, show_served)


def show_served(result: "Served") -> None:
    say(f"{result.workload}: {result.model} {result.dtype} on {result.gpus:,} GPUs of {result.system}")
    say(str(result.trace))
    say(f"{result.completed:,} of {result.requests:,} requests completed in {result.duration_s:,.1f} s.")
    for reason, count in result.rejections.items():
        say(f"Rejected {count:,}: {reason}")
    say()
    columns = ("mean", "p50", "p90", "p99", "max")
    latencies = {"TTFT": result.ttft_ms, "TPOT": result.tpot_ms, "end to end": result.end_to_end_ms}
    rows = [
        (name, *(f"{getattr(each, column):,.1f}" for column in columns))
        for name, each in latencies.items()
        if each.mean is not None
    ]
    print_table("Latency, ms", ("", *columns), rows)
    rows = [
        (
            pool.role,
            f"{pool.gpus:,} {pool.gpu}",
            f"{pool.workers} x {pool.layout}",
            *(f"{share:.0%}" for share in (pool.utilisation, pool.peak_kv_share, pool.mean_clock_share)),
        )
        for pool in result.pools
    ]
    print_table("Pools", ("", "GPUs", "workers", "busy", "peak KV", "clock"), rows, text_columns=3)
    good, ledger, power = result.goodput, result.ledger, result.power
    say(f"Output: {result.tokens_per_s:,.0f} tokens/s, {result.tokens_per_s_per_gpu:,.1f} for each GPU")
    say(
        f"Goodput: {good.tokens_per_s:,.0f} tokens/s, from the {good.share:.1%} of requests within "
        f"TTFT {good.max_ttft_ms:,g} ms and TPOT {good.max_tpot_ms:,g} ms"
    )
    say(
        f"Of {result.input_tokens:,} prompt tokens, reused: {ledger.reused_gpu_tokens:,} on the GPU, "
        f"{ledger.reused_host_tokens:,} from the host, {ledger.reused_storage_tokens:,} from storage"
    )
    link = f"; KV moves between pools over {result.kv_link}" if result.kv_link else ""
    preempted = f"{ledger.swaps:,} swapped out, {ledger.recomputations:,} recomputed"
    say(f"KV in {result.kv_dtype}; preemption: {'none' if result.preemption == 'none' else preempted}{link}")
    say_power(result, power.gpu_power_w)
    say(
        f"In all: {power.mean_kw:,.1f} kW mean, {power.peak_kw:,.1f} peak, {power.smoothed_peak_kw:,.1f} smoothed, "
        f"{power.rated_kw:,.1f} rated"
    )
    say(
        f"{power.budget_kw:,.0f} kW holds {power.gpus_in_budget:,} GPUs at the smoothed peak and "
        f"{power.gpus_in_budget_at_rated:,} at their rating. Coolant: {power.coolant_litres_per_min:,.0f} litres/min"
    )
    for line in (*result.notes, *(f"Wrote {path}" for path in result.files)):
        say(line)
