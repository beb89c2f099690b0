"""A program written against a release keeps working: every recorded fact of the public surface still holds."""

import pytest

from . import surface


def subjects(name):
    return list(dict.fromkeys(fact.partition(": ")[0] for fact in surface.recorded(name)))


def assert_kept(name, facts, subject=""):
    released, today = [fact for fact in surface.recorded(name) if fact.startswith(subject)], set(facts)
    assert released
    assert [fact for fact in released if fact not in today] == []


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
    assert_kept("layouts", surface.layout_facts())


@pytest.mark.parametrize("block", subjects("verilog"))
def test_verilog_ports(block):
    assert_kept("verilog", surface.verilog_facts(block), f"{block}: ")
