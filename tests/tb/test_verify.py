import pytest

from bit2rack import characterize, verify
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.presets import PRESETS
from bit2rack.tb.catalog import BENCHES


def assert_passed(result):
    assert [run.failure for run in result.runs if not run.passed] == []
    assert result.passed == len(result.runs) > 0


@pytest.mark.parametrize("block", BENCHES)
def test_each_block_passes_in_equal_cycles_with_every_bin_hit(block):
    result = verify(block)
    assert_passed(result)
    icarus, verilator = result.runs
    assert (icarus.cycles, icarus.coverage) == (verilator.cycles, verilator.coverage)
    assert [(point, name) for point, bins in icarus.coverage.items() for name, hits in bins.items() if not hits] == []


@pytest.mark.parametrize(
    "settings", [{"k": 64, "scale": "ue8m0"}, {"k": 96}, {"scale": "ue4m3", "fused": True}], ids=str
)
def test_other_macs(settings):
    overrides = {f"nvfp4_mac.{key}": value for key, value in settings.items()}
    assert_passed(verify("nvfp4_mac", sim="icarus", test="directed,reset*", overrides=overrides))


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_blocks_are_what_the_rtl_measures(preset):
    assert characterize(preset=preset) == shipped_blocks(preset), "the RTL has changed: run `make blocks`"


def test_both_simulators_measure_the_same():
    assert characterize("nvfp4_mac", sim="verilator").blocks["nvfp4_mac"] == shipped_blocks("rubin").blocks["nvfp4_mac"]


@pytest.mark.parametrize("family", ["fp4", "fp8", "16bit", "tf32"])
def test_sparse_cores_flag_bad_metadata_and_show_no_x(family):
    overrides = {"tensor_core.family": family, "tensor_core.sparse": True}
    result = verify("tensor_core", sim="icarus", test="reset*", transactions=24, overrides=overrides)
    assert_passed(result)
    assert all(result.runs[0].coverage["error"].values())
