"""`cycles`, and the probes behind it. The quick tests share one build: Blackwell's timing build for 16 bits."""

import csv
from pathlib import Path

import numpy as np
import pytest

import bit2rack
from bit2rack.common.presets import Design
from bit2rack.golden.sm.gemm import GemmPlan, main_loop
from bit2rack.golden.sm.machine import run_program
from bit2rack.tb.benches.sm import probes
from bit2rack.tb.benches.sm.probes import MmaProbe, k_tile_cycles, period_cycles
from bit2rack.tb.benches.sm.run import run_on_rtl
from bit2rack.tb.numerics.cycle_tables import MODE_OF_DTYPE
from bit2rack.tb.numerics.sm_settings import sm_for

MMA = "gpu,dtype,a_from,sms,m,n"
GEMM = "gpu,dtype,tile_m,tile_n,tile_k,stages"


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*lines):
        Path("table.csv").write_text("\n".join(lines) + "\n")
        return "table.csv"

    return write


def rows_of(path, delimiter=","):
    return list(csv.DictReader(Path(path).read_text().splitlines(), delimiter=delimiter))


def timing_sm(dtype="bf16", preset="blackwell", **settings):
    return sm_for(Design.of(preset), MODE_OF_DTYPE[dtype], full_size=True, exact=False, **settings)


@pytest.mark.first
def test_an_instruction_s_interval_is_set_by_the_arrays_or_by_shared_memory(cli, table):
    shapes = ["smem,1,128,256", "smem,1,128,64", "tmem,1,128,64"]
    done = cli("cycles", table(MMA, *(f"b200,bf16,{shape}" for shape in shapes)), "-o", "out.csv", "--json")
    assert (done.status, done.json["rows"], done.json["answered"], done.json["errors"]) == (0, 3, 3, {})
    out = rows_of("out.csv")
    assert [float(row["predicted_interval_cycles"]) for row in out] == [256 / 2, 32 * (128 + 64) / 128, 64 / 2]
    wide, narrow, a_in_tmem = (float(row["predicted_latency_cycles"]) for row in out)
    assert wide - narrow == (256 - 64) / 2 and narrow > a_in_tmem > 64 / 2
    assert done.json["predicted"]["latency_cycles"] == [wide, narrow, a_in_tmem]


def test_stages_hide_the_memory_s_latency_until_the_copy_engine_is_the_limit(table):
    rows = [f"b200,bf16,128,64,16,{stages}" for stages in (2, 3, 8)]
    two, three, eight = bit2rack.cycles(table(GEMM, *rows)).predicted["cycles_per_k_tile"]
    assert two * 2 == pytest.approx(three * 3, rel=0.02)
    assert eight == pytest.approx(128 + 64, rel=0.02)


def test_operands_that_overflow_l2_come_from_hbm(table):
    def run(*overrides):
        return bit2rack.cycles(table(GEMM, "b200,bf16,64,64,64,2"), overrides=overrides)

    sm = timing_sm()
    warm, cold, slower = run("sm.l2_mib=33", "sm.hbm_cycles=900"), run("sm.l2_mib=32"), run("sm.l2_cycles=390")
    (warm_cycles,), (cold_cycles,), (slower_cycles,) = (x.predicted["cycles_per_k_tile"] for x in (warm, cold, slower))
    assert cold_cycles - warm_cycles == (sm.hbm_cycles - sm.l2_cycles) / 2
    assert slower_cycles - warm_cycles == (390 - sm.l2_cycles) / 2
    assert (warm.unused, cold.unused) == (["sm.hbm_cycles"], [])


def test_measured_values_are_scored_and_never_used(table):
    (alone,) = bit2rack.cycles(table(GEMM, "b200,bf16,64,16,16,2")).predicted["cycles_per_k_tile"]
    measured = table(f"{GEMM},cycles_per_k_tile", f"b200,bf16,64,16,16,2,{2 * alone}", "b200,bf16,64,16,16,2,")
    result = bit2rack.cycles(measured)
    assert result.predicted == {"cycles_per_k_tile": [alone, alone]}
    assert result.errors["cycles_per_k_tile"].model_dump() == {"rows": 1, "median": 0.5, "p90": 0.5}


