"""The routes: a page for each view, its results as a stream, uploads, and the scripts and styles."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from plotly.offline import get_plotlyjs
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from ...common.errors import InputError
from ...system_model.commands.estimate import estimate
from .calls import Runner
from .controls import BadChoice, mentioned, read_choices
from .guard import OwnPagesOnly
from .markup import asset, panel_html, view_html
from .scenario import scales
from .screen import Panel, Screen, View
from .uploads import MAX_UPLOAD_BYTES, Uploads
from .views import VIEWS

Event = dict[str, Any]


def make_app(upload_folder: Path) -> Starlette:
    """Every endpoint is a coroutine, so that the server has no threads when it forks."""
    uploads, runner = Uploads(upload_folder), Runner()
    estimate()  # each call's process then starts with the calibration and the shipped blocks loaded

    async def home(_request: Request) -> Response:
        return RedirectResponse(f"/{next(iter(VIEWS))}")

    async def upload(request: Request) -> Response:
        content = bytearray()
        async for chunk in request.stream():
            content += chunk
            if len(content) > MAX_UPLOAD_BYTES:
                return JSONResponse({"error": f"the page takes files of up to {MAX_UPLOAD_BYTES >> 20} MiB"}, 413)
        try:
            kept = uploads.add(request.query_params.get("name", ""), bytes(content))
        except InputError as error:
            return JSONResponse({"error": str(error)}, 507)
        return JSONResponse({"key": kept.key, "name": kept.name})

    def view_route(path: str, view: View) -> Route:
        async def endpoint(request: Request) -> Response:
            if request.method != "POST":
                return HTMLResponse(view_html(path))
            events = _events(view, request.query_params.multi_items(), uploads, runner)
            return StreamingResponse(events, media_type="application/x-ndjson")

        return Route(f"/{path}", endpoint, methods=["GET", "POST"])

    routes = [
        Route("/", home),
        Route("/uploads", upload, methods=["POST"]),
        *(view_route(path, view) for path, view in VIEWS.items()),
        _fixed("plotly.js", get_plotlyjs(), "text/javascript"),
        *(_fixed(name, asset(name), "text/javascript") for name in ("charts.js", "controls.js", "ui.js")),
        *(_fixed(name, asset(name), "text/css") for name in ("style.css", "ui.css")),
    ]
    return Starlette(routes=routes, middleware=[Middleware(OwnPagesOnly)])


def _fixed(name: str, text: str, media_type: str) -> Route:
    content = text.encode()

    async def endpoint(_request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(f"/{name}", endpoint)


async def _events(view: View, query: list[tuple[str, str]], uploads: Uploads, runner: Runner) -> AsyncIterator[str]:
    """One JSON object a line. When a newer request makes the browser drop this one, its work is cancelled."""
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    task = asyncio.create_task(_fill(view, query, uploads, runner, queue.put_nowait))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield json.dumps(event) + "\n"
        await task
    finally:
        task.cancel()


async def _fill(
    view: View, query: list[tuple[str, str]], uploads: Uploads, runner: Runner, send: Callable[[Event], None]
) -> None:
    def show(panels: Sequence[Panel]) -> None:
        send({"panels": [{"name": panel.name, "html": panel_html(panel, uploads)} for panel in panels]})

    def rest(name: str, value: float) -> None:
        send({"resting": {name: value}})

    files = {name: upload for name, key in query if (upload := uploads.get(key))}
    send({"files": {name: upload.name for name, upload in files.items()}})
    try:
        chosen = read_choices(view.controls, query, uploads)
        send({"scales": scales(chosen)})
        await view.fill(chosen, Screen(runner, lambda text: send({"progress": text}), show, rest))
        send({"done": True})
    except InputError as error:
        message = str(error)
        owners = [name for name, upload in files.items() if str(upload.path) in message.partition(". Note: ")[0]]
        control = error.control if isinstance(error, BadChoice) else next(iter(owners), None)
        send({"error": uploads.with_own_names(message), "control": control, "named": mentioned(view.controls, message)})
