"""The SM's golden model: the values that programs leave in memory."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bit2rack.common.formats import BF16, E2M1, E3M2, E4M3, FP16, UE4M3, UE8M0
from bit2rack.common.parameters.sm import SmParameters
from bit2rack.common.profiles import Mode
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.operands import Operand
from bit2rack.golden.sm.commands import Load, Mma, Move, Scales, Store
from bit2rack.golden.sm.descriptors import descriptor_bytes
from bit2rack.golden.sm.machine import GlobalMemory, ProgramError, run_program, run_queues
from bit2rack.golden.sm.program import Program
from bit2rack.golden.tensor_core import Product, compute
from bit2rack.golden.tma import Copy, Descriptor, Shape

M, N, STEPS = 16, 32, 2
MODES = {
    "bf16": ("16bit", Mode(BF16, BF16)),
    "fp16 result": ("16bit", Mode(FP16, FP16, result=FP16)),
    "mxfp8": ("fp8", Mode(E4M3, E3M2, UE8M0)),
    "nvfp4": ("fp4", Mode(E2M1, E2M1, UE4M3)),
}


def operand(rng, rows, k, element, scale):
    # Without the top bit of the exponent, no code is special and no sum overflows.
    codes = rng.integers(1 << element.bits, size=(rows, k)) & ~(1 << element.bits - 2 if element.bits > 6 else 0)
    if scale is None:
        return Operand(codes, element)
    return Operand(codes, element, rng.integers(0x70, 0x7E, size=(rows, k // scale.elements_per_scale)), scale)


def row_bytes(operand, family):
    codes = operand.codes
    return codes[:, ::2] | codes[:, 1::2] << 4 if family == "fp4" else codes.view(np.uint8)


def load(program, matrix, pitch, barrier, sm):
    """Loads a matrix of bytes as a tile, block by block."""
    rows, length = matrix.shape
    tile, tensor = program.tile(rows, length, pitch), program.tensor(matrix, (rows, pitch))
    for offset in range(0, length, pitch):
        program.add("load", Load(tensor.box_at(0, offset), tile.at(offset, rows).address, barrier.index), sm=sm)
    return tile, rows * -(-length // pitch) * pitch


def gemm(parameters, mode, pitch, a_in_tmem=False):
    """A program in which each SM multiplies its own A by one B, and for each SM its D and the plain product."""
    rng, family, k = np.random.default_rng(0), parameters.tensor_core.family, parameters.datapath.k
    program, b, results = Program(parameters), operand(rng, N, STEPS * k, mode.b, mode.scale), []
    full, moved, done, out, stored = (program.barrier(name) for name in ("full", "moved", "done", "out", "stored"))
    for sm in range(parameters.sms):
        a, rows_b = operand(rng, M, STEPS * k, mode.a, mode.scale), N // parameters.sms
        matrices = [(row_bytes(a, family), pitch), (row_bytes(b, family)[sm * rows_b :][:rows_b], pitch)]
        if mode.scale:
            matrices += [(a.scales, 16), (b.scales, 16)]
        tiles, sizes = zip(*(load(program, *each, full, sm) for each in matrices), strict=True)
        program.add("load", full.arrive(sum(sizes)), sm=sm)
        d, column = program.columns(N), program.columns(STEPS * parameters.k_bytes // 4)
        to_tmem = Move(to_tmem=True, column=column, tile=tiles[0], rows=M, columns=STEPS * parameters.k_bytes // 4)
        program.add("vector", full.wait(0), to_tmem, moved.arrive(), sm=sm)
        program.add("matrix", moved.wait(0), sm=sm)
        if mode.scale:
            program.add("matrix", Scales(m=M, n=N, a=tiles[2].address, b=tiles[3].address), sm=sm)
        for step in range(STEPS):
            offset = step * parameters.k_bytes
            mma = Mma(
                m=M,
                n=N,
                a=column + offset // 4 if a_in_tmem else tiles[0].at(offset, M),
                b=tiles[1].at(offset, rows_b),
                d=d,
                mode=mode,
                accumulate=step > 0,
                pair=parameters.pair,
                scale_offset=step * k // mode.scale.elements_per_scale if mode.scale else 0,
            )
            program.add("matrix", mma, sm=sm)
        program.add("matrix", done.commit(), sm=sm)
        tile, result = program.tile(M, 4 * N, 128), program.tensor(np.ones((M, N), np.uint32), (M, N))
        to_smem = Move(to_tmem=False, column=d, tile=tile, rows=M, columns=N)
        program.add("vector", done.wait(0), to_smem, out.arrive(), sm=sm)
        program.add("store", out.wait(0), Store(result.box_at(0, 0), tile.address, stored.index), sm=sm)
        results.append((result, compute(Product.of(a, b, result=mode.result), parameters.datapath)))
    return program, results


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize(("pitch", "a_in_tmem"), [(16, False), (32, True), (64, False), (128, True)])
@pytest.mark.parametrize("name", MODES)
def test_a_program_gives_the_plain_product(name, pitch, a_in_tmem, pair):
    family, mode = MODES[name]
    program, results = gemm(SmParameters(pair=pair).in_family(family), mode, pitch, a_in_tmem)
    memory = run_program(program)
    for tensor, expected in results:
        assert len(np.unique(expected)) > M * N // 2
        assert np.array_equal(tensor.read(memory), expected)


def test_the_fast_product_gives_the_same_memory():
    program, _ = gemm(SmParameters(), MODES["nvfp4"][1], 64)
    assert np.array_equal(run_program(program, multiply=compute_fast), run_program(program))


def test_the_timing_build_adds_nothing():
    program, [(tensor, _)] = gemm(SmParameters(exact=False), MODES["nvfp4"][1], 64)
    assert not tensor.read(run_program(program)).any()


def test_a_reused_b_is_that_of_the_instruction_before():
    program, [(tensor, expected)] = gemm(SmParameters(), MODES["nvfp4"][1], 64)
    wait, scales, first, second, commit = program.queues[0]["matrix"]
    elsewhere = replace(second, d=program.columns(N), accumulate=False)
    program.queues[0]["matrix"][:] = [wait, scales, first, elsewhere, replace(second, b=None), commit]
    assert np.array_equal(tensor.read(run_program(program)), expected)


def through_smem(program, source, destination, box_bytes):
    full, stored = program.barrier("full"), program.barrier("stored")
    program.add("load", full.arrive(box_bytes), Load(source, 0, full.index))
    program.add("store", full.wait(0), Store(destination, 0, stored.index))


def test_a_load_fills_with_zeros_and_a_store_stays_inside_its_tensor():
    program, matrix = Program(SmParameters()), np.arange(1, 5 * 21 + 1, dtype=np.uint8).reshape(5, 21)
    source, destination = program.tensor(matrix, (8, 64)), program.tensor(np.full((7, 43), 255, np.uint8), (8, 64))
    through_smem(program, source.box_at(-1, -16), destination.box_at(0, 0), source.box_bytes)
    expected = np.zeros((7, 43), np.uint8)
    expected[1:6, 16:37] = matrix
    memory = run_program(program)
    assert np.array_equal(destination.read(memory), expected)
    assert np.count_nonzero(memory != program.memory) == expected.size


def test_memory_may_lie_at_any_addresses_and_records_what_was_touched():
    program, high = Program(SmParameters()), 2**64 - 128
    descriptor = Descriptor(base=high + 112, rank=1, element_bytes=1, sizes=(32,), strides=(), box=(32,))
    through_smem(program, Copy(128), Copy(128, base=2**40, shape=Shape((20,), ())), 32)
    lines = [bytes(range(128)), descriptor_bytes(descriptor), bytes(128), bytes(range(128, 256))]
    memory = GlobalMemory(np.frombuffer(b"".join(lines), np.uint8), [0, 128, 2**40, high])
    run_queues(program.parameters, program.queues, memory)
    assert memory.lines[2, :21].tolist() == [*range(240, 256), 0, 1, 2, 3, 0]
    assert memory.fetched[0] == {0, 128, high}
    assert np.flatnonzero(memory.stored).tolist() == list(range(256, 276))


def test_the_manuals_example_runs_and_reports_what_the_manual_shows():
    page = (Path(__file__).parents[2] / "docs/reference/sm/programs.md").read_text()
    example, shown = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "text"))
    exec(example, {})
    with pytest.raises(ProgramError) as caught:
        exec(example.replace("full.wait(0), ", ""), {})
    for line, start in zip(str(caught.value).splitlines(), shown.splitlines(), strict=True):
        assert line.startswith(start.removesuffix("..."))
