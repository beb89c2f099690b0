"""The `serve-trace` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..system_model import defaults
from . import options
from .output import AsJson, finish, print_table, progress, say

if TYPE_CHECKING:
    from ..system_model.serving.results import Served

app = typer.Typer()

_TRACE_HELP = "A trace file, or a generator: poisson, closed-loop or agentic, as in poisson:rate=20,requests=1000."
Count = int | None
Amount = float | None


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


@app.command("serve-trace")
def serve_trace(
    trace: Annotated[str, typer.Argument(help=_TRACE_HELP)],
    model: options.Model = defaults.MODEL,
    system: options.System = defaults.SYSTEM,
    dtype: options.Dtype = None,
    moe_dtype: options.MoeDtype = None,
    kv_dtype: options.KvDtype = None,
    engine: options.Engine = defaults.ENGINE,
    gpus: Annotated[Count, _option("Of the one pool, or of both together. Default: one rack.")] = None,
    prefill_gpus: Annotated[Count, _option("A pool that only prefills.")] = None,
    decode_gpus: Annotated[Count, _option("A pool that only decodes, laid out by --tp and so on.")] = None,
    prefill_system: Annotated[str | None, _option("Take the prefill pool's GPUs from this system.")] = None,
    tp: options.Tp = None,
    pp: options.Pp = None,
    attn_dp: options.AttnDp = None,
    ep: options.Ep = None,
    prefill_tp: options.PrefillWays = None,
    prefill_pp: options.PrefillWays = None,
    prefill_attn_dp: options.PrefillWays = None,
    prefill_ep: options.PrefillWays = None,
    draft_tokens: options.DraftTokens = 0,
    acceptance: options.Acceptance = defaults.ACCEPTANCE,
    sparse_attention: options.SparseAttention = False,
    max_batch: Annotated[int, _option("The most sequences on one attention-DP rank.")] = defaults.MAX_BATCH,
    max_context: Annotated[Count, _option("Longer requests are rejected. Default: the model's.")] = None,
    router: Annotated[str, _option("prefix, least-loaded, round-robin or random.")] = "prefix",
    prefix_reuse: Annotated[bool, _option("Keep and share the cache of common prefixes.")] = True,
    kv_link: Annotated[str, _option("Between the pools: auto, nvlink, pcie or network.")] = "auto",
    kv_link_gb_per_s: Annotated[Amount, _option("That link's rate for each GPU, in place of the system's.")] = None,
    host_kv_gb: Annotated[Amount, _option("CPU memory for spilled KV, for each GPU. Default: half of Vera's.")] = None,
    storage_kv_gb: Annotated[float, _option("Storage for spilled KV, for each GPU.")] = 0,
    power_cap_w: Annotated[Amount, _option("Each GPU lowers its clock to stay under this.")] = None,
    power_budget_kw: Annotated[Amount, _option("Count the GPUs that fit this. Default: these GPUs' rating.")] = None,
    max_ttft_ms: Annotated[float, _option("For goodput.")] = defaults.MAX_TTFT_MS,
    max_tpot_ms: Annotated[float, _option("For goodput.")] = defaults.MAX_TPOT_MS,
    speedup: Annotated[float, _option("Divides the arrival times.")] = 1,
    limit: Annotated[Count, _option("Take only the first rows of a trace, or sessions of a generator.")] = None,
    seed: Annotated[int, _option("Of the generators and the random router.")] = 0,
    output: Annotated[Path | None, _option("Write a CSV row for each request.", "--output", "--csv", "-o")] = None,
    timeline: Annotated[Path | None, _option("Write a JSON timeline that Perfetto opens.")] = None,
    power_csv: Annotated[Path | None, _option("Write the power trace.")] = None,
    blocks: options.BlocksPath = None,
    calibration: options.CalibrationPath = None,
    as_json: AsJson = False,
) -> None:
    """Serve a trace of requests, and show latency, goodput and power."""
    given = options.passed_on(locals())
    from ..system_model.serving.api import serve_trace

    finish(serve_trace(**given, progress=progress), as_json, show_served)


def show_served(result: "Served") -> None:
    say(f"{result.workload}: {result.model} {result.dtype} on {result.gpus:,} GPUs of {result.system}")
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
    say(f"Preempted: {ledger.swaps:,} swapped out, {ledger.recomputations:,} recomputed{link}")
    energy = f"; {result.joules_per_token:,.3g} J for each output token" if result.joules_per_token else ""
    say(
        f"Power: {power.mean_kw:,.1f} kW mean, {power.peak_kw:,.1f} peak, {power.smoothed_peak_kw:,.1f} smoothed, "
        f"{power.rated_kw:,.1f} rated{energy}"
    )
    say(
        f"{power.budget_kw:,.0f} kW holds {power.gpus_in_budget:,} GPUs at the smoothed peak and "
        f"{power.gpus_in_budget_at_rated:,} at their rating. Coolant: {power.coolant_litres_per_min:,.0f} litres/min"
    )
    for line in (*result.notes, *(f"Wrote {path}" for path in result.files)):
        say(line)
