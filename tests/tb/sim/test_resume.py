"""Kept results, the local workers, and the build cache under real processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bit2rack import InputError
from bit2rack.common import identity, jobs
from bit2rack.tb.sim import resume, tools
from bit2rack.tb.sim.resume import run_resumable


def square(number):
    with Path("calls").open("a") as calls:
        calls.write(f"{number} ")
    if number == 13:
        Path("source/rtl/block.py").write_text("edited in mid-run")
    return number * number


def total(job):
    with Path("calls").open("a") as calls:
        calls.write(f"{sum(job['numbers'])} ")
    return sum(job["numbers"])


SOURCES = ["source/rtl/block.py", "source/common/table.csv", "source/tb/model.h", "source/tb/bench.v.jinja"]


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """Runs jobs as a new process would, on a source tree and a tool of the test's own; says which were computed."""
    monkeypatch.chdir(tmp_path)
    for name in (*SOURCES, "bin/yosys"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("#!/bin/sh\necho Yosys 0.69 first\n")
    Path("bin/yosys").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("BIT2RACK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(identity, "_ROOT", tmp_path / "source")

    def forget():
        resume._loaded.cache_clear()
        tools._banner.cache_clear()

    def run(numbers, **options):
        forget()
        Path("calls").write_text("")
        assert run_resumable(square, numbers, **{"resume": True} | options) == [n * n for n in numbers]
        return sorted(map(int, Path("calls").read_text().split()))

    forget()
    yield run
    forget()


def test_only_what_is_missing_is_run_again(computed):
    assert computed([1, 2, 3], resume=False, keep=lambda result: result != 4) == [1, 2, 3]
    seen = []
    assert computed([4, 3, 2, 1], on_result=seen.append) == [2, 4]
    assert sorted(seen) == [1, 4, 9, 16]
    assert computed([1, 2], resume=False) == [1, 2]


def test_the_order_of_a_set_in_a_job_does_not_matter(computed):
    # These two share a slot of a small set, so the one that was added first comes first.
    forward, backward = {0, 8}, {8, 0}
    assert list(forward) != list(backward)
    assert run_resumable(total, [{"numbers": forward}], resume=True) == [8]
    assert run_resumable(total, [{"numbers": backward}, {"numbers": {0, 9}}], resume=True) == [8, 9]
    assert Path("calls").read_text() == "8 9 "


def test_a_torn_or_misplaced_record_is_ignored(computed):
    computed([1, 2, 3, 4])
    torn, empty, replaced, good = Path("cache/results").glob("*/*")
    torn.write_bytes(torn.read_bytes()[:-2])
    empty.write_bytes(b"")
    replaced.write_bytes(good.read_bytes())
    assert len(computed([1, 2, 3, 4])) == 3


@pytest.mark.parametrize("changed", [*SOURCES, "bin/yosys"])
def test_no_result_outlives_a_change_to_code_data_or_tool(computed, changed):
    assert (computed([1]), computed([1])) == ([1], [])
    Path(changed).write_text(Path(changed).read_text().replace("first", "other"))
    assert computed([1]) == [1]


def test_a_result_from_across_an_edit_is_not_kept(computed):
    original = Path("source/rtl/block.py").read_text()
    computed([13])
    Path("source/rtl/block.py").write_text(original)
    assert computed([13]) == [13]


def test_a_dead_worker_is_named(monkeypatch):
    monkeypatch.setattr(jobs, "usable_cores", lambda: 2)
    with pytest.raises(InputError, match="a worker process died"):
        jobs.run_jobs(signal.raise_signal, [signal.SIGKILL] * 2)


def test_workers_that_fail_together_never_hang_the_pool():
    """The first failure stops the other worker, at times while that one is sending its own."""
    program = """
from bit2rack.common import jobs
jobs.usable_cores = lambda: 2
for _ in range(100):
    try:
        jobs.run_jobs(int, ["no number"] * 2)
    except ValueError:
        print(end=".")
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60).stdout == "." * 100
    )


BUILDER = """
import sys
from bit2rack.tb.sim.cache import cached_build

def build(folder):
    (folder / "first").write_text(sys.argv[1])
    print("building", flush=True)
    sys.stdin.read()
    (folder / "second").write_text(sys.argv[1])

print("asking", flush=True)
print(*[path.read_text() for path in cached_build("thing", (), build).glob("[!.]*")])
"""


def test_builders_take_turns_and_one_killed_half_way_leaves_nothing(tmp_path):
    def builder(name, stdin):
        command, environment = [sys.executable, "-c", BUILDER, name], os.environ | {"BIT2RACK_CACHE": str(tmp_path)}
        process = subprocess.Popen(command, env=environment, stdin=stdin, stdout=subprocess.PIPE, text=True)
        assert process.stdout.readline() == "asking\n"
        return process

    with builder("doomed", subprocess.PIPE) as doomed:
        assert doomed.stdout.readline() == "building\n"
        rivals = [builder(name, subprocess.DEVNULL) for name in "abc"]
        assert [rival.poll() for rival in rivals] == [None] * 3
        doomed.kill()
    said = [rival.stdout.read().split() for rival in rivals]
    assert [rival.wait() for rival in rivals] == [0] * 3
    (winner,) = [name for name, words in zip("abc", said, strict=True) if "building" in words]
    assert [words[-2:] for words in said] == [[winner, winner]] * 3
    assert [path.name.split("-")[0] for path in (tmp_path / "builds").iterdir()] == ["thing"]
