"""The SM's golden model: what it reports of wrong programs, and that their right neighbours pass."""

from dataclasses import replace

import numpy as np
import pytest

from bit2rack.common.formats import BF16
from bit2rack.common.parameters.sm import SmParameters
from bit2rack.common.profiles import Mode
from bit2rack.common.sm_interface import QUEUES, SmError
from bit2rack.golden.sm.commands import Arrive, Commit, Load, Mma, Move, Store, Tile, Wait
from bit2rack.golden.sm.machine import ProgramError, run_program
from bit2rack.golden.sm.program import Program
from bit2rack.golden.tma import Copy

ONE = SmParameters(exact=False, arrays=1, lanes=16, smem_kib=4, tmem_columns=32, barriers=8).in_family("16bit")
PAIR = replace(ONE, pair=True)
BOX = 1024
A, B = Tile(0, 32), Tile(512, 32)
MMA = Mma(m=16, n=16, a=A, b=B, d=0, mode=Mode(BF16, BF16), accumulate=False)
TO_SMEM = Move(to_tmem=False, column=0, tile=Tile(BOX, 64), rows=16, columns=16)
TO_TMEM = Move(to_tmem=True, column=16, tile=A, rows=16, columns=8)
FULL, EMPTY, DONE, SPARE = range(4)


def blank(parameters=ONE):
    program = Program(parameters)
    for name in ("full", "empty", "done", "spare"):
        program.barrier(name)
    return program, [program.tensor(np.ones((8, 128), np.uint8), (8, 128)) for _ in range(2)]


X, Y = (tensor.box_at(0, 0) for tensor in blank()[1])
FILL = [Arrive(FULL, 1, BOX), Load(X, 0, FULL)]
FILLED = Wait(FULL, 0)
RELOAD_A = Load(X, 0, SPARE)


def run(*sms, **queues):
    sms = sms or [queues]
    program, _ = blank(PAIR if len(sms) > 1 else ONE)
    for sm, each in enumerate(sms):
        for queue, commands in each.items():
            program.add(queue, *commands, sm=sm)
    return run_program(program)


def report(*sms, **queues):
    with pytest.raises(ProgramError) as caught:
        run(*sms, **queues)
    return caught.value


def places(error):
    return sorted(f"{place.queue}[{place.position}]" for place in error.places)


# Each program is right, and becomes a race between two commands if the wait named first is left out.
ORDERED = {
    "SMEM read after write": (("matrix", 0), "SMEM", ["load[1]", "matrix[0]"], {"matrix": [FILLED, MMA]}),
    "SMEM write after read": (
        ("load", 2),
        "SMEM",
        ["load[2]", "matrix[1]"],
        {"load": [*FILL, Wait(EMPTY, 0), RELOAD_A], "matrix": [FILLED, MMA, Commit(EMPTY)]},
    ),
    "SMEM write after write": (
        ("vector", 0),
        "SMEM",
        ["load[3]", "vector[1]"],
        {
            "load": [*FILL, Arrive(SPARE, 1, BOX), Load(X, BOX, SPARE)],
            "matrix": [FILLED, MMA, Commit(DONE)],
            "vector": [Wait(SPARE, 0), Wait(DONE, 0), TO_SMEM],
        },
    ),
    "TMEM read after write": (
        ("vector", 0),
        "TMEM",
        ["matrix[1]", "vector[0]"],
        {"matrix": [FILLED, MMA, Commit(DONE)], "vector": [Wait(DONE, 0), TO_SMEM]},
    ),
    "TMEM write after read": (
        ("matrix", 3),
        "TMEM",
        ["matrix[3]", "vector[1]"],
        {
            "matrix": [FILLED, MMA, Commit(DONE), Wait(EMPTY, 0), MMA],
            "vector": [Wait(DONE, 0), TO_SMEM, Arrive(EMPTY)],
        },
    ),
    "a result as the next A": (
        ("matrix", 3),
        "TMEM",
        ["matrix[1]", "matrix[3]"],
        {"matrix": [FILLED, MMA, Commit(DONE), Wait(DONE, 0), replace(MMA, a=8, d=16)]},
    ),
    "global read after write": (
        ("load", 2),
        "global memory",
        ["load[2]", "store[2]"],
        {
            "load": [*FILL, Wait(DONE, 0), Load(Y, BOX, SPARE)],
            "store": [FILLED, Arrive(DONE, 1, BOX), Store(Y, 0, DONE)],
        },
    ),
}


@pytest.mark.parametrize(("wait", "memory", "culprits", "queues"), ORDERED.values(), ids=ORDERED)
def test_a_missing_wait_is_a_race_between_two_named_commands(wait, memory, culprits, queues):
    queues = {"load": FILL} | queues
    run(**queues)
    queue, position = wait
    error = report(**queues | {queue: queues[queue][:position] + queues[queue][position + 1 :]})
    assert f"a race in {memory}" in str(error)
    assert (places(error), error.status) == (culprits, None)


