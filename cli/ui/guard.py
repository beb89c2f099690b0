"""Keeps other sites out: a page elsewhere must not read from the server, or set it to work."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# A site that points its own name at 127.0.0.1 still sends that name. Any port passes, since SSH may forward another.
_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    # Plotly styles its charts inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class OwnPagesOnly:
    """All work is behind POST, for which a browser always says which origin asks."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_with_headers)


def _refusal(headers: Headers) -> str | None:
    host = headers.get("host", "").lower()
    name, _, port = host.partition(":")
    if name not in _HOSTS or (port and not port.isdecimal()):
        return f"Refused: the Host must be {' or '.join(_HOSTS)}."
    if any(origin != f"http://{host}" for origin in headers.getlist("origin")):
        return "Refused: the request comes from another Origin."
    return None
