"""The attention kernels: cases worked by hand, properties, and their tables."""

from functools import cache
from random import Random

import numpy as np
import pytest

from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.predict import predict
from bit2rack.system_model.constants.calibration_file import Calibration, CalibrationFile, load_calibration
from bit2rack.system_model.costs.attention import grouped_attention, latent_attention
from bit2rack.system_model.costs.attention_tiles import query_tile
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.models.dtypes import BF16, FP8

SYSTEMS = ["h100", "gb200-nvl72", "vr-nvl72"]


@cache
def device(system):
    return Device(load_system(system), None, load_calibration(None))


def shapes(count=300):
    """Keyword arguments of `grouped_attention`."""
    pick = Random(0).choice
    for _ in range(count):
        decode, kv_heads = pick([True, False]), pick([1, 2, 8])
        yield {
            "sequences": pick([1, 3, 64, 1024]),
            "new": pick([1, 4] if decode else [1, 100, 1000, 8192, 2**20]),
            "past": pick([0, 50, 4000, 2**20]),
            "query_heads": kv_heads * pick([1, 5, 16, 64]),
            "kv_heads": kv_heads,
            "head_dim": pick([64, 128, 256]),
            "kv": pick([BF16, FP8]),
            "window": pick([0, 0, 128, 4096]),
            "decode": decode,
            "repeated": pick([True, False]),
        }


def latent(gpu, shape):
    sizes = (shape[name] for name in ("sequences", "new", "past", "query_heads", "kv"))
    return latent_attention(gpu, *sizes, decode=shape["decode"])


def test_a_prefill_by_hand():
    """Two tiles a head, of 128 and 256 keys, under the default constants."""
    gpu = Device(load_system("h100"), None, Calibration(CalibrationFile()))
    # An H100 multiplies 8 scores a cycle. Their softmax follows in turn, with its maxima and 123 cycles of latencies.
    key = 128 / 8 + 128 / 16 + 128 / 128 + 123 / 128 + 256 * 0.003
    tile = 3000 + query_tile(gpu, "16bit", 128, 128, 128, False).next_tile_s * 1.83e9
    tiles = 66 * (2 * tile + (128 + 256) * key) / 132 + 0.5 * (tile + 256 * key)
    around = (66 + 2) * 256 * 256 * 0.1 / 132
    cost = grouped_attention(gpu, 1, 256, 0, 66, 2, 128, BF16, decode=False)
    assert (cost.bound, cost.busy_s * 1.83e9) == ("memory", pytest.approx(tiles + around))
    assert dict(cost.waits)["kernel_launch"] == pytest.approx(8e-6)


def test_a_long_decode_by_hand():
    gpu = Device(load_system("h100"), None, Calibration(CalibrationFile()))
    cost = grouped_attention(gpu, 8, 1, 2**20 - 1, 32, 8, 128, BF16, decode=True)
    assert (cost.bound, cost.busy_s) == ("memory", pytest.approx(64 * 2**20 * 512 / (0.88 * 3.35e12), rel=0.01))


@pytest.mark.parametrize("system", SYSTEMS)
def test_nothing_beats_the_roofline(system):
    gpu = device(system)
    for shape in shapes():
        sequences, new, past, heads, kv_heads, dim, kv, window, decode, _ = shape.values()
        scores = sequences * heads * np.minimum(past + np.arange(1, new + 1), window or np.inf).sum()
        read = sequences * (min(past, window - 1 if window else past) + new) * kv_heads * 2 * dim * kv.element_bytes
        floor_s = max(4 * dim * scores / gpu.peak_flops[kv.mode], read / gpu.peak_memory_bytes_per_s)
        assert grouped_attention(gpu, **shape).seconds >= floor_s, shape

        flops = 2 * (1088 if decode else 320) * sequences * heads * new * (past + (new + 1) / 2)
        read = sequences * (past + new) * 576 * kv.element_bytes * decode
        assert latent(gpu, shape).busy_s >= max(flops / gpu.peak_flops[kv.mode], read / gpu.peak_memory_bytes_per_s)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("figure", ["sms = 256", "clock_ghz = 2.6", "memory_tb_per_s = 30"])
