import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    folder: Path
    """Its working folder, which is also its folder for temporary files."""


@contextmanager
def _serving(folder):
    command = [Path(sys.executable).with_name("bit2rack"), "ui", "--port", "0", "--no-browser", "--json"]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(json.loads(process.stdout.readline())["url"], process, folder)
        finally:
            process.terminate()


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with _serving(tmp_path_factory.mktemp("ui")) as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    with _serving(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("BIT2RACK_BROWSER") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        if os.environ.get("BIT2RACK_REQUIRE_BROWSER"):
            pytest.fail("BIT2RACK_REQUIRE_BROWSER is set, but there is no Chromium")
        pytest.skip("needs Chromium on PATH, or its path in BIT2RACK_BROWSER")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(browser, server):
    """The test fails if the page logs an error, opens a dialog, or asks any other server for anything."""
    faults = []
    page = browser.new_page(base_url=server.url, viewport={"width": 1280, "height": 900})
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    yield page
    page.close()
    assert faults == []