def test_a_message_names_the_sm_the_command_and_the_barrier():
    lines = str(report(load=FILL, matrix=[MMA])).splitlines()
    assert lines[1].startswith("  SM 0 matrix[0] Mma(m=16,") and "mode=bf16 x bf16 -> fp32," in lines[1]
    assert lines[2].startswith("  SM 0 load[1] Load(") and lines[2].endswith("on barrier 0 (full)")


def test_an_arrive_does_not_wait_for_the_queues_work():
    error = report(load=[*FILL, Wait(EMPTY, 0), RELOAD_A], matrix=[FILLED, MMA, Arrive(EMPTY)])
    assert places(error) == ["load[3]", "matrix[1]"]


def test_an_early_commit_frees_a_but_neither_b_nor_d():
    def queues(address):
        loads = [
            Arrive(FULL, 1, 2 * BOX),
            Load(X, 0, FULL),
            Load(X, BOX, FULL),
            Wait(EMPTY, 0),
            Load(X, address, SPARE),
        ]
        return {"load": loads, "matrix": [FILLED, replace(MMA, b=Tile(BOX, 32)), Commit(EMPTY, early=True)]}

    run(**queues(0))
    assert places(report(**queues(BOX))) == ["load[4]", "matrix[1]"]
    result = replace(TO_SMEM, tile=Tile(2 * BOX, 64))
    assert "a race in TMEM" in str(report(**queues(0), vector=[Wait(EMPTY, 0), result]))


def test_loads_complete_in_order():
    first, second = Load(X, 0, SPARE), Load(X, BOX, FULL)
    run(load=[Arrive(FULL, 1, BOX), first, second], matrix=[FILLED, MMA])
    assert "race" in str(report(load=[Arrive(FULL, 1, BOX), second, first], matrix=[FILLED, MMA]))


def test_an_instruction_may_not_overwrite_its_own_a():
    queues = {"load": FILL, "vector": [FILLED, TO_TMEM, Arrive(DONE)]}
    run(**queues, matrix=[Wait(DONE, 0), replace(MMA, a=16), replace(MMA, d=16)])
    assert "D overlaps its A" in str(report(**queues, matrix=[Wait(DONE, 0), replace(MMA, a=16, d=8)]))


def test_the_two_sms_of_a_pair_have_no_order_in_global_memory():
    run({"load": FILL}, {"load": FILL})
    error = report({"load": FILL, "store": [FILLED, Store(X, 0, DONE)]}, {"load": FILL})
    assert "a race in global memory" in str(error) and {place.sm for place in error.places} == {0, 1}


@pytest.mark.parametrize(
    ("memory", "queues"),
    [
        ("SMEM", {"store": [Store(Y, 0, DONE)]}),
        ("TMEM", {"load": FILL, "matrix": [FILLED, replace(MMA, accumulate=True)]}),
        ("TMEM", {"load": FILL, "matrix": [FILLED, replace(MMA, m=8), replace(MMA, accumulate=True)]}),
    ],
)
def test_a_read_of_what_nothing_wrote(memory, queues):
    assert f"reads {memory} that nothing wrote" in str(report(**queues))


def test_a_read_that_comes_before_its_write_is_a_race():
    error = report(load=[Wait(EMPTY, 0), *FILL], matrix=[MMA, Arrive(EMPTY)])
    assert "a race in SMEM" in str(error)


def test_a_deadlock_says_what_each_queue_waits_for():
    error = report(load=[Arrive(FULL, 1, BOX + 16), FILL[1], Wait(EMPTY, 0)], matrix=[FILLED, MMA, Commit(EMPTY)])
    assert str(error).splitlines() == [
        "deadlock:",
        "  SM 0 load[2] Wait(barrier=1, parity=0) on barrier 1 (empty) waits, and phase 0 has no arrival",
        "  SM 0 matrix[0] Wait(barrier=0, parity=0) on barrier 0 (full) waits, "
        "and phase 0 has 1 of 1 arrivals and 1024 of 1040 bytes",
    ]


def test_a_pairs_instructions_must_match():
    def sm(*instructions):
        return {"load": FILL, "matrix": [FILLED, *instructions]}

    paired = replace(MMA, pair=True)
    run(sm(paired, MMA), sm(MMA, replace(paired, m=8)))
    assert "SM 1 matrix[2]" in str(error := report(sm(paired), sm(paired, paired)))
    assert "the other SM gives no Mma to match it" in str(error)
    assert "differ in n" in str(report(sm(paired), sm(replace(paired, n=32))))


