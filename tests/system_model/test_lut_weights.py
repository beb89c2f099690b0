"""Look-up-table weights in the rack model: 3.375 bits each, multiplied at the rate that their RTL measures."""

from pathlib import Path

import pytest

from bit2rack import InputError, ablate, estimate, train
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.system_model.models.dtypes import DTYPES

RELEASED_BLOCKS = Path(__file__).parents[1] / "released/stored/blocks-v1.json"
LOAD = {"model": "llama-3.1-70b", "tp": 1, "concurrency": 1, "kv_dtype": "fp8"}


def test_fewer_bytes_speed_up_decode_and_fp8_s_rate_slows_prefill():
    lut3, nvfp4 = (estimate(dtype=dtype, **LOAD) for dtype in ("lut3", "nvfp4"))
    assert DTYPES["lut3"].element_bytes * 8 == 3.375
    layer_weights = 80 * 8192 * (2 * 8192 + 2 * 1024 + 3 * 28672)
    saved_gb = layer_weights * (4.5 - 3.375) / 8 / 1e9
    assert nvfp4.memory_gb_per_gpu - lut3.memory_gb_per_gpu == pytest.approx(saved_gb, rel=0.01)
    assert lut3.tpot_ms < nvfp4.tpot_ms and lut3.ttft_ms > nvfp4.ttft_ms
    assert any("No table times lut3" in note for note in lut3.notes)


def test_its_measured_rate_reaches_the_rack_and_no_other_dtype():
    core = shipped_blocks("rubin").blocks["tensor_core"]
    slow = BlocksFile(
        blocks={"tensor_core": core.model_copy(update={"rates": core.rates | {"lut3_macs_per_cycle": 512}})}
    )
    assert estimate(dtype="lut3", blocks=slow, **LOAD).ttft_ms > 3 * estimate(dtype="lut3", **LOAD).ttft_ms
    fp8 = estimate(dtype="fp8", blocks=slow, **LOAD)
    assert fp8.ttft_ms == estimate(dtype="fp8", **LOAD).ttft_ms
    assert any("only for lut3 weights" in note for note in fp8.notes)


@pytest.mark.parametrize("system", ["gb300-nvl72", "b200", "h200"])
@pytest.mark.parametrize("option", ["dtype", "moe_dtype"])
def test_only_rubin_computes_it(system, option):
    with pytest.raises(InputError, match=r"cannot compute in lut3.*only Rubin"):
        estimate(model="gpt-oss-120b", system=system, **{option: "lut3"})


def test_it_is_no_format_for_training():
    with pytest.raises(InputError, match="lut3"):
        train(model="llama-3.1-8b", dtype="lut3")


def test_a_blocks_file_from_before_it_loses_nothing_and_cannot_run_it():
    assert not any("lut3" in note for note in estimate(blocks=RELEASED_BLOCKS, **LOAD).notes)
    with pytest.raises(InputError, match="run `characterize` again"):
        estimate(blocks=RELEASED_BLOCKS, dtype="lut3", **LOAD)


def test_taking_doubled_k_away_keeps_the_decoder():
    (doubled_k,) = [each for each in ablate(dtype="lut3", **LOAD).mechanisms if each.name == "doubled_k"]
    assert 1.2 < doubled_k.ttft_ratio < 2
