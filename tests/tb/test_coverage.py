import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from bit2rack import InputError
from bit2rack.cli.main import run
from bit2rack.common.schema import validate
from bit2rack.rtl.toolkit.ports import Field, StreamPort, stream_ports
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.coverage import api
from bit2rack.tb.coverage.join import Measured, join
from bit2rack.tb.coverage.plan import Plan, load_plan
from bit2rack.tb.coverage.plan_check import TEST_NAMES, bins_by_build, plan_faults, proof_names
from bit2rack.tb.coverage.points import Point, line_points, read_line_counts, toggle_points
from bit2rack.tb.env.bench import Stimulus
from bit2rack.tb.env.ledger import Request, TestSpec
from bit2rack.tb.env.run import run_bench
from bit2rack.tb.sim.verilog import Verilog

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("block", BENCHES.values(), ids=BENCHES)
def test_every_name_in_a_plan_exists_and_every_bin_has_a_feature(block):
    plan = load_plan(block)
    assert list(plan_faults(plan, bins_by_build(block, plan), proof_names(block))) == []
    for check in (check for feature in plan.features.values() for check in feature.checks):
        file, name = check.split("::")
        assert re.search(rf"^def {name}\(", (ROOT / file).read_text(), re.MULTILINE), check
    streams = {name: stream_ports(build.bench(block).block()) for name, build in plan.builds.items()}
    groups = {point.group for name, own in streams.items() for point in toggle_points(name, own.values(), {})}
    for exclusion in plan.exclusions:
        assert all(any(exclusion.picks(port, group) for group in groups) for port in exclusion.ports), exclusion


def small_plan(exclusions=(), **changes):
    feature = {"says": "It adds.", "tests": ["directed"], "bins": ["sign.*"]} | changes
    document = {"version": 1, "builds": {"one": {}}, "features": {"adding": feature}, "exclusions": exclusions}
    return validate(Plan, document, "plan")


BINS = {"one": ["sign.plus", "sign.minus"]}
GOOD = Measured("block", "one", 1, None, dict.fromkeys(TEST_NAMES, dict.fromkeys(BINS["one"], 1)), {}, {})


def points(hit, missed):
    return [Point("one", "live" if n < hit else "dead", str(n), n < hit, n) for n in range(hit + missed)]


def joined(plan=None, runs=(GOOD,), lines=(20, 0), toggles=(20, 0)):
    return join(plan or small_plan(), BINS, [], list(runs), points(*lines), points(*toggles))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"tests": ["directed", "gone"]}, "feature adding: no test matches gone"),
        ({"bins": ["sign.*", "size.*"]}, "feature adding: no bin matches size.*"),
        ({"builds": ["one", "two"]}, "feature adding: no build matches two"),
        ({"proofs": ["streams.gone"]}, "feature adding: no proof matches streams.gone"),
        ({"bins": ["sign.plus"]}, "no feature has the bin sign.minus"),
    ],
)
def test_a_faulty_plan_fails(changes, fault):
    result = joined(small_plan(**changes))
    assert (result.passed, result.errors) == (False, [fault])


@pytest.mark.parametrize("kind", ["lines", "toggles"])
def test_the_goal_is_95_percent_of_something(kind):
    assert [joined(**{kind: counts}).passed for counts in ((95, 5), (949, 51), (0, 0))] == [True, False, False]


def test_a_bin_counts_only_in_its_feature_s_tests_and_merges_over_seeds():
    half = replace(GOOD, bins=GOOD.bins | {"directed": {"sign.plus": 3, "sign.minus": 0}})
    result = joined(runs=[half])
    assert (result.passed, result.bins.hit, result.uncovered[0].where) == (False, 1, ["sign.minus"])
    assert joined(runs=[half, GOOD]).features[0].bins == {"sign.plus": 4, "sign.minus": 1}


def test_a_failed_run_fails_its_feature_and_its_block():
    result = joined(runs=[GOOD, replace(GOOD, seed=2, failure="directed: differs", bins={})])
    assert (result.passed, result.features[0].passed, result.features[0].tests[0].status) == (False, False, "failed")


