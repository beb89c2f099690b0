"""The last commit, installed as a user would: a fresh virtual environment, and a space in every path."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bit2rack.tb.sim.cache import cache_folder

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.signoff
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_sets_up_verifies_and_estimates(tmp_path, origin):
    clone, venv, home, temporary = (tmp_path / f"my {name}" for name in ("clone", "venv", "home", "tmp"))
    run("git", "clone", "--quiet", ROOT, clone)
    run(sys.executable, "-m", "venv", venv)
    pip, package = [venv / "bin" / "python", "-m", "pip", "--quiet"], f"git+{clone.as_uri()}"
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "my wheels", clone)
        (package,) = (tmp_path / "my wheels").iterdir()
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    shutil.rmtree(clone)

    dropped = ("PYTHON", "BIT2RACK_CACHE", "XDG_CACHE_HOME", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    environment |= {"HOME": str(home), "TMPDIR": str(temporary)}
    cache = home / ".cache" / "bit2rack"
    if origin == "git":
        environment["BIT2RACK_CACHE"] = str(cache := home / "my cache")
    for folder in (cache, temporary):
        folder.mkdir(parents=True)
    (cache / "downloads").symlink_to(cache_folder("downloads"))  # the tools are installed anew, but fetched once

    def bit2rack(*arguments):
        return json.loads(run(venv / "bin" / "bit2rack", *arguments, "--json", cwd=home, env=environment))

    tools = bit2rack("setup")["tools"]
    try:
        assert set(tools) == {"icarus", "verilator", "yosys"}
        verified = bit2rack("verify", "sparse_compressor", "--test", "directed,reset*")
        assert {run["sim"]: run["passed"] for run in verified["runs"]} == {"icarus": True, "verilator": True}
        assert bit2rack("estimate", "--model", "llama-3.1-8b")["tpot_ms"] > 0
    finally:
        for prefix in {Path(tool["path"]).parents[1] for tool in tools.values()}:
            if prefix.parent == Path(f"/var/tmp/bit2rack-{os.getuid()}"):  # made for this test's cache alone
                shutil.rmtree(prefix)
