"""A module and one of its mutants side by side, with an output for each way in which they may differ."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ...rtl.toolkit.ports import StreamPort
from .aig import FALSE, TRUE, Circuit, Graph
from .netlist import SELECT

PORTS = "the ports"
_RESET_RARITY_BITS = 7


def selecting(circuit: Circuit, number: int) -> dict[int, int]:
    return {literal: number >> n & 1 for n, literal in enumerate(circuit.inputs[SELECT])}


def miter(
    circuit: Circuit,
    number: int,
    *,
    any_state: bool = False,
    duplicated: Collection[str] = (),
    watch_all: bool = False,
    streams: Collection[StreamPort] = (),
) -> tuple[Graph, dict[str, int]]:
    """The graph, and a literal that is true on a difference for `PORTS` and for each register that can have one.

    Only the registers named in `duplicated` exist twice. The two designs share the others, which is sound as long as
    none of them is ever given two different next values, and keeps what a prover sees close to the mutation.
    `watch_all` compares the duplicated registers too. With `any_state` the registers are free inputs.
    With `streams`, senders keep to the protocol, and a payload counts only while it is valid.
    """
    graph = Graph()
    sources = {literal: graph.new_input() for literal in circuit.free}
    sources |= {literal: graph.new_input() if any_state else graph.new_register() for literal in circuit.next_state}
    for literal in circuit.inputs.get("rst", []):  # as free as before, but rare under random inputs
        sources[literal] = graph.any(graph.new_input() for _ in range(_RESET_RARITY_BITS)) ^ 1
    waiting = {port: _keep_offers(graph, circuit, port, sources) for port in streams if port.is_input}
    twins = {literal: graph.new_register() for literal, name in circuit.register_names.items() if name in duplicated}
    original = graph.copy(circuit, sources | selecting(circuit, 0))
    mutant = graph.copy(circuit, sources | twins | selecting(circuit, number))
    for port, register in waiting.items():
        offered, taken = original[circuit.inputs[port.valid][0]], original[circuit.outputs[port.ready][0]]
        graph.next_state[register] = graph.and_(offered, graph.any([taken, sources[circuit.inputs["rst"][0]]]) ^ 1)

    def differ(literals: Iterable[int]) -> int:
        return graph.any(graph.xor(original[literal], mutant[literal]) for literal in literals)

    watched = defaultdict(list)
    for literal, following in circuit.next_state.items():
        if not any_state:
            graph.next_state[sources[literal]] = original[following]
        if literal in twins:
            graph.next_state[twins[literal]] = mutant[following]
        if watch_all or literal not in twins:
            watched[circuit.register_names[literal]].append(following)
    valid = {
        signal.name: original[circuit.outputs[port.valid][0]]
        for port in streams
        if not port.is_input
        for signal in port.signals
    }
    at_ports = graph.any(graph.and_(valid.get(name, TRUE), differ(bits)) for name, bits in circuit.outputs.items())
    differences = {PORTS: at_ports} | {name: differ(bits) for name, bits in watched.items()}
    return graph, {name: literal for name, literal in differences.items() if literal != FALSE}


def _keep_offers(graph: Graph, circuit: Circuit, port: StreamPort, sources: dict[int, int]) -> int:
    """Make a stream's inputs repeat themselves while the register that is returned says that an offer stands."""
    waiting = graph.new_register()
    (valid,) = circuit.inputs[port.valid]
    sources[valid] = graph.any([waiting, sources[valid]])
    for literal in (bit for signal in port.signals for bit in circuit.inputs[signal.name]):
        held = graph.new_register()
        graph.next_state[held] = sources[literal] = graph.mux(waiting, held, sources[literal])
    return waiting