def test_a_spreadsheet_s_table_keeps_its_form(table):
    lines = [
        "My tiles",
        "",
        "GPU;Dtype;Tile M;Tile N;Tile K;Stages;Cycles per K tile;Who",
        "B200;BF16;64;16;16;3;9,5;me",
    ]
    result = bit2rack.cycles(table(*lines), output="out.csv")
    (row,) = rows_of("out.csv", ";")
    written = float(row["predicted_cycles_per_k_tile"].replace(",", "."))
    assert written == pytest.approx(result.predicted["cycles_per_k_tile"][0], rel=1e-5)
    assert result.errors["cycles_per_k_tile"].median == pytest.approx(written / 9.5 - 1, rel=1e-4)
    assert (row["Who"], result.notes) == ("me", ["These columns are not read: who."])


@pytest.mark.parametrize(
    ("header", "good", "causes"),
    [
        (
            GEMM,
            "b200,bf16,64,16,16,2",
            {
                "b200,bf16,128,256,512,8": "KiB of shared memory, and this SM has 228",
                "b200,bf16,64,20,16,2": "multiple of 8",
                "b200,fp8,64,16,16,2": "instruction's 32",
                "b200,tf32,64,16,16,2": "unknown dtype 'tf32'",
                "a100,bf16,64,16,16,2": "unknown gpu 'a100'",
                "h100,nvfp4,64,16,64,2": "the hopper profile has no e2m1",
            },
        ),
        (
            MMA,
            "b200,bf16,smem,1,64,64",
            {
                "b200,bf16,smem,1,256,64": "m is a multiple of 8 up to 128, not 256",
                "b200,bf16,smem,4,256,64": "sms must be one of 1, 2",
                "b200,bf16,smem,2,256,24": "multiple of 16",
                "b200,bf16,l2,1,64,64": "a_from must be one of smem, tmem",
            },
        ),
    ],
    ids=["gemm", "mma"],
)
def test_a_row_that_cannot_run_is_named_with_its_cause(cli, table, header, good, causes):
    done = cli("cycles", table(header, *causes, good), "-o", "out.csv")
    assert done.status == 1 and f"Answered 1 of {len(causes) + 1} rows" in done.out
    for line, (shown, cause) in enumerate(zip(done.out.splitlines(), causes.values(), strict=False), 2):
        assert shown.startswith(f"Line {line} has no answer") and cause in shown
    assert [bool(list(row.values())[-1]) for row in rows_of("out.csv")] == [False] * len(causes) + [True]


def test_settings_that_cannot_change_an_answer_are_named(table):
    # The preset's own values need no other build.
    link = f"sm.link_cycles={timing_sm().link_cycles}"
    idle = ["tma.request_bytes=64", "tensor_core.k_fp8=32", link, "sm.l2_cycles=100"]
    result = bit2rack.cycles(table(MMA, "b200,bf16,smem,1,64,64"), overrides=[*idle, "tensor_core.k_16bit=16"])
    assert result.unused == [setting.partition("=")[0] for setting in idle]
    assert ", ".join(result.unused) in result.notes[0]


@pytest.mark.parametrize(
    ("lines", "options", "cause"),
    [
        ([MMA, "b200,bf16,smem,1,64,64"], "--on icarus", "verilator"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--on golden", "--on must be one of verilator"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--set sm.pair=true", "sms column decides"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--set tensor_core.family=fp8", "dtype column decides"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--set tensor_core.sparse=true", "dense"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--set attention.rows=4", "would change nothing"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--set sm.smem_cycle=4", "did you mean 'smem_cycles'"),
        ([MMA, "b200,bf16,smem,1,64,64"], "-o table.csv", "this command's input"),
        ([MMA, "b200,bf16,smem,1,64,6.5"], "", "line 2, column n"),
        ([MMA, "b200,int4,smem,1,64,64"], "", "line 2: unknown dtype"),
        ([MMA, "b200,bf16,smem,1,64,64"], "--set sm.exact=true", "runs the timing build"),
        (["gpu,dtype,tile_m,tile_n,tile_k", "b200,bf16,64,64,64"], "", "has no stages"),
        ([GEMM], "", "has no rows"),
    ],
)
def test_bad_input_is_refused(cli, table, lines, options, cause):
    cli("cycles", table(*lines), *options.split()).assert_refused(cause)


