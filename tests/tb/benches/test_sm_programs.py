"""`bit2rack.sm`: what it says to wrong arguments and commands, its manual's encoding, and `run_on_rtl`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bit2rack import InputError, sm
from bit2rack.common.errors import CheckFailed
from bit2rack.common.presets import Design
from bit2rack.common.sm_interface import PITCHES, QUEUES, Op, SmError
from bit2rack.rtl.sm.layouts import COMMANDS, STATUS, activity_layout
from bit2rack.tb.benches.sm import run
from bit2rack.tb.benches.sm.beats import program_beats
from bit2rack.tb.benches.sm.bench import SmBench
from bit2rack.tb.benches.sm.decoding import OWN_OPS
from bit2rack.tb.benches.sm.silence import longest_silence_cycles
from bit2rack.tb.sim.bulk import Traffic

PAGE = (Path(__file__).parents[3] / "docs/reference/sm/programs.md").read_text()
REAL = sm.parameters("blackwell", ["tensor_core.family=16bit"])
SMALL = replace(SmBench.of(Design.of()).parameters, exact=False, l2_cycles=20, hbm_cycles=20)
TILE = sm.Tile(0, 32)
MMA = sm.Mma(m=8, n=8, a=TILE, b=TILE, d=0, mode=sm.Mode(sm.BF16, sm.BF16), accumulate=False)
MOVE = sm.Move(to_tmem=True, column=0, tile=TILE, rows=8, columns=8)


def blank(parameters=REAL):
    program = sm.Program(parameters)
    return program, program.barrier("full"), program.tensor(np.ones((8, 32), np.uint8), (8, 32))


_, FULL, TENSOR = blank()
BOX = TENSOR.box_at(0, 0)


def program_of(**queues):
    program, _, _ = blank()
    for queue, commands in queues.items():
        program.add(queue, *commands)
    return program


def load(**changes):
    return sm.Load(replace(BOX, **changes), 0, 0)


def documented_bits(stream):
    row = re.search(rf"^\| {stream} \| (`\w+` \d.*) \|$", PAGE, re.MULTILINE)[1]
    return [(name, int(high), int(low or high)) for name, high, low in re.findall(r"`(\w+)` (\d+):?(\d*)", row)]


def bits_of(layout):
    return [(name, field.offset + field.width - 1, field.offset) for name, field in layout if name != "last"]


@pytest.mark.parametrize("queue", QUEUES)
def test_the_manual_has_the_bits_of_each_queue(queue):
    assert documented_bits("every queue") + documented_bits(f"then [^|]*`{queue}`[^|]*") == bits_of(COMMANDS[queue])


def test_the_manual_has_the_bits_of_status_and_activity():
    assert documented_bits("`status`") == bits_of(STATUS)
    assert documented_bits("`activity`") == bits_of(activity_layout(1))
    assert documented_bits("`activity` of a pair") == bits_of(activity_layout(2))


def test_the_manual_has_each_op_and_pitch_code():
    queue_of = {op: queue for queue, ops in OWN_OPS.items() for op in ops}
    rows = re.findall(r"^\| (\d+) \| `(\w+)` \| `?(\w+)`? \|", PAGE, re.MULTILINE)
    assert rows == [(str(op.value), op.name, queue_of.get(op, "any")) for op in Op]
    assert "0, 1, 2 and 3 stand for {}, {}, {} and {} bytes".format(*PITCHES) in PAGE


def test_every_format_of_a_presets_sm_is_exported():
    exported = [getattr(sm, name) for name in sm.__all__]
    for family in ("fp4", "fp8", "16bit"):
        arithmetic = sm.parameters("rubin", [f"tensor_core.family={family}"]).datapath.arithmetic
        formats = (*arithmetic.formats, *arithmetic.scale_formats, *arithmetic.result_formats)
        assert all(each in exported for each in formats if each)


@pytest.mark.parametrize("runner", [sm.run_program, sm.run_on_rtl])
@pytest.mark.parametrize(
    ("queue", "command", "cause"),
    [
        ("matrix", replace(MMA, mode=sm.Mode(sm.E4M3, sm.E4M3)), "no e4m3 x e4m3 .*tensor_core.family=16bit"),
        ("matrix", replace(MMA, a=sm.Tile(0, 48)), "the pitch 48"),
        ("vector", replace(MOVE, tile=sm.Tile(0, 48)), "the pitch 48"),
        ("matrix", replace(MMA, d=-8), " d .*not -8"),
        ("store", sm.Wait(0, 2), "parity .*not 2"),
        ("store", sm.Arrive(0, 256), "arrivals .*255, not 256"),
        ("load", sm.Load(BOX, TILE, 0), r"smem must be an integer, such as a tile's \.address"),
        ("load", sm.Load(BOX, 0, FULL), r"barrier must be an integer, such as a barrier's \.index"),
        ("load", sm.Load(TENSOR, 0, 0), "copy must be a Copy"),
        ("matrix", replace(MMA, mode=sm.Mode("bf16", "bf16")), "mode must be a Mode of formats"),
        ("matrix", replace(MMA, m=16 / 2), "m must be an integer, not 8.0"),
        ("matrix", replace(MMA, a=(0, 32)), "a must be a Tile"),
        ("matrix", replace(MMA, b=0), "b must be a Tile"),
        ("matrix", replace(MMA, accumulate="no"), "accumulate must be True or False"),
        ("load", sm.Load(TENSOR.box_at(2**31, 0), 0, 0), r"start\[1\] must be an integer from -2147483648 to 2\^31"),
        ("load", load(start=(-(2**31) - 1, 0)), r"start\[0\]"),
        ("load", load(start=(0,) * 6), "start must be a tuple of at most 5"),
        ("load", load(descriptor_address=2**64 + BOX.descriptor_address), "descriptor_address must be"),
        ("load", load(base=-16), "base must be"),
        ("load", load(base=0, shape=((8, 8), (16,))), "shape must be a Shape"),
        ("load", load(base=0, shape=sm.Shape((-1, 8), (16,))), r"sizes\[0\]"),
        ("load", load(base=0, shape=sm.Shape((8, 8), (2**64,))), r"strides\[0\]"),
    ],
)
def test_a_command_that_no_beat_can_hold_is_named_before_anything_is_built(runner, queue, command, cause, monkeypatch):
    monkeypatch.delattr(run, "verilog_of")
    with pytest.raises(sm.ProgramError, match=cause) as caught:
        runner(program_of(**{queue: [sm.Nop(), command]}))
    assert f"SM 0 {queue}[1] {type(command).__name__}(" in str(caught.value)


def test_what_a_beat_can_just_hold_passes_both_models():
    loads = [FULL.arrive(np.int64(256)), sm.Load(TENSOR.box_at(2**31 - 1, -(2**31)), np.int32(0), 0)]
    program = program_of(load=loads, matrix=[FULL.wait(0), replace(MMA, scale_offset=16)])
    sm.run_program(program)
    assert program_beats(REAL, program.queues)["matrix"][1]["scale_offset"] == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda _: sm.Program("blackwell"), "parameters must be of type SmParameters"),
        (lambda p: p.tensor([[1, 2]], (1, 2)), "matrix must be of type ndarray"),
        (lambda p: p.tensor(np.zeros((8, 8), object), (8, 8)), "a tensor must be a matrix"),
        (lambda p: p.tensor(np.zeros((8, 8)), (1, 2, 3)), "box must be two numbers"),
        (lambda p: p.tensor(np.zeros((8, 8)), 8), "box must be a list"),
        (lambda p: p.tile(-8, 128, 128), "rows must be at least 0"),
        (lambda p: p.tile(8, -128, 128), "row_bytes must be at least 0"),
        (lambda p: p.columns(-8), "count must be at least 0"),
        (lambda p: p.barrier("many", 256), "arrivals must be from 1 to 255"),
        (lambda p: p.place("text"), "data must be"),
        (lambda p: p.add(sm.Nop()), "queue must be one of load"),
        (lambda p: p.add("load", [sm.Nop()]), "must be one command"),
        (lambda p: p.add("load", sm.Nop(), sm=1), "sm.pair=true"),
        (lambda _: FULL.wait("0"), "phase must be an integer"),
    ],
)
def test_the_builder_refuses_a_wrong_argument(call, cause):
    with pytest.raises(InputError, match=cause):
        call(sm.Program(REAL))


@pytest.mark.parametrize(
    ("queues", "words"),
    [
        ({"load": [FULL.arrive(), load()]}, "phase 0 expects 0 bytes, but a copy counts 256"),
        ({"load": [load(), FULL.arrive()]}, "256 of 0 bytes"),
        ({"load": [load(start=(0,))]}, "fewer dimensions than its descriptor's 2"),
        ({"load": [load(base=0, shape=sm.Shape((32, 8), ()))]}, "fewer dimensions"),
        (
            {"load": [FULL.arrive(256), load()], "matrix": [FULL.wait(0), replace(MMA, accumulate=True)]},
            "TMEM that nothing wrote; the first Mma onto a D needs accumulate=False",
        ),
    ],
)
def test_a_report_says_what_to_mend(queues, words):
    with pytest.raises(sm.ProgramError, match=words):
        sm.run_program(program_of(**queues))


def test_the_limit_on_silence_follows_the_programs_own_copies():
    def limit(copies):
        program, _, _ = blank()
        narrow = program.tensor(np.zeros((8, 16), np.uint8), (256, 16))
        program.add("load", *[sm.Load(narrow.box_at(8, 0), 0, 0)] * copies, sm.Load(sm.Copy(2**63), 0, 0))
        return longest_silence_cycles(program, Traffic())

    assert limit(0) < 3000
    assert 10 * 256 < limit(10) - limit(0) < 30 * 256
    assert limit(5000) == limit(10000) < REAL.smem_bytes // 4


def test_a_bad_descriptor_is_blamed_before_a_later_one_that_lies_outside_memory():
    """The second descriptor's bus error arrives before the first copy has been refused."""
    program = sm.Program(SMALL)
    program.add("load", sm.Load(sm.Copy(program.place(bytes(128))), 0, 0), sm.Load(sm.Copy(2**20), 0, 0))
    with pytest.raises(sm.ProgramError) as caught:
        sm.run_program(program)
    status = sm.run_on_rtl(program, simulator="icarus", check=False).status
    assert status == caught.value.status == (SmError.BAD_COPY, 0, QUEUES.index("load"), 0)
    assert type(status) is type(caught.value.status)


def test_copies_that_are_all_fill_are_no_deadlock_but_the_wait_after_them_is():
    program, full, _ = blank(SMALL)
    narrow, never = program.tensor(np.zeros((8, 16), np.uint8), (256, 16)), program.barrier("never")
    program.add("load", full.arrive(6 * narrow.box_bytes), *[sm.Load(narrow.box_at(8, 0), 0, full.index)] * 6)
    program.add("store", full.wait(0), never.wait(0))
    with pytest.raises(CheckFailed, match=r"never ended: the store queue of SM 0 waits for barrier never$"):
        sm.run_on_rtl(program, simulator="icarus")
