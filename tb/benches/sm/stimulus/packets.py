"""Programs as the environment sends them."""

from collections.abc import Sequence
from random import Random

import numpy as np
from amaranth.hdl import Shape
from amaranth.lib.data import ArrayLayout

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import QUEUES, stream_name
from .....golden.sm.commands import Queues
from .....rtl.sm.layouts import COMMANDS
from ....env.bench import Stimulus
from ....sim.payload import Beat
from ..beats import program_beats
from ..decoding import command_of, used_fields

Packets = dict[str, list[Beat]]
"""One program: the beats of each queue's stream."""


def stimulus_of(programs: Sequence[Packets]) -> Stimulus:
    """Each command is a result, which its program's status delivers."""
    return Stimulus.joined([Stimulus(packets, sum(map(len, packets.values()))) for packets in programs])


def field_bits(queue: str, name: str) -> int:
    return Shape.cast(COMMANDS[queue].members[name]).width


def noisy_packets(parameters: SmParameters, queues: Sequence[Queues], random: Random) -> Packets:
    """The program's beats, with noise in every field that its command does not use."""
    packets, arithmetic = program_beats(parameters, queues), parameters.datapath.arithmetic
    for sm in range(parameters.sms):
        for queue in QUEUES:
            for beat in packets[stream_name(queue, sm)]:
                used = ["last", *used_fields(queue, command_of(arithmetic, queue, beat))]
                beat |= {name: _noise(random, queue, name) for name in COMMANDS[queue].members if name not in used}
    return packets


def _noise(random: Random, queue: str, name: str) -> int | np.ndarray:
    shape, bits = COMMANDS[queue].members[name], field_bits(queue, name)
    if isinstance(shape, ArrayLayout):
        return np.array([random.getrandbits(bits // shape.length) for _ in range(shape.length)], np.uint64)
    return random.getrandbits(bits)
