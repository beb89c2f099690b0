"""The directed and the random series of programs, which run on the bench's image of memory."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from random import Random

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import QUEUES, stream_name
from .....common.vector_interface import Finish
from .....golden.sm.commands import Queues
from ...matrix_stimulus import modes
from .bad_commands import BadCommand, bad_commands
from .faults import BAD_COPIES, BUS_ERRORS, add_overrun, faulty_copy, flipped_bits, with_bad_command
from .image import ImageTensors
from .packets import Packets, noisy_packets
from .programs import Writer
from .vectors import finishes_of

_COPY_QUEUES = ("load", "store")


def empty_program(parameters: SmParameters) -> list[Queues]:
    return [{queue: [] for queue in QUEUES} for _ in range(parameters.sms)]


def bad_program(parameters: SmParameters, random: Random, bad: BadCommand, sm: int) -> Packets:
    queues = empty_program(parameters)
    queues[sm][bad.queue] = bad.commands
    packets = noisy_packets(parameters, queues, random)
    packets[stream_name(bad.queue, sm)][-1] |= bad.fields or {}
    return packets


def directed_programs(parameters: SmParameters) -> Iterator[Packets]:
    """No work, each kind of job, each fault, and then work again."""
    random, sms = Random(0), parameters.sms
    writer = Writer(parameters, random, ImageTensors())
    packets = partial(noisy_packets, parameters, random=random)
    yield packets(empty_program(parameters))
    yield packets(writer.program([writer.copies, writer.moves]))
    for number, bad in enumerate(bad_commands(parameters)):
        yield bad_program(parameters, random, bad, number % sms)
    for number, fault in enumerate((*BAD_COPIES, *BUS_ERRORS)):
        job = faulty_copy(parameters, random, fault, _COPY_QUEUES[number % 2], number // 2 % sms)
        yield packets(writer.program([job]))
    queues = empty_program(parameters)
    add_overrun(parameters, random, queues[-1])
    yield packets(queues)
    yield packets(writer.program([partial(writer.products, mode=modes(parameters.datapath.arithmetic)[-1])]))
    if finishes_of(parameters):
        yield packets(writer.program([partial(writer.vectors, finish=Finish.BF16)]))


def random_programs(parameters: SmParameters, random: Random, jobs: int) -> Iterator[Packets]:
    """Programs with this many jobs in all. Some have a fault, and short ones with a bad command lie between them."""
    writer = Writer(parameters, random, ImageTensors())
    # They are drawn without replacement, so that a long run tries them all.
    flips = cycle(random.sample(flipped_bits(parameters), len(flipped_bits(parameters))))
    while jobs > 0:
        own, sm = writer.jobs(min(jobs, random.randint(1, 4))), random.randrange(parameters.sms)
        jobs -= len(own)
        fault = random.choice(["command", "copy", "copy", "overrun"]) if random.random() < 0.3 else None
        if fault == "copy":
            kind = random.choice(random.choice([BAD_COPIES, BUS_ERRORS]))
            job = faulty_copy(parameters, random, kind, random.choice(_COPY_QUEUES), sm)
            own.insert(random.randint(0, len(own)), job)
        queues = writer.program(own)
        if fault == "overrun":
            add_overrun(parameters, random, queues[sm])
        packets = noisy_packets(parameters, queues, random)
        yield with_bad_command(parameters, random, packets, alone=False) if fault == "command" else packets
        for _ in range(random.randint(0, 2 * len(own))):
            yield with_bad_command(parameters, random, packets, alone=True)
        yield from (bad_program(parameters, random, bad, sm) for bad in islice(flips, len(own)))


def flooding_programs(parameters: SmParameters, random: Random, jobs: int) -> Iterator[Packets]:
    """The empty program's status tells a test that the work which fills every queue has begun.

    The last program has every finish, which the short random series are not sure to draw.
    """
    writer = Writer(parameters, random, ImageTensors())
    crowded = [writer.crowd, writer.long_products]
    yield noisy_packets(parameters, empty_program(parameters), random)
    yield noisy_packets(parameters, writer.program([*random.sample(crowded, 2), *writer.jobs(jobs // 2)]), random)
    if finishes := finishes_of(parameters):
        yield noisy_packets(
            parameters, writer.program([partial(writer.vectors, finish=each) for each in finishes]), random
        )
