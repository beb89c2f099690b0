"""The `bit2rack` command. Exit status: 0 for success, 1 for a failed check, 2 for bad input."""

import gc
import sys
from collections.abc import Sequence

import typer

from ..common.errors import CheckFailed, InputError
from . import (
    attention_command,
    block_commands,
    calibration_commands,
    coverage_command,
    demo,
    exp_command,
    gemm_command,
    mutate_command,
    numeric_commands,
    rack_commands,
    report_command,
    search_commands,
    serve_command,
    synth_command,
    train_command,
)

app = typer.Typer(
    help="Rubin's mechanisms, from bit-exact RTL to a rack timing model. Not affiliated with NVIDIA.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (
    block_commands,
    coverage_command,
    mutate_command,
    numeric_commands,
    gemm_command,
    exp_command,
    attention_command,
    rack_commands,
    search_commands,
    train_command,
    serve_command,
    synth_command,
    calibration_commands,
    report_command,
    demo,
):
    app.add_typer(commands.app)


def run(arguments: Sequence[str]) -> int:
    status = 2
    try:
        return app(list(arguments) or ["--help"], prog_name="bit2rack", standalone_mode=False) or 0
    except InputError as error:
        message = str(error)
    except CheckFailed as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message = error.format_message()
    print(f"bit2rack: {message}", file=sys.stderr)
    return status


def main() -> None:
    gc.set_threshold(50_000)  # commands build many objects and few cycles; the default spends a quarter of a sweep here
    status = run(sys.argv[1:])
    gc.freeze()  # else Python searches all of them for cycles on its way out
    sys.exit(status)