@pytest.mark.parametrize(
    ("names", "stale"),
    [
        ({"ports": ["dead"]}, None),
        ({"ports": ["dead", "gone"]}, "gone matches nothing"),
        ({"ports": ["dead"], "bits": [10, 99]}, "bit 99 matches nothing"),
        ({"ports": ["dead", "live"]}, "was hit"),
        ({"lines": ["^dea"]}, "matches nothing"),
    ],
)
def test_an_exclusion_leaves_the_count_unless_it_is_stale(names, stale):
    result = joined(small_plan([{"reason": "Tied off."} | names]), toggles=(10, 10))
    assert result.passed == (stale is None)
    if stale:
        assert stale in result.errors[0]
    else:
        assert (result.toggles.total, result.toggles.excluded, result.exclusions[0].points) == (10, 10, 10)


@pytest.mark.parametrize("exclusion", [{"ports": ["a"]}, {"reason": "Why."}, {"reason": "Why.", "lines": ["("]}])
def test_a_malformed_exclusion_is_refused(exclusion):
    with pytest.raises(InputError):
        small_plan([exclusion])


def test_a_line_needs_all_its_arms_and_an_always_block_is_no_line():
    def counts(*rows):
        text = "".join(
            f"C '\1f\2a.v\1l\2{line}\1n\0029\1page\2v_branch/top\1o\2{arm}' {count}\n" for line, arm, count in rows
        )
        return read_line_counts(text, Verilog("top", {"a.v": "always\n  x = s ? a : b;\n"}, {}))

    first, second = counts((1, "block", 5), (2, "then", 1), (2, "else", 0)), counts((2, "then", 0), (2, "else", 7))
    assert list(line_points("one", [first])) == [Point("one", "top: x = s ? a : b;", "a.v:2 else@9", False)]
    assert [point.hit for point in line_points("one", [first, second])] == [True]


def test_each_port_bit_is_two_points_named_by_its_field():
    port = StreamPort("i", True, (Field("x", 0, 3, (2,)), Field("last", 6, 1, ())), 7)
    found = list(toggle_points("one", [port], {"s_axis_tdata": (0b10000, 0b1000000)}))
    assert len(found) == 2 * (2 + 8 + 1)
    assert [(point.group, point.bit, point.where) for point in found if point.hit] == [
        ("s_axis_tdata.x", 1, "s_axis_tdata[4] rise"),
        ("s_axis_tdata.padding", 0, "s_axis_tdata[6] fall"),
    ]


def test_only_transferred_beats_toggle_the_payload():
    block = BENCHES["sparse_decompressor"]
    bench = load_plan(block).builds["fp6"].bench(block)
    beats = [{"values": 0, "metadata": 4, "last": n >= 10} for n in range(20)]
    bench.directed = partial(Stimulus, {"i": beats}, len(beats))
    design, tests = bench.verilog(), [TestSpec("gaps", "directed", "random", "random")]
    outcome = run_bench("icarus", design, Request(bench, design.streams, tests, 1, 1, code_coverage=True))
    assert outcome.failure is None
    each = {"tvalid": (1, 1), "tready": (1, 1), "tdata": (0, 0), "tlast": (1, 0)}
    assert outcome.ledgers[0].toggles == {f"{side}_axis_{wire}": each[wire] for side in "sm" for wire in each}


def test_the_command_fails_without_line_counts(monkeypatch, capsys):
    """Icarus stands in, since Verilator's coverage runtime takes half a minute to compile."""
    monkeypatch.setattr(api, "run_bench", lambda _, *others: run_bench("icarus", *others))
    assert run(["coverage", "sparse_decompressor", "--seeds", "1", "--json"]) == 1
    block = json.loads(capsys.readouterr().out)["blocks"]["sparse_decompressor"]
    assert [block[kind]["met"] for kind in ("bins", "lines", "toggles")] == [True, False, True]
    assert block["errors"] == [f"{build}, seed 1: Verilator counted no lines" for build in block["builds"]]
    assert all(feature["passed"] for feature in block["features"])
    assert run(["coverage", "nothing"]) == run(["coverage", "--seeds", "0"]) == 2