@pytest.mark.parametrize(
    "queues",
    [
        {"load": [Arrive(FULL)], "store": [Arrive(FULL)]},
        {"load": [*FILL, Arrive(FULL)]},
        {"load": [Arrive(FULL), FILL[1]]},
        {"matrix": [Commit(FULL), Arrive(FULL)]},
        {"matrix": [Arrive(FULL), Commit(FULL)]},
        {"matrix": [Commit(FULL), Commit(FULL, early=True)]},
        {"load": [Arrive(FULL, 1, BOX), Arrive(FULL)], "store": [Store(Y, 0, FULL)]},
    ],
)
def test_what_could_land_in_an_earlier_phase(queues):
    error = report(**queues)
    assert "could land in phase 0" in str(error) and (len(error.places), error.status) == (2, None)


@pytest.mark.parametrize("command", [Arrive(FULL), Commit(FULL), Commit(FULL, early=True)])
def test_like_arrivals_of_one_queue_keep_their_order(command):
    run(matrix=[command, command])


@pytest.mark.parametrize(("waiter", "arriver"), [("load", "store"), ("store", "load")])
def test_a_barrier_may_not_lap_a_wait_whichever_queue_runs_first(waiter, arriver):
    waits = [Wait(FULL, 0), Arrive(EMPTY)]
    run(**{waiter: waits, arriver: [Arrive(FULL), Wait(EMPTY, 0), Arrive(FULL)]})
    for queues in (
        {waiter: waits, arriver: [Arrive(FULL), Arrive(FULL)]},
        {waiter: [Wait(FULL, 1)], arriver: [Arrive(FULL)]},
    ):
        error = report(**queues)
        assert "could lap a wait" in str(error) and places(error) == [f"{waiter}[0]"]


def test_a_queue_cannot_count_on_its_own_arrival_having_landed():
    assert "could lap a wait" in str(report(load=[Arrive(FULL), Arrive(FULL), Wait(FULL, 1)]))


def test_a_queue_may_skip_phases_that_another_barrier_has_shown_to_be_over():
    arrivals = [Arrive(FULL), Arrive(FULL), Arrive(EMPTY), Arrive(FULL)]
    run(load=arrivals, store=[Wait(EMPTY, 0), Wait(FULL, 0)])


@pytest.mark.parametrize(
    ("commands", "problem"),
    [
        ([Arrive(FULL, 2), Arrive(FULL, 3)], "arrivals of one phase disagree"),
        ([Arrive(FULL, 1, BOX - 16), FILL[1]], "more bytes than are expected"),
        ([Arrive(FULL, 1, 2**20)], "expects more than"),
    ],
)
def test_a_phase_whose_counts_are_wrong(commands, problem):
    assert problem in str(report(load=commands))


@pytest.mark.parametrize("later", [[], [Wait(DONE, 0), Load(X, BOX, SPARE)]])
def test_a_store_to_a_descriptor_in_use(later):
    victim = X if later else Y
    store = Store(replace(Y, base=victim.descriptor_address - 7 * 128, start=(0, 7)), 0, DONE)
    error = report(load=[FILL[0], Load(Y, 0, FULL), *later], store=[FILLED, Arrive(DONE, 1, BOX), store])
    assert "stores to the descriptor" in str(error) and error.places[0].queue == "store"


@pytest.mark.parametrize("queue", ["load", "store"])
@pytest.mark.parametrize(
    ("copy", "smem", "error"),
    [
        (X, 64, SmError.BAD_COMMAND),
        (X, 3 * BOX + 128, SmError.BAD_COPY),
        (replace(X, base=8), 0, SmError.BAD_COPY),
        (replace(X, start=(8, 0)), 0, SmError.BAD_COPY),
        (replace(X, start=(-8, 0)), 0, SmError.BAD_COPY),
        (replace(X, base=2 * BOX), 0, SmError.BUS_ERROR),
        (Copy(2**40), 0, SmError.BUS_ERROR),
    ],
)
def test_a_faulty_copy_has_the_status_of_the_rtl(copy, smem, error, queue):
    faulty = (Load if queue == "load" else Store)(copy, smem, FULL)
    assert report({}, {queue: [Wait(EMPTY, 1), faulty]}).status == (error, 1, QUEUES.index(queue), 1)


@pytest.mark.parametrize(("box", "problem"), [((1, 24), "no multiple of 16"), ((3, 48), "crosses a line")])
def test_pieces_must_fit_the_chunks_and_lines_of_smem(box, problem):
    program, _ = blank()
    program.add("load", Load(program.tensor(np.ones((8, 128), np.uint8), box).box_at(0, 0), 0, FULL))
    with pytest.raises(ProgramError, match=f"BAD_COPY, because a piece .*{problem}"):
        run_program(program)


def test_an_overrun_names_its_barrier():
    error = report(store=[Arrive(DONE, 1, 16), Arrive(DONE)])
    assert (error.status, places(error)) == ((SmError.BARRIER_OVERRUN, 0, 0, DONE), ["store[1]"])