@pytest.mark.parametrize("dtype", ["bf16", "mxfp8", "nvfp4"])
@pytest.mark.parametrize(("pair", "m", "a_in_tmem"), [(False, 64, False), (False, 256, True), (True, 256, True)])
def test_the_probes_are_programs_without_a_race(dtype, pair, m, a_in_tmem):
    sm = timing_sm(dtype, "rubin", pair=pair)
    probe = MmaProbe(parameters=sm, mode=MODE_OF_DTYPE[dtype], m=m, n=16, a_in_tmem=a_in_tmem)
    for program in (probe.chain(2), probe.burst(5)):
        run_program(program, multiply=lambda product, _: product.c)


def test_a_burst_that_is_issued_only_a_little_faster_than_it_runs_gives_the_arrays_interval():
    sm = timing_sm()
    probe = MmaProbe(parameters=sm, mode=MODE_OF_DTYPE["bf16"], m=128, n=40, a_in_tmem=True)
    assert 15 < sm.mma_issue_cycles < probe.interval_cycles() == 40 / 2


@pytest.mark.parametrize(("tile", "stages", "cold"), [((64, 192, 16), 3, True), ((64, 184, 64), 7, False)])
def test_a_short_window_gives_the_period_of_a_long_run(tile, stages, cold):
    sizes = dict(zip(("tile_m", "tile_n", "tile_k"), tile, strict=True))
    plan = GemmPlan(parameters=timing_sm(), mode=MODE_OF_DTYPE["bf16"], stages=stages, **sizes)
    short, long = (run_on_rtl(main_loop(plan, k_tiles), cold=cold).cycles for k_tiles in (84, 168))
    assert k_tile_cycles(plan, cold=cold) == pytest.approx((long - short) / 84, rel=0.002)


def test_a_loop_from_hbm_may_repeat_after_more_k_tiles_than_it_has_stages():
    plan = GemmPlan(parameters=timing_sm(), mode=MODE_OF_DTYPE["bf16"], tile_m=64, tile_n=16, tile_k=32, stages=5)
    short, long = (run_on_rtl(main_loop(plan, k_tiles), cold=True).cycles for k_tiles in (30, 36))
    assert k_tile_cycles(plan, cold=True) == pytest.approx((long - short) / 6)


def test_a_loop_is_run_longer_until_it_settles_and_fails_if_it_never_does(monkeypatch):
    def period(cycles_of_turn):
        monkeypatch.setattr(probes, "turn_end_cycles", lambda _, n: np.cumsum([*map(cycles_of_turn, range(n))]))
        return period_cycles(lambda _: None, warm_up=2, window=4)

    monkeypatch.setattr(probes, "run_on_rtl", lambda *_, **__: None)
    assert period(lambda turn: max(100 - 5 * turn, 50)) == 50
    with pytest.raises(bit2rack.CheckFailed, match="does not settle"):
        period(lambda turn: 100 + turn)


def assert_within(result, column, median, p90):
    assert result.answered == result.rows == result.errors[column].rows
    assert result.errors[column].median <= median and result.errors[column].p90 <= p90, result.errors


