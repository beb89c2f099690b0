"""And-inverter graphs, as AIGER files have them: literal 2n is node n, 2n + 1 its inverse, and 0 is false."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

FALSE, TRUE = 0, 1


@dataclass(frozen=True)
class Circuit:
    inputs: dict[str, list[int]]
    """The literal of each bit of each port."""
    outputs: dict[str, list[int]]
    free: list[int]
    """Every input, those that stand for an undefined value included."""
    next_state: dict[int, int]
    register_names: dict[int, str]
    gates: list[tuple[int, int, int]]
    """The output and both inputs of each, after those that drive it."""
    literals: int

    @classmethod
    def read(cls, aiger: str) -> "Circuit":
        """Read the output of Yosys's `write_aiger -ascii -symbols`."""
        lines = iter(aiger.splitlines())
        nodes, *counts = map(int, next(lines).split()[1:6])
        free, latches, outputs, gates = ([[*map(int, next(lines).split())] for _ in range(n)] for n in counts)
        symbols = [line.split() for line in takewhile(lambda line: line != "c", lines)]
        names = {symbol: aliases for symbol, *aliases in symbols}

        def words(kind: str, rows: list[list[int]]) -> dict[str, list[int]]:
            bits = defaultdict(list)
            for index, (literal, *_) in enumerate(rows):
                for alias in names.get(f"{kind}{index}", [f"{kind}{index}"]):
                    indexed = re.fullmatch(r"(.+)\[(\d+)\]", alias)
                    bits[indexed[1] if indexed else alias].append((int(indexed[2]) if indexed else 0, literal))
            return {name: [literal for _, literal in sorted(found)] for name, found in bits.items()}

        return cls(
            inputs=words("i", free),
            outputs=words("o", outputs),
            free=[row[0] for row in free],
            next_state={row[0]: row[1] for row in latches},
            register_names={literal: name for name, bits in words("l", latches).items() for literal in bits},
            gates=[(out, a, b) for out, a, b in gates],
            literals=2 * nodes + 2,
        )

    def given(self, constants: Mapping[int, int]) -> "Circuit":
        """What is left with some inputs or registers tied off. All of those keep their literals."""
        graph = Graph(_last=self.literals)
        place = graph.copy(self, {source: source for source in (*self.free, *self.next_state)} | dict(constants))
        return replace(
            self,
            outputs={name: [place[bit] for bit in bits] for name, bits in self.outputs.items()},
            next_state={register: place[following] for register, following in self.next_state.items()},
            gates=[(out, a, b) for (a, b), out in graph._gates.items()],
            literals=graph._last + 2,
        )

    @cached_property
    def _drivers(self) -> dict[int, tuple[int, int, int]]:
        return {gate[0]: gate for gate in self.gates}

    def cone_of(self, literals: Iterable[int]) -> "Circuit":
        """The cone of these literals, with the registers that it reads as inputs. Gates must be in order."""
        cone, waiting = {FALSE}, list(literals)
        while waiting:
            if (node := waiting.pop() & ~1) not in cone:
                cone.add(node)
                waiting += self._drivers.get(node, ())
        nodes = sorted(cone)[1:]
        gates = [self._drivers[node] for node in nodes if node in self._drivers]
        return Circuit({}, {}, [node for node in nodes if node not in self._drivers], {}, {}, gates, self.literals)


@dataclass
class Graph:
    """A circuit under construction. Equal gates are made once, so two copies share all that they have in common."""

    next_state: dict[int, int] = field(default_factory=dict)
    _inputs: set[int] = field(default_factory=set)
    _gates: dict[tuple[int, int], int] = field(default_factory=dict)
    _last: int = 0

    def new_input(self) -> int:
        self._last += 2
        self._inputs.add(self._last)
        return self._last

    def new_register(self) -> int:
        """It starts at 0."""
        self._last += 2
        self.next_state[self._last] = FALSE
        return self._last

    def and_(self, a: int, b: int) -> int:
        if a < b:
            a, b = b, a
        if b == FALSE or a ^ b == 1:
            return FALSE
        if b in (TRUE, a):
            return a
        if (gate := self._gates.get((a, b))) is None:
            gate = self._gates[a, b] = self._last = self._last + 2
        return gate

    def any(self, literals: Iterable[int]) -> int:
        none = TRUE
        for literal in literals:
            none = self.and_(none, literal ^ 1)
        return none ^ 1

    def mux(self, condition: int, then: int, otherwise: int) -> int:
        return self.any([self.and_(condition, then), self.and_(condition ^ 1, otherwise)])

    def xor(self, a: int, b: int) -> int:
        return self.mux(a, b ^ 1, b)

    def copy(self, circuit: Circuit, sources: Mapping[int, int]) -> list[int]:
        """Add `circuit` on these inputs and registers. The result gives each of its literals' place here."""
        place = [FALSE, TRUE] * (circuit.literals // 2)
        for literal, source in sources.items():
            place[literal], place[literal + 1] = source, source ^ 1
        for out, a, b in circuit.gates:
            place[out] = gate = self.and_(place[a], place[b])
            place[out + 1] = gate ^ 1
        return place

    def aiger(self, outputs: list[int]) -> bytes:
        """The binary file of these outputs and of all that can reach them."""
        drivers = {gate: pair for pair, gate in self._gates.items()}
        cone, waiting = {FALSE}, list(outputs)
        while waiting:
            if (node := waiting.pop() & ~1) not in cone:
                cone.add(node)
                waiting += drivers.get(node) or [self.next_state.get(node, FALSE)]
        inputs, registers, gates = (
            sorted(cone.intersection(kind)) for kind in (self._inputs, self.next_state, drivers)
        )
        place = {node: 2 * n for n, node in enumerate([FALSE, *inputs, *registers, *gates])}

        def moved(literal: int) -> int:
            return place[literal & ~1] | literal & 1

        header = f"aig {len(place) - 1} {len(inputs)} {len(registers)} {len(outputs)} {len(gates)}"
        lines = [header, *(moved(self.next_state[node]) for node in registers), *map(moved, outputs)]
        data = bytearray("".join(f"{line}\n" for line in lines).encode())
        for gate in gates:
            low, high = sorted(map(moved, drivers[gate]))
            for delta in (place[gate] - high, high - low):
                while delta > 0x7F:
                    data.append(delta & 0x7F | 0x80)
                    delta >>= 7
                data.append(delta)
        return bytes(data)
