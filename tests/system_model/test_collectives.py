"""Links and collectives. An empty calibration gives the declared defaults, so times can be worked by hand."""

import random

import numpy as np
import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.system_model.commands.predict import predict
from bit2rack.system_model.constants.calibration_file import CalibrationFile, load_calibration
from bit2rack.system_model.costs.collectives import all_reduce, collective
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.expert_exchange import expert_combine, expert_dispatch
from bit2rack.system_model.costs.links import host_copy, send
from bit2rack.system_model.hardware.catalog import load_system, system_names
from bit2rack.system_model.models.dtypes import FP8

OPS = ("all_reduce", "all_gather", "reduce_scatter", "alltoall")
UNFITTED = CalibrationFile()


def device(name="vr-nvl72", calibration=None, blocks=None):
    return Device(load_system(name), blocks, load_calibration(calibration))


def draws(count=60):
    rng = random.Random(6)
    for _ in range(count):
        yield int(2 ** rng.uniform(8, 34)), int(2 ** rng.uniform(1, rng.choice((6, 15.8)))), rng.choice((1, 1, 4, 128))


def every_time(gpu, size, gpus, stride):
    tokens = size / 2**16
    costs = [collective(gpu, op, size, gpus, stride=stride) for op in OPS]
    costs += [all_reduce(gpu, size, gpus), send(gpu, size, leaves_domain=gpus > 8), host_copy(gpu, size)]
    costs += [expert_dispatch(gpu, tokens, 4096, 8, gpus, FP8), expert_combine(gpu, tokens, 4096, 8, gpus)]
    return np.array([cost.seconds for cost in costs])


def test_one_shot_by_hand():
    cost = all_reduce(device("h100", UNFITTED), 45_000, 4)
    assert cost.bound == "nvlink one-shot"
    assert cost.busy_s == pytest.approx(3 * 0.1e-6 * (1 + 0.5 / 4) / 0.7)
    waits = dict(cost.waits)
    assert (waits["kernel_launch"], waits["link_latency"]) == pytest.approx((1.3e-6, 0.6e-6))


def test_a_large_ring_by_hand():
    cost = collective(device("h100", UNFITTED), "all_gather", 450e6, 8)
    assert cost.busy_s == pytest.approx(1e-3 * 7 / 8 * (1 + 1 / 8) / 0.8 + (10 + 7 * 2) * 1e-6)
    assert dict(cost.waits)["link_latency"] == pytest.approx(7 * 0.6e-6)


def test_the_algorithm_follows_the_size_and_the_group():
    gpu = device("gb200-nvl72")
    chosen = [all_reduce(gpu, size, gpus).bound for size, gpus in ((2**14, 8), (2**23, 8), (2**32, 72), (2**32, 1440))]
    assert chosen == ["nvlink one-shot", "nvlink two-shot", "nvlink in-switch", "network hierarchical"]
    assert collective(gpu, "all_reduce", 2**30, 2).bound == "nvlink ring"


def test_a_stride_takes_a_small_group_out_of_its_domain():
    gpu = device("h100")
    assert collective(gpu, "all_gather", 2**30, 4, stride=2).bound == "nvlink ring"
    apart = collective(gpu, "all_gather", 2**30, 4, stride=8)
    assert apart.bound == "network hierarchical"
    assert apart.busy_s == pytest.approx(2**30 * 3 / 4 / (50e9 * 0.85), rel=0.01)


def test_each_tier_adds_latency_and_the_hall_halves_the_rate():
    links = [device().network_spanning(gpus) for gpus in (576, 577, 9216, 60_000)]
    assert [link.latency_s * 1e6 for link in links] == pytest.approx([5, 6, 6, 7])
    assert [link.bytes_per_s for link in links] == [200e9, 200e9, 200e9, 100e9]


def test_a_token_crosses_the_network_once_for_each_domain():
    cost = expert_combine(device("h100"), 10_000, 4096, 2, 16)
    assert cost.bound.startswith("network")
    assert cost.busy_s == pytest.approx(10_000 * 8192 * 0.75 / (50e9 * 0.85))


