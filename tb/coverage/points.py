"""Lines and port bits as points of one kind, so that they are merged and excluded alike."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from ...rtl.toolkit.ports import PayloadSignal, StreamPort
from ..env.ledger import Toggled
from ..sim.verilog import Verilog


@dataclass(frozen=True)
class Point:
    build: str
    group: str
    """What an exclusion names: `wire.field`, or `module: text`."""
    where: str
    hit: bool
    bit: int | None = None
    """A port bit's place within its element."""


class Arm(NamedTuple):
    """One way that a `?:`, an `if` or a `case` can go."""

    place: str
    """`file:line`."""
    line: str
    """`module: text`."""
    name: str
    """`arm@column`."""


Toggles = Mapping[str, Toggled]
LineCounts = Mapping[Arm, int]


def merge_toggles(each: Iterable[Toggles]) -> Toggles:
    merged: dict[str, Toggled] = {}
    for toggles in each:
        for wire, toggled in toggles.items():
            merged[wire] = merged.get(wire, Toggled()).merged(toggled)
    return merged


def toggle_points(
    build: str, streams: Iterable[StreamPort], toggles: Toggles, masks: Mapping[str, int] | None = None
) -> Iterator[Point]:
    """Each bit of a stream's wires has two points, or each within `masks` has.

    They come from the layout, so an unseen wire counts too.
    """
    for port in streams:
        wires = {wire: [(wire, 0)] for wire in (port.valid, port.ready)}
        wires |= {signal.name: _owners(signal) for signal in port.signals}
        for wire, owners in wires.items():
            edges = zip(("rise", "fall"), toggles.get(wire, Toggled()), strict=True)
            for (index, (group, bit)), (edge, seen) in product(enumerate(owners), edges):
                if masks is None or masks[wire] >> index & 1:
                    yield Point(build, group, f"{wire}[{index}] {edge}", bool(seen >> index & 1), bit)


def _owners(signal: PayloadSignal) -> list[tuple[str, int]]:
    """The field of each bit of the wire, and the bit's place within an element."""
    owners = []
    for field in signal.fields:
        group = f"{signal.name}.{field.name}" if signal.name.endswith("tdata") else signal.name
        owners += [(group, bit) for *_, bit in product(*map(range, field.shape), range(field.element_bits))]
    return owners + [(f"{signal.name}.padding", bit) for bit in range(signal.port_bits - len(owners))]


def read_line_counts(text: str, verilog: Verilog) -> LineCounts:
    """The arms of `?:`, `if` and `case` in a Verilator coverage file, summed over each module's instances.

    Its `block` points are left out: each is an `always` or a function, which any clock edge or call satisfies.
    """
    sources = {name: source.split("\n") for name, source in verilog.files.items()}
    counts: Counter[Arm] = Counter()
    for keys, count in re.findall(r"^C '(.*)' (\d+)$", text, re.MULTILINE):
        point = dict(pair.split("\x02", 1) for pair in keys.split("\x01")[1:])
        file = point["f"].removeprefix("./")
        # A user's figure leaves out the wrapper and the adapter, which have no origin.
        if point["o"] != "block" and (file in verilog.origins or not verilog.origins):
            module, number = point["page"].partition("/")[2], int(point["l"])
            line = "".join(sources.get(file, [])[number - 1 : number]).strip()
            arm = Arm(verilog.with_own_names(f"{file}:{number}"), f"{module}: {line}", f"{point['o']}@{point['n']}")
            counts[arm] += int(count)
    return counts


def line_points(build: str, each: Iterable[LineCounts]) -> Iterator[Point]:
    """Each line that makes a choice is one point. It is hit once all of its arms have been taken."""
    merged: Counter[Arm] = Counter()
    for counts in each:
        merged.update(counts)
    missed: dict[tuple[str, str], list[str]] = {}
    for arm, count in sorted(merged.items()):
        missed_on_line = missed.setdefault((arm.place, arm.line), [])
        if count == 0:
            missed_on_line.append(arm.name)
    for (place, line), arms in missed.items():
        yield Point(build, line, " ".join([place, *arms]), not arms)
