"""The commands of the rack model: `system`, `model` and `estimate`."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

import typer

from ..system_model.commands.options import EstimateOptions, ModelOptions, SweepOptions, SystemOptions
from .command_line import command_line, sweep_arguments
from .flags import command
from .output import finish, or_none, print_table, say, say_power

if TYPE_CHECKING:
    from ..system_model.commands.estimate import Estimate
    from ..system_model.commands.model import ModelSummary
    from ..system_model.commands.system import SystemSummary

app = typer.Typer()


@command(app, SystemOptions)
def system(arguments: dict[str, Any], as_json: bool) -> None:
    """Show a system's figures, and its derived totals beside the published ones."""
    from ..system_model.commands.system import system

    finish(system(**arguments), as_json, _show_system)


@command(app, ModelOptions)
def model(arguments: dict[str, Any], as_json: bool) -> None:
    """Count a model's parameters and its KV cache."""
    from ..system_model.commands.model import model

    finish(model(**arguments), as_json, _show_model)


@command(app, EstimateOptions)
def estimate(arguments: dict[str, Any], as_json: bool) -> None:
    """Estimate TTFT, TPOT, tokens/s and memory.

    The worker has tp x cp x attn-dp x pp GPUs. With no tp, attn-dp or pp, the fewest GPUs that fit are chosen.
    """
    from ..system_model.commands.estimate import estimate

    finish(estimate(**arguments), as_json, partial(_show_estimate, arguments=arguments))


def show_comparison(estimates: Sequence["Estimate"]) -> None:
    """Several estimates side by side, a row each."""
    loads = [
        f"{each.isl:,} tokens in, {each.osl:,} out{' on average' if each.lengths else ''}, "
        f"concurrency {each.concurrency:,}"
        for each in estimates
    ]
    # One table for each load, which keeps the rows within 80 columns.
    for load in dict.fromkeys(loads):
        rows = [
            (
                f"{each.model} {each.dtype}",
                f"{each.system}, {f'{each.gpus} GPUs in two pools' if each.pools else each.layout}",
                f"{each.ttft_ms:,.1f}",
                or_none(each.tpot_ms, ",.2f"),
                f"{each.tokens_per_s_per_gpu:,.0f}",
            )
            for each, its_load in zip(estimates, loads, strict=True)
            if its_load == load
        ]
        print_table(load, ("model", "system", "TTFT ms", "TPOT ms", "tokens/s/GPU"), rows, text_columns=2)
    _show_notes(note for each in estimates for note in (str(each.accuracy), *each.notes))


def _show_estimate(result: "Estimate", arguments: dict[str, Any]) -> None:
    rows, latencies = [], {"prefill": "TTFT ms"} | ({} if result.tpot_ms is None else {"decode": "TPOT ms"})
    for name in dict.fromkeys(key.partition(".")[2] for key in result.breakdown):
        row = [name]
        for key in (f"{phase}.{name}" for phase in latencies):
            row += [f"{result.breakdown.get(key, 0):,.4f}", result.bounds.get(key, "")]
        rows.append(row)
    print_table("Where the time goes", ("", *(name for each in latencies.values() for name in (each, "bound"))), rows)
    if result.time_from:
        shares = ", ".join(f"{source} {share:.0%}" for source, share in result.time_from.items())
        say(f"A user gets {result.tokens_per_s_per_user:,.1f} tokens/s. The TPOT comes from: {shares}")
    say(f"Launch: {result.launch}")
    parts = ", ".join(f"{name} {size:,.1f}" for name, size in result.memory_gb.items())
    say(f"Memory per GPU: {result.memory_gb_per_gpu:,.1f} GB ({parts})")
    say(
        f"{result.engine} can use {result.usable_memory_gb_per_gpu:,.1f} GB, which gives each rank room for "
        f"{result.kv_cache_tokens:,} tokens of KV in {result.kv_dtype}"
    )
    clocks = " and ".join(f"{share:.0%} in {phase}" for phase, share in result.clock_shares.items())
    say_power(result, result.gpu_power_w, f"; the limit leaves a clock of {clocks}")
    if pools := result.pools:
        say(f"Decode pool: {pools.decode_workers} x {result.layout}")
        balanced = pools.balanced_prefill_workers
        say(
            f"Prefill pool: {pools.prefill_workers} x {pools.prefill_layout} of {pools.prefill_gpu}, "
            f"{pools.prefill_load:.0%} busy"
            + (f"; {balanced:,.1f} would keep the decode pool full" if balanced else "")
        )
        if pools.main_prefill_layout:
            say(
                f"Second prefill pool: {pools.main_prefill_workers} x {pools.main_prefill_layout} of the main GPUs, "
                f"with {pools.main_prefill_share:.0%} of the prompts"
            )
    for status, names in result.inputs.items():
        say(f"Inputs {status}: {', '.join(names)}")
    say()
    show_comparison([result])
    _show_search(result, arguments)


