"""The vector engine's RTL against its golden model, on values that are rich in corner cases."""

from dataclasses import replace

import numpy as np
import pytest

from bit2rack import sm
from bit2rack.common.presets import Design
from bit2rack.common.vector_interface import OUTPUTS, SOFTMAXES
from bit2rack.golden.numbers import encode
from bit2rack.sm import Combine, Finish, Vector
from bit2rack.tb.numerics.sm_settings import kernel_sm

NARROW = kernel_sm(Design.of("rubin"), narrow=True, sparse=True)
COLUMNS = 96
A, B, D, ROW_D, END = 0, 96, 192, 288, 320
CORNERS = [0, 1, 0x7FFFFF, 0x800000, 0x3F800000, 0x7E800000, 0x7E800001, 0x7F7FFFFF, 0x7F800000, 0x7F800001]


def values(rng, kind, rows):
    shape = (rows, COLUMNS)
    if kind == "usual":
        return encode(rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 8, (rows, 1)), sm.FP32)
    if kind == "ties":
        return encode(rng.integers(-512, 512, shape) * 2.0 ** rng.integers(-26, 9, (rows, 1)), sm.FP32)
    noise = rng.integers(0, 2**32, shape, np.uint32)
    corners = rng.choice(np.array(CORNERS, np.uint32), shape) | noise & 1 << 31
    return np.where(rng.random(shape) < rng.choice([0, 0.03, 0.9], (rows, 1)), corners, noise)


def commands_of(parameters, rng, rows):
    for combine in list(Combine)[1:]:
        for b in (B, sm.PerRow(B + int(rng.integers(COLUMNS))), sm.Constant(int(rng.integers(2**32)))):
            yield [Vector(rows=rows, columns=COLUMNS - 12, a=A, combine=combine, b=b, d=D)]
    yield [Vector(rows=rows, columns=COLUMNS, a=A, combine=Combine.MASK, b=sm.Constant(1070), offset=1001, d=D)]
    for finish, output in OUTPUTS.items():
        targets = {"d": D if output.element else None, "row_d": ROW_D if output.per_row else None}
        command = Vector(rows=rows, columns=COLUMNS - output.column_unit % 32, a=A, finish=finish, **targets)
        if finish not in SOFTMAXES:
            yield [command]
        elif finish == Finish.SOFTMAX or parameters.compressor:
            for a, ends_rows in ((A, False), (B, True)):
                largest = Vector(rows=rows, columns=COLUMNS, a=a, finish=Finish.MAXIMUM, row_d=ROW_D)
                yield [largest, replace(command, a=a, ends_rows=ends_rows)]


def program_of(parameters, kind, seed):
    """Runs every operation on the same operands, and stores what each one leaves."""
    rng, rows, program = np.random.default_rng(seed), parameters.lanes, sm.Program(parameters)
    start = np.hstack([values(rng, kind, rows), values(rng, kind, rows), np.zeros((rows, END - D), np.uint32)])
    source, tile = program.tensor(start, (rows, 32)), program.tile(rows, 4 * END, 128)
    loaded, moved, stored = map(program.barrier, ["loaded", "moved", "stored"])
    blocks = [(column, tile.at(4 * column, rows).address) for column in range(0, END, 32)]
    program.add("load", loaded.arrive(start.nbytes))
    program.add("load", *(sm.Load(source.box_at(0, column), at, loaded.index) for column, at in blocks))
    program.add("vector", loaded.wait(0), sm.Move(to_tmem=True, column=0, tile=tile, rows=rows, columns=END))
    results = {}
    for turn, commands in enumerate(commands_of(parameters, rng, rows)):
        results[commands[-1]] = target = program.tensor(start[:, D:], (rows, 32))
        move = sm.Move(to_tmem=False, column=D, tile=tile, rows=rows, columns=END - D)
        program.add("vector", *commands, stored.wait(turn - 1), move, moved.arrive())
        program.add("store", moved.wait(turn), stored.arrive(start[:, D:].nbytes))
        stores = (sm.Store(target.box_at(0, column), at, stored.index) for column, at in blocks[: (END - D) // 32])
        program.add("store", *stores)
    return program, results


def assert_equals_golden(parameters, kind, seed, **options):
    program, results = program_of(parameters, kind, seed)
    golden, rtl = sm.run_program(program), sm.run_on_rtl(program, **options).memory
    wrong = [command for command, target in results.items() if (target.read(golden) != target.read(rtl)).any()]
    assert wrong == []


@pytest.mark.first
def test_every_operation_has_the_golden_bits():
    """It is one test, so that no other worker waits for the build that the kernels' tests share."""
    for seed, kind in enumerate(["usual", "ties", "corners"] * 2):
        assert_equals_golden(NARROW, kind, seed)


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("preset", "sparse", "settings"),
    [
        ("rubin", True, ""),
        ("rubin", True, "sm.vector_lanes=32 sm.reciprocal_lanes=4 exp_unit.lanes=8 sparse_compressor.lanes=32"),
        ("rubin", True, "sm.arrays=2 sm.lanes=32 sm.vector_lanes=1 softmax.tile=32 tensor_core.rows=1"),
        ("blackwell", False, "sm.vector_lanes=8 softmax.tile=4 exp_unit.lanes=4 sm.arrays=1 sm.lanes=16"),
    ],
)
def test_every_width_has_the_golden_bits_on_many_values(preset, sparse, settings):
    parameters = kernel_sm(Design.of(preset, settings.split()), narrow=True, sparse=sparse)
    for seed in range(30):
        assert_equals_golden(parameters, ["usual", "ties", "corners"][seed % 3], seed)
