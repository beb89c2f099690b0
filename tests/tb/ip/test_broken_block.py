"""The generated testbench and assertions, on a block with one fault at a time. No Python runs in these simulations."""

import re
from pathlib import Path

import pytest

from bit2rack import generate

BROKEN = Path(__file__).with_name("broken_compressor.sv")
TWO_STATE_RULES = ["valid_holds", "payload_stable", "valid_low_after_reset", "padding_zero"]
FOUR_STATE_RULES = ["valid_known", "ready_known", "payload_known"]


@pytest.fixture(scope="module")
def ip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ip")
    return generate(
        "sparse_compressor", folder, vectors=60, dpi=True, sva=True, overrides=["sparse_compressor.lanes=4"]
    )


@pytest.fixture(scope="module")
def icarus(ip, tool):
    folder = ip.core.parent
    (folder / "tb.v").write_text(ip.testbench.read_text().replace(f"{ip.top} dut", "broken_compressor dut"))
    built = tool("icarus", "iverilog", "-g2012", "-o", "tb", *ip.files, *ip.sva[:2], BROKEN, "tb.v", folder=folder)
    assert built.returncode == 0, built.stdout
    return lambda fault: tool("icarus", "vvp", "tb", f"+fault={fault}", folder=folder)


def fired(done):
    return re.findall(r"stream_checks\.([sm]_axis\.\w+)", done.stdout)


def test_under_verilator_a_sound_block_passes_and_each_fault_is_found(ip, verilate):
    """It is one test, so that the slow build is made once however the tests are shared out."""
    sources = [*ip.files, *ip.dpi[:2], *ip.sva, ip.dpi_testbench, BROKEN]
    mine = f"+define+{ip.top.upper()}_MODULE=broken_compressor"
    run = verilate(ip.dpi_testbench.stem, mine, *sources, folder=ip.core.parent, one_unit=True)

    done = run()
    assert done.returncode == 0 and re.search(r"PASS: (19\d\d|2000) beats", done.stdout), done.stdout
    assert "PASS: 1 beats" in run("+beats=1").stdout

    for rule in TWO_STATE_RULES:
        done = run(f"+fault={rule}")
        assert done.returncode and fired(done) == [f"m_axis.{rule}"], done.stdout
    for plusarg, message in {
        "+fault=wrong_bit": "m_axis beat 1500 is",
        "+fault=wrong_last": "m_axis beat 7 is",
        "+fault=lost_beats": "m_axis stopped, and owes",
        "+fault=extra_beat": "m_axis gave a beat that answers no input",
        "+fault=stuck_input": "s_axis stopped at beat",
        "+beats=0": "+beats must be at least 1",
    }.items():
        done = run(plusarg)
        assert done.returncode and f"FAIL: {message}" in done.stdout and "PASS" not in done.stdout, done.stdout


@pytest.mark.signoff
def test_the_testbench_hits_every_cover(ip, verilate, tmp_path):
    sources = [*ip.files, *ip.dpi[:2], *ip.sva, ip.dpi_testbench]
    assert "PASS" in verilate(ip.dpi_testbench.stem, "--coverage-user", *sources, folder=tmp_path)().stdout
    counts = re.findall(r"stream_checks\.(\w+\.\w+)' (\d+)", (tmp_path / "coverage.dat").read_text())
    covers = {f"{stream}.{name}" for stream in ("s_axis", "m_axis") for name in ("transfer", "stall", "back_to_back")}
    assert {name for name, count in counts if int(count)} == covers


def test_under_icarus_a_sound_block_passes(icarus):
    done = icarus("none")
    assert done.returncode == 0 and "PASS: 60 beats" in done.stdout and not fired(done), done.stdout


@pytest.mark.parametrize("rule", TWO_STATE_RULES + FOUR_STATE_RULES)
def test_under_icarus_each_rule_fires(icarus, rule):
    assert fired(icarus(rule))[:1] == [f"{'s' if rule == 'ready_known' else 'm'}_axis.{rule}"]
