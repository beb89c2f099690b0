"""What a port map says of a design's support and arithmetic, and how the benches keep to it."""

import tomllib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from bit2rack import InputError, generate, verify
from bit2rack.common.formats import BF16, FP16, FP32
from bit2rack.common.presets import Design, overrides_for
from bit2rack.common.schema import validate
from bit2rack.golden.exact_sum import ExactSums, exact_sums
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.tensor_core import Product, compute
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.benches.tensor_core.tiling import k_steps
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.env.bench import Cover
from bit2rack.tb.env.checker import Mismatch, Observed
from bit2rack.tb.env.error_bound import BOUNDED, Bounded
from bit2rack.tb.sim.payload import pack_beat, unpack_beat
from bit2rack.tb.user_rtl.contract import judged
from bit2rack.tb.user_rtl.port_map import PortMap

CELL = {"rows": 1, "cols": 1}
HALF = CELL | {"family": "16bit"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def under(text, block="tensor_core", settings=HALF, **options):
    bench = bench_for(Design.of(overrides=overrides_for(block, settings)), block)
    return judged(bench, validate(PortMap, tomllib.loads(text), "map.toml"), options).bench


def traffic(bench, transactions=40):
    """Each beat of the directed and a random stimulus, as the wires carry it, and then the golden results."""
    ports, model = stream_ports(bench.block()), bench.checker().model
    for stimulus in (bench.directed(), bench.random(np.random.default_rng(1), transactions)):
        for beat in stimulus.beats["i"]:
            beat = unpack_beat(ports["i"], pack_beat(ports["i"], beat))
            yield "i", beat
            yield from ((name, unpack_beat(ports[name], pack_beat(ports[name], out))) for name, out in model("i", beat))


NARROWED = [
    ("exp_unit", {"lanes": 4}, 'formats = ["fp32", "bf16"]\nranges.x = [-20, -0.25]', "x", (-20, -0.25)),
    ("exp_unit", {"packed": False}, 'formats = ["fp16"]\nspecial_values = []', "x", (-65504, 16)),
    ("tensor_core", HALF, 'result_formats = ["fp32"]\nspecial_values = []\nranges.a = [0, 3]', "a", (0, 3)),
    ("tensor_core", CELL | {"family": "lut3"}, 'formats = ["e5m2"]\nranges.b = [-2, 2]', "tables", (-2, 2)),
    ("tensor_core", HALF | {"sparse": True}, 'lacks = ["accumulators", "c", "metadata_check"]', "c", (0, 0)),
    ("nvfp4_mac", {"k": 32}, 'scale_formats = ["ue8m0"]\nranges.scales_a = [0.5, 4]', "scales_a", (0.5, 4)),
    ("sparse_compressor", {}, 'modes = ["min"]\nlacks = ["masks"]\nranges.values = [-1, 9]', "values", (-1, 9)),
    ("softmax", {}, "ranges.scores = [-30, 500]", "scores", (-30, 500)),
]


@pytest.mark.parametrize(("block", "settings", "supports", "field", "limits"), NARROWED)
def test_the_stimulus_keeps_to_the_support_and_still_hits_every_bin(block, settings, supports, field, limits):
    bench = under(f"[supports]\n{supports}", block, settings)
    seen = list(traffic(bench, 200 if block == "exp_unit" else 40))
    inputs = [beat for stream, beat in seen if stream == "i"]
    operands = [bench.operands_in(beat)[field] for beat in inputs]
    used = slice(1) if field == "scales_a" else slice(None)  # a K of 32 has one MX scale
    values = np.concatenate([np.ravel(decode(np.ravel(x)[used].astype(int) % (1 << f.bits), f)) for x, f in operands])
    assert limits[0] <= values.min() <= values.max() <= limits[1]
    assert values.max() - values.min() >= 0.9 * (limits[1] - limits[0])
    for name in bench.selectors().keys() & inputs[0].keys():
        assert {beat[name] for beat in inputs} == set(bench.chosen(name))
    for cover in (each for each in bench.covers() if isinstance(each, Cover)):
        hit = {name for stream, beat in seen if stream == cover.stream for name in cover.hits(beat)}
        assert hit >= set(cover.bins), cover.name
    assert bench.not_tested()


def test_attention_keeps_to_its_ranges():
    bench = under("[supports]\nranges = { v = [-1, 1], scale = [0.1, 1] }", "attention", {})
    rng = np.random.default_rng(0)
    for stimulus in (bench.directed(), bench.random(rng, 4), bench.flood(rng, 1)):
        assert all(np.abs(decode(beat["v"], BF16)).max() <= 1 for beat in stimulus.beats["kv"])
        assert all(0.1 <= decode(beat["scale"], FP32) <= 1 for beat in stimulus.beats["q"])


def test_no_result_is_of_a_kind_that_the_design_lacks():
    text = '[supports]\nresult_formats = ["fp32"]\nspecial_values = {}'
    narrow, full = (
        decode(np.array([beat["d"] for stream, beat in traffic(under(text.format(kinds))) if stream == "o"]), FP32)
        for kinds in ("[]", '["nan", "infinity", "subnormal"]')
    )

    def kinds_of(d):
        return [np.isnan(d).any(), np.isinf(d).any(), ((d != 0) & (abs(d) < 2.0**-126)).any()]

    assert (kinds_of(narrow), kinds_of(full)) == ([False] * 3, [True] * 3)


def test_an_exp_unit_without_subnormals_still_gets_the_operands_that_give_zero():
    bench = under('supports = { formats = ["bf16"], special_values = [] }', "exp_unit", {})
    x = np.concatenate([decode(*bench.operands_in(beat)["x"]) for stream, beat in traffic(bench) if stream == "i"])
    assert (x <= -134).any() and not ((x > -134) & (x < -126)).any() and x.max() < 128
    assert bench.not_tested()[-2:] == [
        "bf16 x from 128 up, whose results are infinite", "bf16 x between -134 and -126, whose results are subnormal",
    ]  # fmt: skip


@pytest.mark.parametrize(("fields", "forgiven"), [('["a"]', False), ('["d"]', True)])
def test_an_error_bound_forgives_a_flushed_result_only_if_results_are_flushed(fields, forgiven):
    a = Operand(encode([[2.0**-65] * 16], BF16), BF16)
    expected = under(f"supports.flush_to_zero = {fields}", error_bound=1e-6).expected(Product.of(a, a))
    assert (expected[BOUNDED]["d"].judge("d", np.zeros((1, 1), int))[1] is None) == forgiven


def test_all_that_is_left_out_is_listed():
    text = """[supports]
    formats = ["bf16"]
    result_formats = ["fp32"]
    special_values = ["infinity", "subnormal"]
    ranges.a = [-4, 4]
    flush_to_zero = ["d"]
    lacks = ["c"]"""
    assert under(text).not_tested() == [
        "the format fp16", "the result format fp16", "NaNs, and operands that would give one", "a outside -4 to 4",
        "the values of subnormals in d, which count as zero", "a c other than zero",
    ]  # fmt: skip
    assert under("").not_tested() == []


@pytest.mark.parametrize(
    ("block", "text", "message"),
    [
        ("exp_unit", 'supports.formats = ["e4m3"]', "has no 'e4m3'; choose from fp32, fp16, bf16"),
        ("exp_unit", "supports.formats = []", "is empty"),
        ("exp_unit", 'supports.modes = ["max"]', "modes has no meaning for exp_unit"),
        ("exp_unit", "supports.mixed_formats = false", "mixed_formats has no meaning"),
        ("exp_unit", "supports.ranges.y = [0, 1]", "has no operand 'y'"),
        ("exp_unit", "supports.ranges.x = [1, 0]", "from low to high"),
        ("exp_unit", "supports.ranges.x = [1.0001, 1.0002]", "leaves no fp16 value for x"),
        ("exp_unit", 'supports.flush_to_zero = ["d"]', "has no field 'd'"),
        ("exp_unit", 'supports.ranges.x = ["-64", true]', "valid number"),
        ("tensor_core", 'supports.lacks = ["metadata_check"]', "a dense core has no"),
        ("exp_unit", "arithmetic.block_k = 4", "no meaning for exp_unit"),
        ("exp_unit", "check.error_bound = { fp32 = 1e-6 }", "no bound for bf16 results"),
        ("exp_unit", "check = { error_bound = 1e-6, ulps = 1 }", "choose one"),
        ("nvfp4_mac", 'supports.lacks = ["accumulators"]', "cannot do without 'accumulators'; choose from c"),
        ("nvfp4_mac", "arithmetic.block_k = 24", "multiple of 16"),
        ("nvfp4_mac", "arithmetic.block_k = 256", "K is only 128"),
        ("nvfp4_mac", 'arithmetic.rounding = "nearest"', "rounding must be one of nearest_even"),
        ("nvfp4_mac", "arithmetic.block_k = 16\ncheck.error_bound = 0.1", "choose one"),
        ("nvfp4_mac", 'check.reference = "model.py"', "written FILE.py:FUNCTION"),
        ("nvfp4_mac", 'check.reference = "gone.py:f"', "no such file"),
        ("sparse_compressor", "supports.flush_to_zero = true", "no meaning for sparse_compressor"),
        ("softmax", "check.error_bound = 0.1", "neither an error bound nor a reference"),
        ("tma", "supports.special_values = []", r"tma cannot take \[supports\]"),
    ],
)
def test_a_key_that_can_have_no_effect_is_refused(block, text, message):
    with pytest.raises(InputError, match=message):
        under(text, block, {})


def dot(text, a, b, c=0.0, fmt=BF16):
    """The FP32 result that the bench expects of one instruction."""
    a, b = (Operand(encode([np.pad(x, (0, 16 - len(x)))], fmt), fmt) for x in (a, b))
    return float(decode(under(text).expected(Product.of(a, b, encode([[c]], FP32)))["d"], FP32)[0, 0])


@pytest.mark.parametrize(
    ("keys", "a", "c", "result"),
    [
        ("", [3 * 2.0**-25], 1, 1),
        ('rounding = "nearest_even"', [3 * 2.0**-25], 1, 1 + 2.0**-23),
        ('rounding = "nearest_even"', [2.0**-24], 1, 1),
        ('rounding = "nearest_away"', [-(2.0**-24)], -1, -1 - 2.0**-23),
        ('rounding = "up"', [2.0**-25], 1, 1 + 2.0**-23),
        ('rounding = "down"', [-(2.0**-25)], -1, -1 - 2.0**-23),
        ("alignment_bits = 3", [0.1875], 1, 1.125),
        ("alignment_bits = 3", [-0.1875], 1, 0.875),
        ('alignment_bits = 3\nalignment_rounding = "down"', [-0.1875], 1, 0.75),
        ("", [2.0**100, 1, -(2.0**100)], 0, 0),
        ('alignment_bits = "exact"', [2.0**100, 1, -(2.0**100)], 0, 1),
        ("", [2.0**-24] * 2, 1, 1 + 2.0**-23),
        ("block_k = 1", [2.0**-24] * 2, 1, 1),
    ],
)
def test_a_profile_of_ones_own_by_hand(keys, a, c, result):
    assert dot(f"[arithmetic]\n{keys}", a, [1] * len(a), c) == result


@pytest.mark.parametrize("build", [HALF | {"sparse": True}, CELL | {"family": "fp8"}, CELL, CELL | {"family": "lut3"}])
def test_a_profile_with_blackwells_figures_is_the_golden_model(build):
    bench, rng = under('arithmetic.alignment_rounding = "toward_zero"', settings=build), np.random.default_rng(0)
    for _ in range(40):
        product = bench.product(rng, (1, 2, 2 * bench.datapath.k), sparse=bench.parameters.sparse)
        assert np.array_equal(bench.expected(product)["d"], compute(product, bench.datapath))
        assert len(list(k_steps(product, bench.datapath.k))) == 2


def test_a_design_that_flushes_sees_no_subnormal_and_gives_none():
    tiny, flush = 2.0**-130, "supports.flush_to_zero = {}"
    assert [dot(flush.format(fields), [tiny], [2.0**20]) for fields in ("false", "true", '["d"]')] == [
        2.0**-110,
        0,
        2.0**-110,
    ]
    assert [dot(flush.format(fields), [2.0**-70], [2.0**-60]) for fields in ('["a"]', "true")] == [tiny, 0]


def test_the_exact_sum_is_that_of_fractions():
    bench = under("supports.special_values = []", settings=CELL | {"family": "fp8", "k_fp8": 16})
    product = bench.product(np.random.default_rng(3), (1, 1, 32), flavour="wide")
    a, b = (decode(x.codes, x.format).ravel().tolist() for x in (product.a, product.b))
    terms = [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)]
    terms.append(Fraction(decode(product.c, product.mode.result).item()))
    exact = exact_sums(product, bench.datapath)
    assert exact.value.item() == float(sum(terms))
    assert (exact.positive + exact.negative).item() == pytest.approx(float(sum(map(abs, terms))))