def _show_search(result: "Estimate", arguments: dict[str, Any]) -> None:
    from ..system_model.commands.estimate import SMALLEST_LAYOUT

    if SMALLEST_LAYOUT in result.notes:
        limit = {} if result.tpot_ms is None else {"max_tpot_ms": ceil(100 * result.tpot_ms) / 100}
        say(f"This searches one rack or server for the most tokens{' at this TPOT' if limit else ''}:")
        say(f"  {command_line('sweep', SweepOptions, sweep_arguments(arguments) | limit)}")


def _show_model(result: "ModelSummary") -> None:
    rows = [
        ("total parameters", result.total_params),
        ("active parameters", result.active_params),
        ("  without the input embedding", result.active_params_without_embedding),
        ("multi-token prediction parameters", result.draft_params),
        (f"KV bytes for {result.context:,} tokens in {result.kv_dtype}", result.kv_bytes_per_sequence),
        ("hidden size", result.hidden_size),
        ("layers", result.layers),
        *((f"  with {kind}", count) for kind, count in result.sublayers.items()),
    ]
    print_table(result.name, ("", "count"), ((name, f"{count:,}") for name, count in rows))
    if result.checkpoint_dtype:
        say(f"The checkpoint is quantised to {result.checkpoint_dtype}.")
    _show_notes(result.notes)


def _show_system(result: "SystemSummary") -> None:
    inputs = [
        (key, figure.status, figure.source, figure.date or "", f"{figure.value:,}")
        for key, figure in result.figures.items()
        if not key.startswith("published.")
    ]
    header = ("figure", "status", "source", "date", "value")
    print_table(f"{result.name}: {result.description}", header, inputs, text_columns=4)

    derived: dict[str, float | None] = {}
    for role, pool in result.pools.items():
        say(f"{role}: {pool.gpus} x {pool.name}, with the blocks of the {pool.preset} preset")
        derived |= {f"{role}_{key}": pflops for key, pflops in pool.peaks().items()}
    say()
    rows = []
    for key, value in (derived | result.totals).items():
        row = [key, "none" if value is None else f"{round(value, 3):,g}", "", ""]
        if check := result.checks.get(key):
            row[2:] = f"{check.published:,g}", "" if check.residual is None else f"{check.residual:+z.1%}"
        rows.append(row)
    print_table("Peaks of one GPU, then totals", ("", "derived", "published", "residual"), rows)
    transfers = [
        (name, each.small_by, each.large_by, f"{each.small_us:,.1f}", f"{each.large_gb_per_s:,.0f}")
        for name, each in result.transfers.items()
    ]
    print_table(
        "Predicted transfers", ("", "16 KiB by", "1 GiB by", "16 KiB us", "1 GiB GB/s"), transfers, text_columns=3
    )
    _show_notes(result.notes)


def _show_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        say(note)
