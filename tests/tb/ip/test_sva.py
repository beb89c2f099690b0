"""The stream assertions: what they are wired to, and that every block keeps them."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from bit2rack import generate, verify
from bit2rack.common.presets import overrides_for
from bit2rack.tb.catalog import BENCHES, selected
from bit2rack.tb.env.bench import Bench

AMAX = Path(__file__).parents[3] / "examples/amax/bench.py"
EVERY_BLOCK = [*BENCHES, pytest.param(str(AMAX), id="amax")]
RESET = "rst = 1; tick; rst = 0; tick;"


def small(block):
    with selected([block]) as selection:
        return overrides_for(selection.only.name, selection.only.small)


def ports_of(result):
    """The width of each port of the checker."""
    found = re.findall(r"input logic (?:\[(\d+):0\] )?(\w+)", result.sva[1].read_text())
    return {name: int(highest or 0) + 1 for highest, name in found}


@pytest.fixture(scope="module")
def play(tool):
    def run(result, script):
        """Drive the block's checker alone under Icarus, and return what it prints."""
        signals = "".join(f"logic [{bits - 1}:0] {name} = 0;\n" for name, bits in ports_of(result).items())
        folder = result.core.parent
        (folder / "script.sv").write_text(
            f"module script;\n{signals}{result.top}_checker checks (.*);\n"
            f"task tick; #1 clk = 1; #1 clk = 0; endtask\ninitial begin\n{script}\n$finish;\nend\nendmodule\n"
        )
        built = tool("icarus", "iverilog", "-g2012", "-o", "script", *result.sva[:2], "script.sv", folder=folder)
        assert built.returncode == 0, built.stdout
        return tool("icarus", "vvp", "script", folder=folder).stdout

    return run


def fired(output):
    return re.findall(r"ERROR: .*checks\.(\w+\.\w+)", output)


def test_each_end_of_each_signal_of_the_sm_is_watched_on_its_own_stream(without_rtl, play):
    result = without_rtl("sm", sva=True)
    # The header of the Verilog says where each field and the padding lie.
    layout = re.findall(r"^// +(\w+)\[(\d+):(\d+)\] +(\w+)", result.files[0].read_text(), re.MULTILINE)
    streams = {name.removesuffix("valid") for name in ports_of(result) if name.endswith("valid")}
    assert {f"m_axi_{channel}" for channel in ("ar", "r", "aw", "w", "b")} < streams
    script, expected = [], []
    for signal, highest, lowest, field in layout:
        stream = max((name for name in streams if signal.startswith(name)), key=len)
        for bit in (highest, lowest):
            script.append(
                f"{RESET} {stream}valid = 1; tick; {signal}[{bit}] = 1; tick; {stream}valid = 0; {signal} = 0;"
            )
            if field != "padding" or stream.startswith("m_"):
                expected.append(
                    f"{stream.removesuffix('_t')}.{'padding_zero' if field == 'padding' else 'payload_stable'}"
                )
    assert fired(play(result, "\n".join(script))) == expected and len(expected) > 100


@pytest.mark.parametrize(
    ("script", "rules"),
    [
        ("m_axis_tvalid = 'x; tick; m_axis_tvalid = 1; rst = 1; tick; m_axis_tvalid = 0; rst = 0; tick;", []),
        ("rst = 1; tick; rst = 0; s_axis_tvalid = 1; tick;", []),
        ("rst = 1; tick; s_axis_tvalid = 1; tick;", ["s_axis.valid_low_after_reset"]),
        (f"{RESET} s_axis_tvalid = 1; tick; s_axis_tvalid = 0; tick;", ["s_axis.valid_holds"]),
        (f"{RESET} s_axis_tvalid = 1; tick; s_axis_tvalid = 0; rst = 1; tick;", []),
        (f"{RESET} s_axis_tvalid = 1; s_axis_tdata[263] = 'x; m_axis_tdata = 'x; tick;", []),
    ],
)
def test_what_reset_and_an_input_may_do(without_rtl, play, script, rules):
    output = play(without_rtl("exp_unit", sva=True), script)
    assert fired(output) == rules and "WARNING" not in output


def test_a_checker_that_never_saw_a_reset_says_so(without_rtl, play):
    assert "rst was never high, so nothing was checked" in play(without_rtl("exp_unit", sva=True), "tick; tick;")


def with_checks(design, result, simulator, trail):
    """The checkers also leave their names in `trail` once a beat has moved, as evidence that they were there."""
    stream_checker, checker, bind = (path.read_text() for path in result.sva)
    stream_checker = stream_checker.replace(
        "endmodule",
        f'integer trail = 0;\nalways @(posedge clk) if (moves && trail == 0) begin trail = $fopen("{trail}", "a");\n'
        '$fdisplay(trail, "%m"); $fflush(trail); end\nendmodule',
    )
    ((name, text),) = design.files.items()
    if simulator == "icarus":
        instance = rf"\1{result.top}_checker stream_checks (.*);\nendmodule"
        text, bind = re.sub(rf"(module {result.top} \(.*?)endmodule", instance, text, count=1, flags=re.DOTALL), ""
    return replace(design, files={name: text, "checks.sv": stream_checker + checker + bind})


@pytest.mark.parametrize(
    ("block", "simulator", "tests"),
    [
        ("sparse_decompressor", "icarus", "reset*"),
        ("tile_scheduler", "icarus", "directed*"),
        *(
            pytest.param(block, simulator, tests, marks=pytest.mark.signoff, id=f"{Path(block).stem}-{simulator}")
            for block in [*BENCHES, str(AMAX)]
            for simulator, tests in (("verilator", "directed*,random*,reset*"), ("icarus", "directed*,reset*"))
        ),
    ],
)
def test_a_block_keeps_the_rules_under_its_own_bench(block, simulator, tests, tmp_path, monkeypatch):
    result = generate(block, tmp_path, sva=True, overrides=small(block))
    plain, trail = Bench.verilog, tmp_path / "trail.txt"
    monkeypatch.setattr(Bench, "verilog", lambda bench: with_checks(plain(bench), result, simulator, trail))
    (run,) = verify(block, sim=simulator, test=tests).runs
    assert run.passed, run.failure
    watched = set(re.findall(r"stream_checks\.(\w+)", trail.read_text()))
    assert watched == {re.sub("(_t)?valid$", "", name) for name in ports_of(result) if name.endswith("valid")}


@pytest.mark.signoff
@pytest.mark.parametrize("block", EVERY_BLOCK)
def test_the_assertions_lint_with_the_block(block, tmp_path, tool):
    result = generate(block, tmp_path, sva=True, overrides=small(block))
    sources = [result.waivers, *result.files, *result.sva]
    linted = tool("verilator", "verilator", "--lint-only", "-Wall", "--assert", *sources, folder=tmp_path)
    assert linted.returncode == 0, linted.stdout
