"""Lines and port bits as points of one kind, so that they are merged and excluded alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from ...rtl.toolkit.ports import PayloadSignal, StreamPort
from ..sim.verilog import Verilog


@dataclass(frozen=True)
class Point:
    build: str
    group: str
    """What an exclusion names: `wire.field`, or `module: text`."""
    where: str
    hit: bool
    bit: int | None = None
    """Within its element, for a port."""


Toggles = Mapping[str, tuple[int, int]]
"""For each wire, the bits that rose and the bits that fell."""
LineCounts = Mapping[tuple[str, str, str], int]
"""By `file:line`, `module: text` and `arm@column`."""


def merge_toggles(each: Iterable[Toggles]) -> Toggles:
    merged: dict[str, tuple[int, int]] = {}
    for toggles in each:
        for wire, (rose, fell) in toggles.items():
            before = merged.get(wire, (0, 0))
            merged[wire] = (before[0] | rose, before[1] | fell)
    return merged


def toggle_points(build: str, streams: Iterable[StreamPort], toggles: Toggles) -> Iterator[Point]:
    """Two for every bit of every stream's wires. They come from the layout, so a wire that was never seen counts."""
    for port in streams:
        wires = {wire: [(wire, 0)] for wire in (port.valid, port.ready)}
        wires |= {signal.name: _owners(signal) for signal in port.signals}
        for wire, owners in wires.items():
            edges = zip(("rise", "fall"), toggles.get(wire, (0, 0)), strict=True)
            for (index, (group, bit)), (edge, seen) in product(enumerate(owners), edges):
                yield Point(build, group, f"{wire}[{index}] {edge}", bool(seen >> index & 1), bit)


def _owners(signal: PayloadSignal) -> list[tuple[str, int]]:
    """For each bit of the wire, its field and its place within an element."""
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
    counts: Counter[tuple[str, str, str]] = Counter()
    for keys, count in re.findall(r"^C '(.*)' (\d+)$", text, re.MULTILINE):
        point = dict(pair.split("\x02", 1) for pair in keys.split("\x01")[1:])
        if point["o"] != "block":
            module, line = point["page"].partition("/")[2], sources[point["f"]][int(point["l"]) - 1].strip()
            counts[f"{point['f']}:{point['l']}", f"{module}: {line}", f"{point['o']}@{point['n']}"] += int(count)
    return counts


def line_points(build: str, each: Iterable[LineCounts]) -> Iterator[Point]:
    """One for every line that makes a choice. It is hit once all of its arms have been taken."""
    merged: Counter[tuple[str, str, str]] = Counter()
    for counts in each:
        merged.update(counts)
    missed: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (place, line, arm), count in sorted(merged.items()):
        missed[place, line] += [arm] * (count == 0)
    for (place, line), arms in missed.items():
        yield Point(build, line, " ".join([place, *arms]), not arms)
