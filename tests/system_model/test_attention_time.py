"""Attention's time follows the measured rates of the blocks on its path."""

import pytest

from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.estimate import estimate
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.costs.attention import grouped_attention
from bit2rack.system_model.costs.attention_tiles import query_tile
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.settings import DeviceSettings
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.models.dtypes import BF16, FP8

LLAMA = {"model": "llama-3.1-70b", "isl": 8192, "tp": 1, "concurrency": 1}


def pace(system="vr-nvl72", blocks=None, sparse=False, kv=FP8):
    """What bounds a prefill with heads of 128, and the cycles of a step of 128 queries and 128 keys."""
    device = Device(load_system(system), blocks, load_calibration(None), DeviceSettings(sparse_attention=sparse))
    cost = grouped_attention(device, 1, 8192, 0, 64, 8, 128, kv, decode=False)
    return cost.bound, pytest.approx(128 * query_tile(device, kv.mode, 128, 128, 128, False).key_s * device.clock_hz)


def vector_step(scores_per_cycle, sparse=False):
    """The maxima and the rescaling take 128 cycles each. Three commands, two waits and a softmax have latencies."""
    return 128 * 128 / scores_per_cycle + 2 * 128 + 3 * 22 + 2 * 29 + 50 + 5 * sparse


@pytest.fixture
def slowed(changed_block):
    def build(name, factor):
        rates = shipped_blocks("rubin").blocks[name].rates
        return changed_block(name, rates={key: rate / factor for key, rate in rates.items()})

    return build


@pytest.mark.parametrize("model", ["llama-3.1-70b", "deepseek-r1"])
def test_half_the_exp_rate_lengthens_a_128k_prefill(slowed, model):
    whole, half = (estimate(model=model, isl=131072, blocks=blocks) for blocks in (None, slowed("exp_unit", 2)))
    assert half.ttft_ms > 1.1 * whole.ttft_ms
    assert (whole.bounds["prefill.attention"], half.bounds["prefill.attention"]) == ("exp", "exp")


@pytest.mark.parametrize(
    ("sparse", "block", "factor", "bound", "scores_per_cycle"),
    [
        (False, "sparse_compressor", 8, "exp", 64),
        (False, "exp_unit", 4, "exp", 16),
        (False, "softmax", 2, "softmax", 32),
        (True, "exp_unit", 4, "exp", 32),
        (True, "sparse_compressor", 8, "compression", 16),
    ],
)
def test_the_slowest_unit_sets_the_softmaxs_pace(slowed, sparse, block, factor, bound, scores_per_cycle):
    assert pace(blocks=slowed(block, factor), sparse=sparse) == (bound, vector_step(scores_per_cycle, sparse))


def test_in_16_bits_rubins_products_hide_its_softmax():
    assert (pace(kv=BF16), pace(kv=BF16, sparse=True)) == (("tensor", 1024), ("tensor", 512 + 256))


def test_blackwell_waits_for_its_16_exponentials_a_cycle():
    assert pace("gb200-nvl72") == ("exp", vector_step(16))


def test_softmax_names_the_format_of_the_exponentials(changed_block):
    assert pace(blocks=changed_block("softmax", parameters={"exp_format": "fp32"})) == ("exp", vector_step(32))


@pytest.mark.parametrize("key", ["exp_units", "softmax_units", "compressors"])
def test_the_system_counts_the_units(system_file, key):
    system = system_file(f'extends = "vr-nvl72"\n[gpu]\n{key}_per_sm = 1')
    assert pace(system, sparse=True)[1] == vector_step(32, sparse=True)


@pytest.mark.parametrize(("longer", "extra"), [((), 0), (("exp_unit",), 5), (("exp_unit", "softmax"), 5)])
def test_the_exp_lanes_latency_is_paid_once(longer, extra):
    shipped = shipped_blocks("rubin").blocks
    given = {n: shipped[n].model_copy(update={"latency_cycles": shipped[n].latency_cycles + 5}) for n in longer}
    breakdown = estimate(**LLAMA, blocks=BlocksFile(blocks=given)).breakdown
    cycles = (breakdown["decode.exp_unit_latency"] + breakdown["decode.softmax_latency"]) * 2.384e6 / 80
    assert cycles == pytest.approx(shipped["softmax"].latency_cycles + extra)


def test_sparse_attention_is_off_unless_asked_for_and_then_says_so(cli):
    dense, sparse = cli("estimate", "--json").json, cli("estimate", "--sparse-attention", "--json").json
    assert (dense["sparse_attention"], sparse["sparse_attention"]) == (False, True)
    assert ["lossy" in " ".join(result["notes"]) for result in (dense, sparse)] == [False, True]
    assert ["prefill.sparse_compressor_latency" in result["breakdown"] for result in (dense, sparse)] == [False, True]
    assert "lossy" in cli("estimate", "--sparse-attention").out


def test_a_gpu_without_a_compressor_refuses(cli, changed_block):
    cli("estimate", "--system", "gb300-nvl72", "--sparse-attention").assert_refused("sparse_compressor")
    with pytest.raises(InputError, match="has none"):
        estimate(system="h200", sparse_attention=True, blocks=changed_block("sparse_compressor"))


@pytest.mark.parametrize("block", ["exp_unit", "softmax", "sparse_compressor"])
def test_a_missing_rate_is_named(changed_block, block):
    with pytest.raises(InputError, match=rf"{block} has no \w+_per_cycle rate"):
        estimate(sparse_attention=True, blocks=changed_block(block, rates={}))
