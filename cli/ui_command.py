"""The `ui` command."""

import json
import signal
import sys
from typing import Any

import typer

from .flags import command
from .ui.options import UiOptions

app = typer.Typer()


@command(app, UiOptions)
def ui(arguments: dict[str, Any], as_json: bool) -> None:
    """Explore a rack in the browser: its frontier, its pools and its blocks."""
    from .ui.api import ui

    def announce(address: str) -> None:
        print(json.dumps({"url": address}) if as_json else f"Serving {address} (Ctrl-C stops it)", flush=True)

    # The default action would leave the uploads behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    ui(**arguments, on_ready=announce)