@pytest.mark.parametrize(
    ("terms", "right", "wrong"),
    [
        ([1000, -999], [1, 0, 2.99], [3.01, -1.01, np.inf, np.nan]),
        ([0, 0], [0, -0.0], [2.0**-20]),
        ([60000, 60000, -60000], [60000, np.inf], [-np.inf, np.nan]),
        ([60000, 60000, -60000, -60000], [0, np.inf, -np.inf, np.nan], [300]),
        ([np.inf, -1], [np.inf], [65504, -np.inf, np.nan]),
        ([np.inf, -np.inf], [np.nan], [np.inf, 0]),
        ([np.nan, 1], [np.nan], [1, np.inf]),
    ],
)
def test_what_an_error_bound_lets_through(terms, right, wrong):
    bounded = Bounded(FP16, ExactSums.of(np.array([terms], float)), 1e-3, flushes=False)
    faults = [bounded.judge("d", encode([value], FP16))[1] for value in [*right, *wrong]]
    assert [fault is None for fault in faults] == [True] * len(right) + [False] * len(wrong)
    assert "above its fp16 value" in bounded.judge("d", np.array([1 << 16]))[1]


@pytest.mark.parametrize(("bound", "passes"), [(2.0**-7, True), (2.0**-10, False)])
def test_our_own_exp_is_within_ptxs_bound_of_the_exact_value_but_not_within_any(bound, passes):
    text = 'supports.formats = ["bf16"]'
    checker, faults = under(text, "exp_unit", {}, error_bound=bound).checker(), 0
    for stream, beat in traffic(under(text, "exp_unit", {})):
        try:
            checker.observe(Observed(stream, stream == "i", beat, 0, 0, False))
        except Mismatch:
            faults += 1
    assert (faults == 0) == passes
    assert not passes or bound / 4 < checker.worst_error <= bound


