"""Random faults. A program gets only one, so that its status does not depend on timing."""

from collections.abc import Callable, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from functools import cache
from random import Random

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import CHUNK_BYTES, LINE_BYTES, QUEUES, Op, stream_name
from .....golden.sm.barriers import MAX_PHASE_BYTES
from .....golden.sm.commands import Arrive, Commit, Nop, Queues
from .....golden.sm.program import round_up
from .....golden.sm.rules import Rules
from .....golden.tma import Copy, Shape
from ....sim.payload import Beat
from ..beats import program_beats
from ..decoding import SHARED_OPS, command_of, used_fields
from .author import Author, place
from .bad_commands import BadCommand, good_commands
from .image import HOLE, ImageTensors, base_for
from .packets import Packets, field_bits
from .programs import Job
from .tensors import Boxes, Content

BAD_COPIES = ("rank", "row_length", "base", "shape", "crosses_a_line", "ends_beyond", "address", "leading_fill")
"""The ways to a `BAD_COPY`."""
BUS_ERRORS = ("no_descriptor", "no_data", "data_runs_out")
"""The ways to a `BUS_ERROR`."""
_ARRAY_FIELDS = ("start", "sizes", "strides")
_LATE_INDEX = 1001


def faulty_copy(parameters: SmParameters, random: Random, fault: str, queue: str, sm: int) -> Job:
    """A job that is one load or store, with one of `BAD_COPIES` or `BUS_ERRORS`."""

    def job(authors: list[Author]) -> None:
        boxes = Boxes(random.choice([32, 64, 128]), random.randint(1, 4), Content.NOISE)
        if fault == "crosses_a_line":
            boxes = boxes._replace(row_bytes=random.choice([48, 80, 96, 112, 144]), rows=3)
        size, end = round_up(boxes.rows * boxes.row_bytes, LINE_BYTES), parameters.smem_bytes
        address = place(random, end - size, LINE_BYTES)
        if fault == "ends_beyond":
            far = address | 1 << random.randrange(end.bit_length() - 1, field_bits(queue, "smem"))
            address = far if far >= end and random.random() < 0.5 else end - size + LINE_BYTES
        copy = _spoilt_copy(random, boxes, fault)
        authors[sm].schedule.queues[queue] += [Nop()] * _padding_commands(random)
        if queue == "load":
            authors[sm].load(address, boxes, (copy, -1))
        else:
            authors[sm].fill(range(min(address, end), min(address + size, end)), Content.NOISE)
            authors[sm].store(address, boxes, (copy, -1))

    return job


def _padding_commands(random: Random) -> int:
    """Now and then a fault comes late in its queue, so that the status needs more bits to name it."""
    return random.getrandbits(random.randint(3, 7)) if random.random() < 0.15 else 0


