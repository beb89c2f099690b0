"""Getting a pinned file from GitHub or a mirror, and a pinned wheel through the user's own pip."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zipfile import ZipFile

import pooch
import requests

from ...common.errors import InputError, ToolError
from .folder import sha256_of
from .sources import Pin, Wheel

_TIMEOUT_S = 30
_CHUNK_BYTES = 1 << 16


class _TooLong(Exception):
    pass


class _BoundedBuffer(io.BytesIO):
    """A server that sends without end must not fill the memory."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._most_bytes = most_bytes

    def write(self, buffer: Any, /) -> int:
        written = super().write(buffer)
        if self.tell() > self._most_bytes:
            raise _TooLong
        return written


def download_file(server: str, pin: Pin) -> bytes:
    """Pooch's own `retrieve` would write over a user's file, and leave its files readable by their owner alone."""
    url, buffer = f"{server.rstrip('/')}/{pin.remote_path}", _BoundedBuffer(pin.size_bytes)
    shown = _without_password(url)
    try:
        pooch.HTTPDownloader(chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_S)(url, buffer, None)
    except _TooLong:
        raise InputError(f"{shown} is longer than its pinned {pin.size_bytes:,} bytes, so it was not kept") from None
    except (requests.RequestException, ValueError) as error:  # urllib3 refuses some host names with a ValueError
        raise InputError(f"cannot fetch {shown}: {_reason(error)}; run this again, or give a --mirror") from error
    return _checked(buffer.getvalue(), pin.sha256, shown)


def _without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _reason(error: BaseException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    # The first cause says "Connection refused", where the last describes a pool of connections.
    while cause := error.__cause__ or error.__context__:
        error = cause
    return " ".join(str(getattr(error, "strerror", None) or error).split())[:200]


def download_wheel(wheel: Wheel) -> ZipFile:
    """Pip knows the user's index, proxy and certificates. Nothing is built or installed, so none of its code runs."""
    requirement = f"{wheel.project}=={wheel.version}"
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as folder:
        command = [sys.executable, "-P", "-m", "pip", "download", requirement, "--dest", folder]
        command += ["--no-deps", "--only-binary", ":all:", "--platform", wheel.platform]
        command += ["--python-version", wheel.python, "--no-input", "--disable-pip-version-check", "--quiet"]
        pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        found = list(Path(folder).glob("*.whl"))
        if pip.returncode or not found:
            last_line = (pip.stderr.strip().splitlines() or ["it saved no wheel"])[-1].removeprefix("ERROR: ")
            raise ToolError(f"pip could not download {requirement}: {last_line:.300}; check its index and the network")
        return ZipFile(io.BytesIO(_checked(found[0].read_bytes(), wheel.sha256, found[0].name)))


def _checked(content: bytes, sha256: str, name: str) -> bytes:
    if (found := sha256_of(content)) != sha256:
        raise InputError(f"{name} has the SHA-256 hash {found}, not the pinned {sha256}, so it was not kept")
    return content