def test_a_reference_model_gets_the_arguments_that_it_names():
    Path("model.py").write_text(
        "def first(a, c, result_format):\n    return a[0] ^ c if result_format == 'fp32' else 0\n"
        "def value(**_):\n    return 1.5\n"
        "def odd(a, weights):\n    return 0\n"
        "def late(c):\n    import neighbour\n    return neighbour.ONE\n"
        "def broken(c):\n    return c // 0\n"
    )
    Path("neighbour.py").write_text("ONE = 1")
    assert dot('check.reference = "model.py:late"', [1], [2]) == 2.0**-149
    with pytest.raises(InputError, match=r"model.py, line 11: ZeroDivisionError"):
        under('check.reference = "model.py:broken"')
    assert dot('check.reference = "model.py:first"', [2.0**-133], [1], 1.0) == 1 + 2.0**-23
    for name, message in {
        "value": "must return the bits of a fp32 value",
        "odd": "takes weights",
        "frist": "'first'",
    }.items():
        with pytest.raises(InputError, match=message):
            dot(f'check.reference = "model.py:{name}"', [1], [1])


SHORT = [
    ("nvfp4_mac", {"k": 16}),
    *(
        pytest.param(*each, marks=pytest.mark.signoff)
        for each in [
            ("nvfp4_mac", {"k": 32, "scale": "all"}),
            ("tensor_core", CELL | {"k_fp4": 16}),
            ("tensor_core", CELL | {"family": "fp8", "k_fp8": 16}),
            ("tensor_core", CELL | {"family": "lut3", "k_fp8": 4}),
            ("tensor_core", HALF | {"k_16bit": 2}),
            ("tensor_core", CELL | {"family": "tf32", "k_tf32": 4}),
        ]
    ),
]


