"""A real Dask scheduler and real workers, all on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from bit2rack import InputError, sweep, verify
from bit2rack.common import cluster
from bit2rack.common.jobs import run_jobs
from bit2rack.tb.sim.tools import find_tool

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask(folder, *arguments):
    """With a build cache, a working folder and a temporary folder of its own, and the tools on its PATH."""
    folder.mkdir()
    tools = [str(find_tool(name).path.parent) for name in ("icarus", "verilator", "yosys")]
    own = {"BIT2RACK_CACHE": str(folder), "TMPDIR": str(folder), "PATH": os.pathsep.join([*tools, os.environ["PATH"]])}
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, env=os.environ | own, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def simulators_of(worker):
    with suppress(psutil.NoSuchProcess):
        return [child for child in worker.children() if child.name() == "vvp"]


@pytest.mark.signoff
def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path, monkeypatch, cli):
    options = {"sim": "icarus", "seeds": 5, "test": "r*", "tests_per_seed": 1, "transactions": 4}
    options["overrides"] = ["sparse_compressor.lanes=4"]  # each worker builds it in a cache of its own
    local = verify("sparse_compressor", **options, waves=tmp_path / "local")
    with ExitStack() as running:
        contact = tmp_path / "scheduler.json"
        scheduler = running.enter_context(
            dask(tmp_path / "scheduler", "scheduler", "--port", "0", "--scheduler-file", contact)
        )
        address = json.loads(wait_until(lambda: contact.exists() and contact.read_text()))["address"]
        with monkeypatch.context() as patch:
            patch.setenv("BIT2RACK_CLUSTER_WAIT_S", "3")
            cli("verify", "tma", "--scheduler", address).assert_refused("no workers for 3 s")

        folders = [tmp_path / "one", tmp_path / "two"]
        workers = [running.enter_context(dask(f, "worker", address, "--no-nanny", "--nthreads", "1")) for f in folders]
        wait_until(lambda: all("Registered to" in (folder / "log").read_text() for folder in folders))
        lines, killed = [], []

        def kill_a_busy_worker(line):
            lines.append(line)
            if not killed:
                killed.append(wait_until(lambda: next(filter(simulators_of, workers), None)))
                killed[0].kill()

        remote = verify(
            "sparse_compressor", **options, waves=tmp_path / "remote", scheduler=address, progress=kill_a_busy_worker
        )
        assert killed[0].wait() == -9
        assert remote.passed == 5
        assert sorted(line.split()[4] for line in lines) == [f"{seed}:" for seed in range(1, 6)]
        for here, there in zip(local.runs, remote.runs, strict=True):
            assert replace(there, seconds=here.seconds, waves=here.waves) == here
            assert there.waves.parent == tmp_path / "remote"
            assert there.waves.read_text().partition("$version")[2] == here.waves.read_text().partition("$version")[2]
            assert "m_axis_tdata" in there.waves.read_text()
        assert any(list(folder.glob("builds/icarus-*")) for folder in folders)

        search = {"model": "deepseek-v3", "system": "gb200-nvl72", "gpus": 8, "max_tpot_ms": 12}
        here = sweep(**search)
        assert here.frontier
        assert sweep(**search, scheduler=address) == here

        with pytest.raises(FileNotFoundError):
            run_jobs(Path.read_text, [tmp_path / "missing"], scheduler=address)
        with monkeypatch.context() as patch:
            patch.setattr(cluster, "identity", lambda: "0.0.1")
            cli("verify", "tma", "--scheduler", address).assert_refused("has bit2rack", "this is 0.0.1")
        with pytest.raises(InputError, match="lost the Dask scheduler"):
            run_jobs(time.sleep, [0.5] * 100, lambda _: scheduler.kill(), scheduler=address)


def test_a_scheduler_that_cannot_be_used_is_named(cli, monkeypatch):
    monkeypatch.setenv("BIT2RACK_CLUSTER_WAIT_S", "0.3")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        cli("verify", "tma", "--scheduler", address).assert_refused(f"cannot reach a Dask scheduler at {address}")
        for malformed in ("", "127.0.0.1", "127.0.0.1:port"):
            cli("verify", "tma", "--scheduler", malformed).assert_refused("--scheduler must be an address")
        monkeypatch.setitem(sys.modules, "distributed", None)
        cli("sweep", "--scheduler", address).assert_refused("bit2rack[cluster]")


def test_a_worker_without_bit2rack_says_so():
    assert "cannot import bit2rack 1.0" in cluster._task("not_installed.cluster", "1.0")(b"")
