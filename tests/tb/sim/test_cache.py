"""Whatever is damaged in the cache is made again, and a disk with no room is one message."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bit2rack import setup, verify
from bit2rack.tb.sim import tools
from bit2rack.tb.sim.cache import cached_build

COMMAND = Path(sys.executable).with_name("bit2rack")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, with the real one's tools on PATH."""
    folders = [str(tool.path.parent) for tool in setup().tools.values()]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))
    monkeypatch.setenv("BIT2RACK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def by_a_file(folder):
    shutil.rmtree(folder)
    folder.touch()


def by_a_folder(file):
    file.unlink()
    file.mkdir()


DAMAGE = {
    "cut short": lambda entry: (entry / "sim").write_text("who"),
    "changed": lambda entry: (entry / "sim").write_text("whale"),
    "missing": lambda entry: (entry / "sim").unlink(),
    "not executable": lambda entry: (entry / "sim").chmod(0o644),
    "a folder for a file": lambda entry: by_a_folder(entry / "sim"),
    "emptied": lambda entry: [path.unlink() for path in entry.iterdir()],
    "a file for the entry": by_a_file,
    "a file for all entries": lambda entry: by_a_file(entry.parent),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again_once(cache, damage):
    builds = []

    def build(folder):
        builds.append(folder)
        (folder / "sim").write_text("whole")
        (folder / "sim").chmod(0o755)

    DAMAGE[damage](cached_build("thing", (), build))
    for _ in range(2):
        program = cached_build("thing", (), build) / "sim"
        assert (program.read_text(), os.access(program, os.X_OK), len(builds)) == ("whole", True, 2)


def test_verify_passes_after_every_file_of_the_cache_is_cut_short(cache):
    options = {"sim": "icarus", "test": "directed", "overrides": ["sparse_decompressor.lanes=4"], "resume": True}
    (first,) = verify("sparse_decompressor", **options).runs
    for path in filter(Path.is_file, cache.rglob("*")):
        os.truncate(path, path.stat().st_size // 2)
    (again,) = verify("sparse_decompressor", **options).runs
    assert again.passed and again.handshakes == first.handshakes


def test_setup_installs_damaged_tools_again(tmp_path, monkeypatch):
    installs = []

    async def install(prefix):
        installs.append(prefix)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "library").write_text("whole")
        for program in ("iverilog", "verilator", "yosys"):
            (prefix / "bin" / program).write_text("#!/bin/sh\necho 99.0\n")
            (prefix / "bin" / program).chmod(0o755)

    monkeypatch.setattr(tools, "_install", install)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("BIT2RACK_CACHE", str(tmp_path))
    assert setup() == setup() and len(installs) == 1
    (installs[0] / "library").write_text("who")
    setup()
    assert (len(installs), (installs[0] / "library").read_text()) == (2, "whole")


@pytest.mark.parametrize(("room_bytes", "place"), [(0, "TMPDIR"), (1000, "BIT2RACK_CACHE"), (20_000, "/cache")])
def test_a_disk_with_no_room_is_one_message_and_keeps_no_short_file(cache, tmp_path, room_bytes, place):
    def generate(**more):
        command = [COMMAND, "generate", "sparse_decompressor", "-o", tmp_path, "--set", "sparse_decompressor.lanes=4"]
        return subprocess.run(command, capture_output=True, text=True, check=False, **more)

    full = generate(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes)))
    assert (full.returncode, full.stdout, len(full.stderr.splitlines())) == (2, "", 1), full.stderr
    assert "cannot write" in full.stderr and place in full.stderr
    assert generate().returncode == 0