@pytest.mark.parametrize(("block", "settings"), SHORT)
def test_our_own_rtl_has_a_short_k_too(block, settings):
    assert verify(
        block, overrides=overrides_for(block, settings), sim="icarus", test="directed,*none_stall_none"
    ).passed


def test_a_short_k_has_only_the_scales_that_fit_and_no_sm():
    short = Design.of(overrides={"tensor_core.family": "fp8", "tensor_core.k_fp8": 16})
    assert short.parameters("tensor_core").datapath.arithmetic.scale_formats == (None,)
    assert "whole rounding block of 32" in short.parameters("sm").refusal
    with pytest.raises(InputError, match="a scale for every 32 elements"):
        Design.of(overrides={"nvfp4_mac.k": 16, "nvfp4_mac.scale": "ue8m0"})


@pytest.mark.signoff
def test_a_volta_core_passes_with_its_figures_as_a_profile_and_fails_with_others():
    """Its ports are those of a Blackwell build for FP16 alone, once the formats' selectors are gone."""
    volta = overrides_for("tensor_core", HALF | {"profile": "volta", "k_16bit_sparse": 8})
    ours = generate("tensor_core", "ours", overrides=volta)
    Path("shim.sv").write_text(
        f"""module shim(input clk, rst, s_axis_tvalid, m_axis_tready, input [255:0] a, b, input [31:0] c,
          output s_axis_tready, m_axis_tvalid, output [31:0] d);
          {ours.top} core(.*, .s_axis_tdata({{8'd0, c, b, a}}), .s_axis_tid(0), .s_axis_tlast(1'b1),
            .m_axis_tdata(d), .m_axis_tid());
        endmodule"""
    )
    text = """version = 1
    ports = { a = "s_axis.a", b = "s_axis.b", c = "s_axis.c", d = "m_axis.d" }
    supports = { formats = ["fp16"], result_formats = ["fp32"], lacks = ["accumulators"] }
    arithmetic = { block_k = 4, alignment_bits = 23, zero_exponent = -131 }"""
    design = {"rtl": [*ours.files, "shim.sv"], "top": "shim", "port_map": "map.toml", "sim": "verilator"}
    for edit, passes in [(("", ""), 1), (("= 4", "= 8"), 0), (("= 23", "= 24"), 0)]:
        Path("map.toml").write_text(text.replace(*edit))
        assert verify("tensor_core", **design, overrides=overrides_for("tensor_core", HALF)).passed == passes
