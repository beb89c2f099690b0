import pytest

from bit2rack import characterize, verify
from bit2rack.common.block_schemas import SM_KERNEL_CYCLES, SM_KERNEL_RATES
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.presets import PRESETS, Design, settings_of
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.env.endurance import RUN_BEATS, RUN_RESULTS, STALL_CYCLES

QUICK_BLOCK = "sparse_decompressor"


def assert_passed(result):
    assert [run.failure for run in result.runs if not run.passed] == []
    assert result.passed == len(result.runs) > 0


def assert_every_bin_hit(run):
    assert [(point, name) for point, bins in run.coverage.items() for name, hits in bins.items() if not hits] == []


def assert_endured(run):
    assert run.compared > RUN_RESULTS and run.endurance_cycles > RUN_BEATS + 2 * STALL_CYCLES


def signoff_if(slow, value):
    return pytest.param(value, marks=pytest.mark.signoff) if slow else value


@pytest.mark.first
@pytest.mark.parametrize("block", [signoff_if(block != QUICK_BLOCK, block) for block in BENCHES])
def test_each_block_passes_in_equal_cycles_with_every_bin_hit(block):
    result = verify(block)
    assert_passed(result)
    icarus, verilator = result.runs
    assert (icarus.cycles, icarus.coverage) == (verilator.cycles, verilator.coverage)
    assert_every_bin_hit(icarus)
    assert_endured(verilator)


@pytest.mark.first
@pytest.mark.parametrize("block", [block for block in BENCHES if block != QUICK_BLOCK])
def test_a_slower_block_passes_its_short_tests_on_verilator_and_some_in_equal_cycles_on_icarus(block):
    both = verify(block, test="directed" if block == "sm" else "directed,random_idle_bursts_stall_random,reset*")
    assert_passed(both)
    icarus, verilator = both.runs
    assert (icarus.cycles, icarus.coverage) == (verilator.cycles, verilator.coverage)
    short = verify(block, sim="verilator", test="directed,random*,reset*")
    assert_passed(short)
    assert_every_bin_hit(short.runs[0])


@pytest.mark.parametrize(
    "settings", [{"k": 64, "scale": "ue8m0"}, {"k": 96}, {"scale": "ue4m3", "fused": True}, {"scale": "all"}], ids=str
)
def test_other_macs(settings):
    overrides = {f"nvfp4_mac.{key}": value for key, value in settings.items()}
    assert_passed(verify("nvfp4_mac", sim="icarus", test="directed,reset*", overrides=overrides))


ONE_CELL = ["tensor_core.rows=1", "tensor_core.cols=1"]
RUBIN_MODES = [
    "tensor_core.sparse=true",
    "tensor_core.sparse=true tensor_core.fp4_sparsity=pairs",
    "tensor_core.fp4_scale=all",
    "tensor_core.fp4_scale=all tensor_core.sparse=true",
    "tensor_core.family=lut3",
    "nvfp4_mac.scale=all",
    "nvfp4_mac.scale=ue5m3",
]


@pytest.mark.signoff
@pytest.mark.parametrize("settings", RUBIN_MODES)
def test_each_of_rubin_s_modes_passes_in_equal_cycles_with_every_bin_hit(settings):
    result = verify(settings.partition(".")[0], overrides=settings.split())
    assert_passed(result)
    icarus, verilator = result.runs
    assert (icarus.cycles, icarus.coverage) == (verilator.cycles, verilator.coverage)
    assert_every_bin_hit(icarus)


@pytest.mark.parametrize("setting", ["tensor_core.fp4_scale=all", "tensor_core.family=lut3"])
def test_one_cell_with_rubin_s_formats_shows_no_x(setting):
    assert_passed(verify("tensor_core", sim="icarus", test="directed,reset*", overrides=[*ONE_CELL, setting]))


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_blocks_have_the_presets_parameters(preset):
    design = Design.of(preset)
    shipped = {name: timing.parameters for name, timing in shipped_blocks(preset).blocks.items()}
    assert shipped == {name: settings_of(design.parameters(name)) for name in design.blocks}, "run `make blocks`"


@pytest.mark.signoff
@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_blocks_are_what_the_rtl_measures(preset):
    assert characterize(preset=preset) == shipped_blocks(preset), "the RTL or a kernel has changed: run `make blocks`"


@pytest.mark.first
def test_rubins_shipped_blocks_are_what_the_rtl_measures_without_kernels():
    wanted = shipped_blocks("rubin").model_copy(deep=True)
    sm = wanted.blocks["sm"]
    for table, keys in ((sm.rates, SM_KERNEL_RATES), (sm.cycles, SM_KERNEL_CYCLES)):
        for key in keys:
            del table[key]
    wanted.blocks["sm"] = sm.model_copy(update={"kernels_simulator": None})
    assert characterize(kernels=False) == wanted, "the RTL has changed: run `make blocks`"


def test_both_simulators_measure_the_same():
    assert characterize("nvfp4_mac", sim="verilator").blocks["nvfp4_mac"] == shipped_blocks("rubin").blocks["nvfp4_mac"]


@pytest.mark.parametrize("family", ["fp4", "fp8", "16bit", "tf32"])
def test_sparse_cores_flag_bad_metadata_and_show_no_x(family):
    overrides = {"tensor_core.family": family, "tensor_core.sparse": True}
    result = verify("tensor_core", sim="icarus", test="reset*", transactions=24, overrides=overrides)
    assert_passed(result)
    assert all(result.runs[0].coverage["error"].values())
