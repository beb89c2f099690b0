"""A program written against a release keeps working: every recorded fact of the public surface still holds."""

import pytest

from . import surface

# `gemm` must tell a named recipe from none, since MX scales follow a named one. With none it gives the released bits.
RESTATED = {
    "bit2rack.gemm: takes recipe='modelopt'": "bit2rack.gemm: takes recipe=None",
    "gemm: --recipe is text, by default 'modelopt'": "gemm: --recipe is text, by default none",
    # One folder is given as before, and the flag may now be repeated.
    **{
        f"{command}: --models is text, by default none": f"{command}: --models is text list, by default none"
        for command in ("predict", "calibrate", "report")
    },
}


def subjects(name):
    return list(dict.fromkeys(fact.partition(": ")[0] for fact in surface.recorded(name)))


def assert_kept(name, facts, subject=""):
    released, today = [fact for fact in surface.recorded(name) if fact.startswith(subject)], set(facts)
    assert released
    assert [fact for fact in released if RESTATED.get(fact, fact) not in today] == []


def test_functions_their_arguments_and_results_and_the_documented_imports():
    assert_kept("python", surface.python_facts())


def test_flags():
    assert_kept("flags", surface.flag_facts())


@pytest.mark.parametrize(
    "command",
    [run if run in surface.QUICK_RUNS else pytest.param(run, marks=pytest.mark.signoff) for run in subjects("json")],
)
def test_json_keys(command):
    assert_kept("json", surface.json_facts(command), f"{command}: ")


def test_the_bit_layout_of_every_port():
    """Rubin's sparse FP4 was released with Blackwell's pairs. No other port moved when that was corrected."""
    today = set(surface.layout_facts())
    (moved,) = [fact for fact in surface.recorded("layouts") if fact not in today]
    assert moved.startswith("rubin tensor_core family=fp4 sparse=True: s_axis_tdata")
    assert_kept("layouts", surface.layout_facts(["tensor_core.fp4_sparsity=pairs"]))


@pytest.mark.parametrize("block", subjects("verilog"))
def test_verilog_ports(block):
    assert_kept("verilog", surface.verilog_facts(block), f"{block}: ")
