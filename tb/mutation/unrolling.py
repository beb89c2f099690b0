"""A miter with no registers, for a design that is mostly one stallable pipeline.

A *stage* is a register that stands still in a stall and lies on no loop. What it holds follows from what the inputs
and the other registers were at the last few advances, so the miter leaves those free and computes the stages.
If neither an output nor the next value of another register can then differ, no run tells the two designs duplicated,
unless it shows what the stages held at power-up.
"""

from collections import Counter, defaultdict

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .aig import FALSE, TRUE, Circuit, Graph
from .miter import selecting


def unrolled_miter(circuit: Circuit, number: int) -> tuple[Graph, int]:
    """The graph, and a literal that is true on a difference."""
    designs = [circuit.given(selecting(circuit, each)) for each in (0, number)]
    stall, stalling = _stall(designs[0])
    moving = [design.given({stall: stalling ^ 1}) for design in designs]
    held = set.intersection(*(_held(design.given({stall: stalling})) for design in designs))
    stages = held.difference(*(_on_loops(design, held) for design in moving))

    graph = Graph()
    free: dict[tuple[int, int], int] = defaultdict(graph.new_input)

    def values(now: Circuit, before: Circuit, literals: list[int], age: int) -> list[int]:
        cone = now.cone_of(literals)
        needed = [source for source in cone.free if source in stages]
        earlier = values(before, before, [before.next_state[each] for each in needed], age + 1) if needed else []
        sources = {source: free[source, age] for source in cone.free if source not in stages}
        place = graph.copy(cone, sources | dict(zip(needed, earlier, strict=True)))
        return [place[literal] for literal in literals]

    def watched(design: Circuit) -> list[int]:
        outputs = [bit for bits in design.outputs.values() for bit in bits]
        return outputs + [following for register, following in design.next_state.items() if register not in stages]

    original, mutant = (values(now, before, watched(now), 0) for now, before in zip(designs, moving, strict=True))
    return graph, graph.any(map(graph.xor, original, mutant))


def _held(circuit: Circuit) -> set[int]:
    return {register for register, following in circuit.next_state.items() if following == register}


def _stall(circuit: Circuit) -> tuple[int, int]:
    """The input or register that drives the most gates, and its value that holds the most registers.

    A wrong guess is still sound: it only finds few stages.
    """
    loads = Counter(literal & ~1 for _, *inputs in circuit.gates for literal in inputs)
    stall = max([*circuit.free, *circuit.next_state], key=loads.__getitem__)
    return stall, max(FALSE, TRUE, key=lambda value: len(_held(circuit.given({stall: value}))))


def _on_loops(circuit: Circuit, registers: set[int]) -> set[int]:
    """Those that lead back to themselves through gates and one another."""
    edges = [(out, each) for out, *inputs in circuit.gates for each in inputs]
    edges += [(register, circuit.next_state[register]) for register in registers]
    heads, tails = np.array(edges, int).reshape(-1, 2).T // 2
    links = coo_array((np.ones(len(edges)), (heads, tails)), shape=(circuit.literals // 2,) * 2)
    _, group = connected_components(links, connection="strong")
    on_loop = np.bincount(group)[group] > 1
    on_loop[heads[heads == tails]] = True
    return {register for register in registers if on_loop[register // 2]}
