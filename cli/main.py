"""The `bit2rack` command. Exit status: 0 for success, 1 for a failed check, 2 for bad input."""

import gc
import io
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Annotated

import typer

from ..common.errors import CheckFailed, InputError
from ..common.files import DISK_FULL
from . import (
    attention_command,
    block_commands,
    calibration_commands,
    coverage_command,
    cycles_command,
    data_command,
    demo,
    exp_command,
    explore_command,
    gemm_command,
    generate_command,
    mutate_command,
    numeric_commands,
    port_map_command,
    rack_commands,
    report_command,
    run_model_command,
    search_commands,
    serve_command,
    setup_command,
    synth_command,
    train_command,
    ui_command,
)

_MODULES = (
    setup_command,
    data_command,
    generate_command,
    port_map_command,
    block_commands,
    coverage_command,
    mutate_command,
    numeric_commands,
    gemm_command,
    exp_command,
    attention_command,
    run_model_command,
    cycles_command,
    rack_commands,
    search_commands,
    explore_command,
    train_command,
    serve_command,
    synth_command,
    calibration_commands,
    report_command,
    ui_command,
    demo,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bit2rack {version('bit2rack')}")
        raise typer.Exit


def _before_any_command(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """typer takes the options that come before a command's name from this signature."""


def _app_of(modules: Iterable[ModuleType]) -> typer.Typer:
    app = typer.Typer(
        help="Rubin's mechanisms, from bit-exact RTL to a rack timing model. Not affiliated with NVIDIA.",
        callback=_before_any_command,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in modules:
        app.add_typer(module.app)
    return app


app = _app_of(_MODULES)


def _app_for(name: str) -> typer.Typer:
    """Working out every command's flags takes longer than an estimate, so only the named one's module is given."""
    for module in _MODULES:
        if any(name == (each.name or each.callback.__name__) for each in module.app.registered_commands):
            return _app_of([module])
    return app


def run(arguments: Sequence[str]) -> int:
    arguments, status = list(arguments) or ["--help"], 2
    try:
        finished = _app_for(arguments[0])(arguments, prog_name="bit2rack", standalone_mode=False) or 0
        print(end="", flush=True)  # a short result meets a full disk only now
        return finished
    except InputError as error:
        message = str(error)
    except CheckFailed as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message = error.format_message()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        return 1
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        # Each command's function reports its own files, so only the printing is left.
        message = f"cannot write {error.filename or 'to standard output'}: {error.strerror}"
    with suppress(OSError):  # standard error may be on the same full disk
        print(f"bit2rack: {message}", file=sys.stderr)
    return status


def main() -> None:
    # Commands build many objects and few cycles. With the default threshold, a quarter of a sweep is spent collecting.
    gc.set_threshold(250_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # any text can then be printed, and a file's name keeps its bytes
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    status = run(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again on its way out, and add a message of its own
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # else Python searches all of them for cycles on its way out
    sys.exit(status)
