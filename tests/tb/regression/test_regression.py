"""`verify` over many runs. Where the simulation is not the subject, one real run stands for them all."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from xml.etree import ElementTree

import psutil
import pytest

from bit2rack import verify
from bit2rack.tb.regression import verify as flow
from bit2rack.tb.regression.run import RunReport, _rerun_line
from bit2rack.tb.regression.triage import normalised

QUICK = {"sim": "icarus", "test": "random_idle_none_stall_none", "transactions": 2}


@pytest.fixture(scope="module")
def real_run():
    (run,) = verify("sparse_compressor", **QUICK).runs
    assert run.passed
    return run


@pytest.fixture
def pretend(real_run, monkeypatch):
    """`changes` says how each job's run differs from the real one. Returns the jobs, once they have run."""

    def install(changes=lambda job: {}):
        seen = []

        def run_each(_work, jobs, on_result, **_):
            replies = []
            for job in jobs:
                own = {"block": job.bench.name, "preset": job.design.preset, "sim": job.sim, "seed": job.seed}
                run = replace(real_run, **own, rerun=_rerun_line(job, job.globs), **changes(job))
                replies.append(RunReport(replace(run, passed=not run.failure), job.is_repeat, True, {}))
                on_result(replies[-1])
            seen.extend(jobs)
            return replies

        monkeypatch.setattr(flow, "run_resumable", run_each)
        return seen

    return install


def test_a_thousand_runs_are_summed_up_and_their_failures_grouped(pretend, cli, tmp_path):
    def fail(job):
        if job.seed % 10 == 0:
            wrong = f"result {job.seed} on m_axis differs: d[{job.seed % 3}] is {job.seed:#x}, expected 0x0"
            return {"failure": f"directed: cycle {job.seed}: {wrong}\n\x1b", "compared": 1000 - job.seed}
        return {"failure": "reset_in_mid_stream: cycle 9: m_axis_tvalid is X at bit 0"} if job.seed == 7 else {}

    pretend(fail)
    outcome = cli("verify", "tma", "--seeds", 500, "--junit", tmp_path / "j.xml")
    assert outcome.status == 1
    assert len(outcome.out.splitlines()) < 25
    assert "100 runs of tma on icarus and verilator, seeds 10, 20," in outcome.out
    assert [line.split()[7] for line in outcome.out.splitlines() if line.startswith("Rerun")] == ["500", "7"]
    assert "Runs passed: 898. Runs failed: 102." in outcome.out
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("*/failure"))) == ("1000", "102", 102)
    assert float(suite.get("time")) == pytest.approx(1000 * float(suite[0].get("time")))
    assert float(suite.get("time")) > 0


def test_causes_differ_by_names_and_not_by_numbers():
    one = "directed: cycle 7: result 1 on m_axis differs: d is 0x7fc00000 (as FP32, nan), expected 0x1"
    other = "reset_in_mid_stream: cycle 80: result 22 on m_axis differs: d is 0xab, expected 0x3f800000 (as FP32, 1.0)"
    assert normalised(one) == normalised(other) == "result N on m_axis differs: d is N, expected N"
    assert normalised("e2m1 is 0x1") != normalised("e2m3 is 0x1")


@pytest.mark.parametrize("change", [{"cycles": 1}, {"handshakes": ""}, {"coverage": {}}, {"failure": "x"}], ids=str)
def test_a_repeat_or_a_simulator_that_disagrees_fails_the_run(pretend, change):
    pretend(lambda job: change if job.is_repeat and job.seed == 4 else {})
    result = verify("tma", sim="icarus", seeds=5, repeat_every=2)
    assert (result.passed, result.failed, result.repeated) == (4, 1, 2)
    assert result.runs[3].failure.startswith("flaky")
    pretend(lambda job: change if job.sim == "verilator" else {})
    assert [run.passed for run in verify("tma").runs] == [True, False]


def test_seeds_take_the_tests_in_turn(pretend):
    jobs = pretend()
    verify("tma", sim="icarus", seed=5, seeds=11, test="r*", tests_per_seed=1)
    assert len({job.globs for job in jobs}) == 11
    assert all([test.name for test in job.tests] == [job.globs] for job in jobs)


def test_a_preset_skips_only_the_blocks_that_another_has(pretend, cli):
    pretend()
    runs = verify(["nvfp4_mac", "tma"], sim="icarus", preset=["hopper", "rubin"]).runs
    assert [(run.preset, run.block) for run in runs] == [("hopper", "tma"), ("rubin", "nvfp4_mac"), ("rubin", "tma")]
    cli("verify", "sparse_compressor", "--preset", "hopper", "--preset", "blackwell").assert_refused("hopper")


def test_an_interrupted_run_resumes():
    def interrupt(_line):
        raise KeyboardInterrupt

    options = QUICK | {"seed": time.time_ns(), "resume": True}
    with pytest.raises(KeyboardInterrupt):
        verify("sparse_compressor", **options, progress=interrupt)
    before = os.times().children_user
    kept = verify("sparse_compressor", **options)
    assert os.times().children_user == before
    assert verify("sparse_compressor", **options, seeds=2).runs[0] == kept.runs[0]


@pytest.mark.parametrize(("by", "seeds"), [(signal.SIGINT, 2), (signal.SIGKILL, 2), (signal.SIGKILL, 1)])
def test_no_simulator_outlives_the_command(real_run, tmp_path, by, seeds):
    # A shell's background jobs ignore SIGINT, and hand that down.
    program = "import signal; signal.signal(2, signal.default_int_handler); from bit2rack.cli.main import main; main()"
    arguments = f"verify sparse_compressor --sim icarus --transactions 20000 --seeds {seeds}".split()
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    words = [sys.executable, "-c", program, *arguments]
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE) as command:
        try:
            while not any("running" in log.read_text() for log in tmp_path.glob("*/sim.log")):
                assert command.poll() is None
                time.sleep(0.1)
            family = psutil.Process(command.pid).children(recursive=True)
            assert "vvp" in [process.name() for process in family]
            command.send_signal(by)
            said = command.communicate(timeout=60)[1].decode()
        finally:
            command.kill()
    left = [process for process in psutil.wait_procs(family, timeout=3)[1] if process.status() != psutil.STATUS_ZOMBIE]
    for process in left:
        process.kill()
    assert left == []
    if by == signal.SIGINT:
        assert (command.returncode, len(said.splitlines()), "--resume" in said) == (130, 1, True)
        assert list(tmp_path.iterdir()) == []