def _spoilt_copy(random: Random, boxes: Boxes, fault: str) -> Copy:
    tensor = ImageTensors().new(random, boxes, fault if fault in ("rank", "row_length") else "none")
    copy, (first, *others) = Copy(tensor.address, tensor.home), tensor.home
    odd_elements = max(1, (1 << random.randrange(4)) // tensor.descriptor.element_bytes)
    match fault:
        case "base":
            return replace(copy, base=tensor.descriptor.base | 1 << random.randrange(4))
        case "shape":
            return replace(copy, shape=Shape((1,), ()))
        case "address":
            return replace(copy, start=(first + odd_elements, *others))
        case "leading_fill":
            return replace(copy, start=(-odd_elements, *others))
        case "no_descriptor":
            return replace(copy, descriptor_address=HOLE + LINE_BYTES * random.getrandbits(54))
        case "no_data":
            return replace(copy, base=base_for(tensor, HOLE + CHUNK_BYTES * random.getrandbits(56)))
        case "data_runs_out":
            return replace(copy, base=base_for(tensor, HOLE - boxes.row_bytes + CHUNK_BYTES))
        case _:
            return copy


def add_overrun(parameters: SmParameters, random: Random, queues: Queues) -> None:
    """One arrival too many, anywhere in the queues, at a barrier of their own whose bytes never come."""
    used = {getattr(command, "barrier", None) for commands in queues.values() for command in commands}
    if not (free := [barrier for barrier in range(parameters.barriers) if barrier not in used]):
        return
    barrier, arrivals = random.choice(free), random.choice([1, 1, 2, 3])
    each_bytes = 1 << random.randrange((MAX_PHASE_BYTES // arrivals).bit_length())
    commits = arrivals > 1 and random.random() < 0.4
    for command in [Commit(barrier, arrivals)] * commits + [Arrive(barrier, arrivals, each_bytes)] * (
        arrivals + 1 - commits
    ):
        commands = queues["matrix" if isinstance(command, Commit) else random.choice(QUEUES)]
        commands.insert(random.randint(0, len(commands)), command)


def with_bad_command(parameters: SmParameters, random: Random, packets: Packets, *, alone: bool) -> Packets:
    """The program with one field of one command changed so that it breaks a rule, mostly by little.

    With `alone`, nothing else is left of the program but the `Scales` that the command may need.
    """
    while True:
        queue, sm = random.choice([*QUEUES, "matrix", "matrix", "vector"]), random.randrange(parameters.sms)
        stream = stream_name(queue, sm)
        beats = packets[stream]
        (position,) = random.choices(range(len(beats)), [1 if beat["op"] in SHARED_OPS else 8 for beat in beats])
        before, after = beats[:position], beats[position + 1 :]
        if alone:
            before, after = [beat for beat in before if beat["op"] == Op.SCALES][-1:], []
            before += [beats[0] | {"op": Op.NOP, "last": 0}] * _padding_commands(random)
        if bad := _spoilt_beat(parameters, random, queue, before, beats[position]):
            others = {name: [each[-1] | {"op": Op.NOP}] for name, each in packets.items()} if alone else packets
            return others | {stream: [*before, bad | {"last": not after}, *after]}


@cache
def flipped_bits(parameters: SmParameters) -> list[BadCommand]:
    """Each kind of command with each single bit flipped that breaks a rule, and a late bad command in each queue."""
    flipped = [BadCommand(queue, [*[Nop()] * _LATE_INDEX, Arrive(0, 0)]) for queue in QUEUES]
    for queue, commands in good_commands(parameters):
        queues: Queues = {each: commands if each == queue else [] for each in QUEUES}
        *before, beat = program_beats(parameters, [queues] * parameters.sms)[queue]
        breaks = _judge_after(parameters, queue, before)
        for name in _scalar_fields(parameters, queue, beat):
            changes = [{name: int(beat[name]) ^ 1 << bit} for bit in range(field_bits(queue, name))]
            # Another `op` would give a meaning to fields that hold noise.
            flipped += [BadCommand(queue, commands, each) for each in changes if name != "op" and breaks(beat | each)]
    return flipped


def _judge_after(parameters: SmParameters, queue: str, before: Sequence[Beat]) -> Callable[[Beat], bool]:
    """Says whether a beat that follows these breaks a rule."""
    rules, arithmetic = Rules(parameters), parameters.datapath.arithmetic
    for earlier in before:
        rules.breach(queue, command_of(arithmetic, queue, earlier))
    return lambda beat: shallow_copy(rules).breach(queue, command_of(arithmetic, queue, beat)) is not None


def _scalar_fields(parameters: SmParameters, queue: str, beat: Beat) -> list[str]:
    used = used_fields(queue, command_of(parameters.datapath.arithmetic, queue, beat))
    return [name for name in used if name not in _ARRAY_FIELDS]


def _spoilt_beat(
    parameters: SmParameters, random: Random, queue: str, before: Sequence[Beat], beat: Beat
) -> Beat | None:
    breaks = _judge_after(parameters, queue, before)
    if breaks(beat):
        return None
    name = random.choice(_scalar_fields(parameters, queue, beat))
    value, bits = int(beat[name]), field_bits(queue, name)
    if random.random() < 0.5:
        values = [value ^ 1 << bit for bit in random.sample(range(bits), bits)]
    else:  # The first step that breaks a rule lies just past its edge.
        step = random.choice([1, -1]) * random.choice([1, 4, 8, 16, 128, 256, 512, 1024])
        values = [value + step * count for count in range(1, 64) if 0 <= value + step * count < 1 << bits]
    return next((beat | {name: each} for each in values if breaks(beat | {name: each})), None)
