"""The chunks of global memory that each copy of a program touches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....common.parameters.node import COUNTER_SHIFT
from ....common.sm_interface import CHUNK_BYTES, LINE_BYTES, SmError
from ...tma import Descriptor
from ..commands import Load, Store
from ..copies import box_of
from ..descriptors import descriptor_in
from ..errors import Listing, Place, ProgramError
from ..fields import misfit
from ..program import Program
from .aperture import destinations


class Footprint(NamedTuple):
    place: Place
    is_store: bool
    descriptor_address: int
    window: int
    """The high bits of its addresses, which are 0 for a local copy."""
    chunks: np.ndarray
    """The rest of each address, counted in chunks."""


def fault_in(program: Program, problem: str, place: Place) -> ProgramError:
    return Listing(program.queues, program.barrier_names).error(problem, place)


def footprints(program: Program, sizes_bytes: list[int]) -> Iterator[Footprint]:
    """`sizes_bytes` are those of every node's memory. A copy that touches nothing is left out."""
    listing, memory = Listing(program.queues, program.barrier_names), program.host.data
    descriptors: dict[int, Descriptor] = {}
    for queue in ("load", "store"):
        for position, command in enumerate(program.queues[0][queue]):
            if not isinstance(command, Load | Store):
                continue
            place = Place(0, queue, position)
            if problem := misfit(command):
                raise listing.error(problem, place)
            at = command.copy.descriptor_address
            if at + LINE_BYTES > len(memory):
                raise listing.fault(SmError.BUS_ERROR, f"the address {at:#x} is outside memory", place)
            if at not in descriptors:
                descriptors[at] = descriptor_in(memory[at : at + LINE_BYTES].tobytes())
            box = box_of(command, descriptors[at], program.parameters.smem_bytes)
            if isinstance(box, str):
                raise listing.fault(SmError.BAD_COPY, box, place)
            addresses = box.addresses[box.data_bytes > 0]
            if not len(addresses):
                continue

            window = int(addresses.min()) >> COUNTER_SHIFT << COUNTER_SHIFT
            nodes, end = [node for node, _ in destinations(window)], int(addresses.max()) - window
            if nodes and isinstance(command, Load):
                raise listing.error("only a store can reach another node", place)
            if nodes and (box.data_bytes % CHUNK_BYTES).any():
                raise listing.error(f"the rows of a remote store must be multiples of {CHUNK_BYTES} bytes", place)
            if nodes and nodes[-1] >= len(sizes_bytes):
                raise listing.error(f"a store goes to node {nodes[-1]}, but there are {len(sizes_bytes)} nodes", place)
            if any(end >= sizes_bytes[node] for node in nodes) or (not nodes and window + end >= len(memory)):
                raise listing.fault(SmError.BUS_ERROR, f"the address {window + end:#x} is outside memory", place)
            chunks = (addresses - np.uint64(window)).astype(np.int64) // CHUNK_BYTES
            yield Footprint(place, isinstance(command, Store), at, window, chunks)