def test_without_an_output_the_cycles_are_printed(cli, table):
    printed = cli("cycles", table(MMA, "b200,bf16,smem,1,128,64")).out
    assert "b200 bf16 smem 1 128 64 168.0 48.0" in " ".join(printed.split())


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("sms", "targets"),
    [
        ("1", {"interval_cycles": (0.01, 0.03), "latency_cycles": (0.03, 0.06)}),
        ("2", {"interval_cycles": (0.03, 0.12)}),
    ],
)
def test_instructions_take_a_real_b200_s_cycles(shared, table, sms, targets):
    header, *lines = (shared / "measured/cycles/mma.csv").read_text().splitlines()
    column = header.split(",").index("sms")
    result = bit2rack.cycles(table(header, *(line for line in lines if line.split(",")[column] == sms)))
    for name, target in targets.items():
        assert_within(result, name, *target)


@pytest.mark.signoff
def test_instructions_follow_each_other_as_on_a_real_h800(shared, table):
    lines = [
        f"h800,fp16,{a_from},1,64,{row['n']},{row[column]}"
        for row in rows_of(shared / "measured/cycles/h800_wgmma.csv")
        for a_from, column in (("smem", "ss_cycles"), ("tmem", "rs_cycles"))
    ]
    assert_within(bit2rack.cycles(table(f"{MMA},interval_cycles", *lines)), "interval_cycles", 0.01, 0.03)


@pytest.mark.signoff
def test_k_tiles_take_a_real_b200_s_cycles(shared):
    assert_within(bit2rack.cycles(shared / "measured/cycles/one_sm_gemm.csv"), "cycles_per_k_tile", 0.04, 0.12)


@pytest.mark.signoff
def test_releasing_a_early_pays_where_the_kernel_does_it(table):
    tiles = ("64,16,64", "64,64,128", "128,128,128", "128,256,128", "256,256,128", "64,64,192")
    rows = table(GEMM, *(f"rubin,fp8,{tile},{stages}" for tile in tiles for stages in (2, 3, 4, 5)))

    def cycles(early, l2_mib):
        result = bit2rack.cycles(rows, overrides={"sm.early_release": early, "sm.l2_mib": l2_mib})
        return np.array(result.predicted["cycles_per_k_tile"])

    from_l2, from_hbm = (cycles(True, l2_mib) / cycles(False, l2_mib) for l2_mib in (1024, 0))
    assert from_l2.max() <= 1 and from_l2.min() < 0.92
    # The kernel decides by L2's latency, so from HBM the second wait can cost a cycle now and then.
    assert from_hbm.max() < 1.002


@pytest.mark.signoff
def test_the_other_gpus_follow_their_presets(table):
    rows = ["h800,fp16,smem,1,64,128", "b300,nvfp4,smem,1,128,256", "rubin,fp8,smem,1,128,256"]
    result = bit2rack.cycles(table(MMA, *rows))
    assert result.predicted["interval_cycles"] == [128 / 2, 48 * (128 + 256) / 128, 64 * (128 + 256) / 128]
    assert "b300, rubin are unchecked" in result.notes[0] and "only the intervals" in result.notes[1]


def test_the_formula_gives_the_rtl_s_cycles_and_follows_a_setting(table):
    rows = table(
        GEMM, "b200,bf16,128,256,64,4", "b200,bf16,128,64,16,2", "b200,bf16,64,16,16,8", "b200,bf16,64,64,64,2"
    )
    for overrides in ((), ("sm.l2_cycles=700", "sm.hbm_cycles=900")):
        rtl, model = (bit2rack.cycles(rows, on=on, overrides=overrides).predicted for on in ("verilator", "model"))
        assert model["cycles_per_k_tile"] == pytest.approx(rtl["cycles_per_k_tile"], rel=0.05)


def test_a_setting_that_the_formula_lacks_is_unused(table):
    rows = table(GEMM, "b200,bf16,128,256,64,4")
    assert bit2rack.cycles(rows, on="model", overrides=["tma.cache_entries=4"]).unused == ["tma.cache_entries"]


@pytest.mark.parametrize("name", ["one_sm_gemm", "mma"])
def test_the_formula_meets_the_rtl_s_targets_on_a_b200(shared, name):
    result = bit2rack.cycles(shared / f"measured/cycles/{name}.csv", on="model")
    assert result.answered == result.rows
    assert all(each.median <= 0.04 and each.p90 <= 0.12 for each in result.errors.values())
