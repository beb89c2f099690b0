"""`ui`: serve the page until the user interrupts."""

import asyncio
import os
import socket
import webbrowser
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from ...common.errors import InputError, ToolError
from ...common.options import keyword_front
from .options import UiOptions

_LOOPBACK = "127.0.0.1"
_SHUTDOWN_S = 1


@keyword_front(UiOptions)
def ui(options: UiOptions) -> None:
    """Serve the interactive page on this machine alone. It returns when it is interrupted, as by Ctrl-C."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise ToolError("ui needs Starlette and Uvicorn: pip install 'bit2rack[ui]'")
    with suppress(RuntimeError):  # which says that no loop is running
        asyncio.get_running_loop()
        raise InputError("ui runs an event loop of its own, so start `bit2rack ui` in a terminal, not in a notebook")
    import uvicorn

    from .app import make_app

    with _listen(options.port) as listener, TemporaryDirectory(prefix="bit2rack-ui-") as uploads:
        config = uvicorn.Config(
            make_app(Path(uploads)), log_level="warning", ws="none", timeout_graceful_shutdown=_SHUTDOWN_S
        )
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
        with suppress(KeyboardInterrupt):
            options.on_ready(address)
            if not options.no_browser:  # a browser in the terminal would block until it is closed
                Thread(target=webbrowser.open, args=[address], daemon=True).start()
            uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot listen on port {port}: {cause}; --port 0 takes a free one") from None
