import random

import numpy as np
import pytest

from bit2rack.common.errors import InputError
from bit2rack.system_model.calibration.predict import context_for
from bit2rack.system_model.commands.predict import predict
from bit2rack.system_model.constants.calibration_file import Calibration, CalibrationFile
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.experts import experts
from bit2rack.system_model.costs.gemm import elementwise, gemm
from bit2rack.system_model.costs.matmul import product
from bit2rack.system_model.costs.routing import expert_load, independent_load
from bit2rack.system_model.models.dtypes import BF16, DTYPES, FP8, NVFP4

GPUS = ["h100", "gb200", "gb300", "rubin"]


@pytest.fixture(scope="module")
def context():
    return context_for(None, None, None)


def cases(device, count=60):
    """Random kernels, each as a function of the device, with the least FLOPs and bytes that it needs."""
    rng = random.Random(1)
    dtypes = [dtype for dtype in DTYPES.values() if dtype.mode in device.peak_flops]
    for _ in range(count):
        dtype, alone = rng.choice(dtypes), rng.random() < 0.5
        m, k, n = (int(2 ** rng.uniform(low, 15)) for low in (0, 6, 6))
        yield (
            lambda on, shape=(m, k, n, dtype), alone=alone: gemm(on, *shape, quantise_input=alone, alone=alone),
            dtype.mode, 2 * m * k * n, k * n * dtype.element_bytes + 2 * m * n,
        )  # fmt: skip
        ep, balanced = rng.choice([1, 4, 32]), rng.random() < 0.5
        load = m, 128, 4, ep
        touched, rows = independent_load(*load, 128 // ep, balancer=False)
        if alone or balanced:
            touched, rows = expert_load(*load, balanced=balanced)
        yield (
            lambda on, s=(m, k, n, 128, 4, ep, dtype), b=balanced, a=alone: experts(on, *s, balanced=b, alone=a),
            dtype.mode, 6 * rows * k * n, 3 * touched * k * n * dtype.element_bytes,
        )  # fmt: skip


@pytest.mark.parametrize("gpu", GPUS)
def test_nothing_beats_the_roofline(context, gpu):
    device = context.device(gpu)
    for cost, mode, flops, moved in cases(device):
        busy_s, _, waits, excess_s, *_ = cost(device)
        roofline_s = max(flops / device.peak_flops[mode], moved / device.peak_memory_bytes_per_s)
        assert busy_s >= busy_s - excess_s >= roofline_s * (1 - 1e-9)
        assert all(seconds >= 0 for _, seconds in waits)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("figure", ["memory_tb_per_s", "sms", "clock_ghz", "tensor_cores_per_sm"])
def test_faster_hardware_is_never_slower(context, gpu, figure):
    device, system = context.device(gpu), context.system(gpu)
    value = getattr(system.parts.gpu, figure)
    faster = Device(system.with_gpu(**{figure: type(value)(value * 1.25)}), None, device.calibration)
    for cost, *_ in cases(device):
        assert cost(faster).seconds <= cost(device).seconds * (1 + 1e-12)


def test_one_tile_too_many_costs_a_whole_wave(context):
    """An H100 has 132 SMs, and each takes 1,024 cycles for a K tile of 128 x 256 in BF16."""
    device = Device(context.system("h100").with_gpu(memory_tb_per_s=8), None, context.calibration)

    def in_waves(row_tiles):
        tiles = product(device, BF16, 128 * row_tiles, 64 * 1000, 256, 1).tiles
        return (tiles.busy_s + tiles.idle_s) * device.clock_hz / (1000 * 1024)

    assert in_waves(132) == pytest.approx(1, abs=0.01)
    assert in_waves(133) == pytest.approx(1.25, abs=0.01)  # with tiles a quarter as wide, in five waves


def test_a_few_tiles_of_a_long_k_are_split_among_the_sms(context):
    """A K tile takes 120 cycles to issue, however small it is."""
    device = context.device("gb200")
    tiles = product(device, BF16, 8, 64 * 1000, 32, 1).tiles
    assert tiles.busy_s * device.clock_hz == pytest.approx(1000 * 120 / 4, rel=0.1)


def test_tile_launch_fills_the_last_wave_only_inside_a_step(context):
    def idle_s(gpu, alone):
        return dict(gemm(context.device(gpu), 5000, 4096, 5000, FP8, alone=alone).waits)["idle_last_wave"]

    assert idle_s("rubin", False) == 0 < idle_s("rubin", True)
    assert idle_s("gb200", False) == idle_s("gb200", True) > 0


def test_only_gpus_without_the_override_wait_for_descriptors(context):
    rubin, gb200 = (dict(experts(context.device(g), 64, 4096, 1536, 128, 8, 8, FP8).waits) for g in ("rubin", "gb200"))
    assert rubin["descriptor_stalls"] == 0 < gb200["descriptor_stalls"]


def test_bounds_and_quantising(context):
    device = context.device("gb200")
    assert [gemm(device, rows, 8192, 8192, FP8).bound for rows in (1, 8192)] == ["memory", "tensor"]
    for dtype, costs_more in ((BF16, False), (FP8, True)):
        plain, quantising = (gemm(device, 64, 4096, 4096, dtype, quantise_input=q).seconds for q in (False, True))
        assert (quantising > plain) == costs_more


def test_elementwise_by_hand(context):
    cost = elementwise(context.device("gb200", Calibration(CalibrationFile())), 20e6)
    assert cost.busy_s == pytest.approx(20e6 / (8e12 * 0.85) + 1e-6)  # the defaults, and half of the ramp


def test_arrays_agree_with_numbers(context):
    device, tokens = context.device("gb200"), [1, 33, 700, 9000]
    for cost in (
        lambda m: gemm(device, m, 4096, 1536, NVFP4, quantise_input=True),
        lambda m: experts(device, m, 4096, 1536, 128, 8, 4, NVFP4, low_latency=False, alone=True),
    ):
        assert cost(np.array(tokens, float)).seconds == pytest.approx([cost(m).seconds for m in tokens])


def test_the_faster_expert_kernel_is_taken(context):
    for tokens in (1, 30000):
        best, *both = (
            experts(context.device("gb200"), tokens, 7168, 2048, 256, 8, 8, NVFP4, low_latency=choice).seconds
            for choice in (None, False, True)
        )
        assert best == min(both) < max(both)


def test_balanced_routing_by_hand():
    assert expert_load(2, 128, 8, 4, balanced=True) == (4, 4)
    assert expert_load(1024, 128, 8, 4, balanced=True) == (32, 2048)


@pytest.mark.parametrize("tokens", [1, 7, 100, 20000])
@pytest.mark.parametrize(("count", "per_token", "ep"), [(8, 2, 1), (8, 2, 8), (256, 8, 1), (256, 8, 64)])
def test_skewed_routing_is_possible_and_no_lighter_than_even(tokens, count, per_token, ep):
    touched, rows = expert_load(tokens, count, per_token, ep, balanced=False)
    assert 1 <= touched <= min(rows, count / ep)
    assert tokens * per_token / ep <= rows <= tokens * min(per_token, touched) * (1 + 1e-12)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu,dtype,m,n,k\nh100,nvfp4,1,64,64", "cannot multiply nvfp4"),
        ("gpu,dtype,m,n,k\nh100,fp7,1,64,64", "fp7"),
        ("gpu,dtype,routing,tokens,hidden,expert_inter,topk,experts\nh100,fp8,odd,1,64,64,2,8", "routing must be"),
        ("gpu,dtype,tokens,hidden,expert_inter,topk,experts\nh100,fp8,1,64,64,9,8", "exceed the 8 experts"),
    ],
)
def test_impossible_rows_are_refused(tmp_path, text, cause):
    (tmp_path / "rows.csv").write_text(text + "\n")
    with pytest.raises(InputError, match=cause):
        predict(tmp_path / "rows.csv")