def test_faster_hardware_is_never_slower(system_file, system, figure):
    slow, fast = device(system), device(system_file(f'extends = "{system}"\n[gpu]\n{figure}'))
    for shape in shapes():
        assert grouped_attention(fast, **shape).seconds <= grouped_attention(slow, **shape).seconds * (1 + 1e-12)
        assert latent(fast, shape).seconds <= latent(slow, shape).seconds * (1 + 1e-12)


def test_arrays_give_what_plain_numbers_do():
    gpu = device("gb200-nvl72")
    for shape in shapes(60):
        arrays = {k: np.array([v], float) if type(v) is int and k != "window" else v for k, v in shape.items()}
        assert grouped_attention(gpu, **arrays).seconds == pytest.approx([grouped_attention(gpu, **shape).seconds])


@pytest.mark.parametrize("window", [0, 4096])
def test_chunks_add_up_to_about_the_whole_prompt(window):
    def busy_s(new, past):
        return grouped_attention(device("vr-nvl72"), 1, new, past, 64, 8, 256, FP8, window=window, decode=False).busy_s

    assert sum(busy_s(8192, past) for past in range(0, 2**20, 8192)) == pytest.approx(busy_s(2**20, 0), rel=0.05)


@pytest.mark.parametrize(("new", "decode"), [(1, True), (512, False)])
def test_context_beyond_the_window_is_free(new, decode):
    near, far = (
        grouped_attention(device("h100"), 8, new, past, 8, 1, 64, BF16, window=128, decode=decode)
        for past in (128, 2**20)
    )
    assert near == far


def test_gb300s_exp_rate_shows_only_where_exp_was_the_limit():
    def speed_up(kv):
        old, new = (latent_attention(device(f"gb{n}-nvl72"), 1, 32768, 0, 128, kv, decode=False) for n in (200, 300))
        return old.bound, old.seconds / new.seconds

    (fp8_bound, fp8_gain), (bf16_bound, bf16_gain) = speed_up(FP8), speed_up(BF16)
    assert (fp8_bound, bf16_bound) == ("exp", "stages")  # keys of 192 in BF16 leave room for one stage
    assert fp8_gain > 1.15
    assert bf16_gain == pytest.approx(1, abs=0.05)


def test_half_the_exp_rate_lengthens_both_prefills():
    block = shipped_blocks("rubin").blocks["exp_unit"]
    halved = block.model_copy(update={"rates": {name: rate / 2 for name, rate in block.rates.items()}})
    narrow = Device(load_system("vr-nvl72"), BlocksFile(blocks={"exp_unit": halved}), load_calibration(None))
    for cost in (
        lambda gpu: grouped_attention(gpu, 1, 2**17, 0, 64, 8, 128, FP8, decode=False),
        lambda gpu: latent_attention(gpu, 1, 2**17, 0, 128, FP8, decode=False),
    ):
        assert cost(narrow).seconds > 1.15 * cost(device("vr-nvl72")).seconds


@pytest.mark.parametrize(
    ("kind", "columns", "cells"),
    [
        ("attention_prefill", "attn_dtype,seq_tokens,kv_heads,head_dim,window_tokens", "bf16,512,2,64,128"),
        ("attention_prefill", "seq_tokens,kv_heads,head_dim", "512,2,64"),
        ("attention_decode", "kv_tokens,kv_heads,head_dim,window_tokens", "512,2,64,0"),
        ("mla_prefill", "seq_tokens", "512"),
        ("mla_decode", "kv_tokens", "512"),
    ],
)
def test_each_table_is_recognised(tmp_path, kind, columns, cells):
    table = tmp_path / "table.csv"
    table.write_text(f"gpu,kv_dtype,batch,q_heads,{columns}\nrubin,fp8,4,8,{cells}\n")
    result = predict(table)
    assert (result.kind, result.answered) == (kind, 1)

    table.write_text(table.read_text().replace("fp8", "fp5"))
    with pytest.raises(InputError, match="kv_dtype"):
        predict(table)