def test_one_gpu_has_nothing_to_exchange():
    assert not np.delete(every_time(device(), 2**20, 1, 1), (5, 6)).any()


def test_counted_writes_save_the_handshake_of_each_phase(changed_block):
    receiver = shipped_blocks("rubin").blocks["counted_write"]
    old = device(blocks=changed_block("counted_write", parameters=receiver.parameters | {"counted": False}))
    handshake_s = 2 * 0.6e-6 + receiver.cycles["handshake_extra"] / 2.384e9
    for size, phases in ((2**14, 1), (2**24, 2)):
        saved_s = all_reduce(old, size, 8).seconds - all_reduce(device(), size, 8).seconds
        assert saved_s == pytest.approx(phases * handshake_s)


def test_two_gpus_share_their_cpus_c2c_link():
    assert host_copy(device(), 450e9 * 0.85).busy_s == pytest.approx(1)


def test_the_link_between_dies_caps_the_memory(system_file):
    slow = system_file('extends = "vr-nvl72"\n[gpu]\ndie_link_tb_per_s = 2')
    assert (device().peak_memory_bytes_per_s, device(slow).peak_memory_bytes_per_s) == (22e12, 8e12)


@pytest.mark.parametrize("name", system_names())
def test_nothing_beats_the_links(name):
    gpu = device(name)
    both_links = gpu.nvlink.bytes_per_s + gpu.network.bytes_per_s
    for size, gpus, stride in draws():
        assert every_time(gpu, size, gpus, stride)[:5].min() >= size * (gpus - 1) / gpus / both_links


@pytest.mark.parametrize(
    "change",
    [
        "[gpu]\nnvlink_gb_per_s = 2000",
        "[gpu]\nnetwork_gb_per_s = 90",
        "[gpu]\nclock_ghz = 3",
        "[gpu]\nsms = 200",
        "[rack]\nnvlink_latency_us = 0.2",
        "[rack]\nnetwork_latency_us = 2",
        "[rack]\nhost_gb_per_s = 500",
        "[cluster]\nhall_bandwidth_share = 1",
    ],
)
def test_faster_hardware_is_never_slower(system_file, change):
    base, faster = device("gb200-nvl72"), device(system_file(f'extends = "gb200-nvl72"\n{change}'))
    ratios = np.array([every_time(faster, *draw) / every_time(base, *draw) for draw in draws()])
    assert ratios.max() <= 1 + 1e-12
    assert ratios.min() < 1


@pytest.mark.parametrize("gpus", [2, 8, 72, 1440])
def test_arrays_give_what_numbers_give(gpus):
    gpu, sizes = device(), 2.0 ** np.arange(8, 34, 3)
    one_by_one = np.array([every_time(gpu, size, gpus, 1) for size in sizes.tolist()])
    assert every_time(gpu, sizes, gpus, 1) == pytest.approx(one_by_one.T)


@pytest.mark.parametrize(
    ("kind", "columns", "good", "bad", "cause"),
    [
        ("nccl", "op,gpus,bytes", "alltoall,8,512", "alltoall,1,512", "at least 2 GPUs"),
        ("fused_allreduce", "gpus,bytes", "8,512", "1,512", "at least 2 GPUs"),
        (
            "moe_alltoall",
            "kernel,op,dtype,ep,tokens_per_rank,hidden,topk,experts",
            "NVLinkOneSided,dispatch,fp8,8,4,4096,8,256",
            "DeepEP,dispatch,fp8,8,4,4096,8,256",
            "unknown kernel",
        ),
    ],
)
def test_a_table_is_recognised_and_a_bad_row_is_explained(tmp_path, kind, columns, good, bad, cause):
    (tmp_path / "table.csv").write_text(f"gpu,{columns}\nrubin,{good}\nrubin,{bad}\n")
    result = predict(tmp_path / "table.csv")
    assert (result.kind, result.answered) == (kind, 1)
    assert cause in result.unanswered[3]
