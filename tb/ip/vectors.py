"""Random beats and the golden model's answers, as words for `$readmemh`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...common.errors import CheckFailed, InputError
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench, Stimulus
from ..env.checker import InOrder
from ..sim.payload import Beat, pack_beat, unpack_beat
from .layout import Word, field_lines


@dataclass(frozen=True)
class StreamVectors:
    word: Word
    lines: list[str]

    @property
    def layout(self) -> list[str]:
        return [line for signal, start in self.word.starts for line in field_lines(signal, "word", start)]


def golden_vectors(block: str, bench: Bench, transactions: int, seed: int) -> list[StreamVectors]:
    """Every stream's beats from reset on. They hold at any latency, and under any gaps and backpressure."""
    checker = bench.checker()
    if not isinstance(checker, InOrder) or type(bench).peer is not Bench.peer:
        raise InputError(
            f"{block} has no fixed vectors: some of its inputs answer its own outputs, and what it does next depends"
            f" on when they come; check it with `bit2rack verify {block} --rtl FILE --top NAME`"
        )
    ports = stream_ports(bench.block())
    stimulus = bench.random(np.random.default_rng(seed), transactions)
    records: dict[str, list[bytes]] = {name: [] for name in ports}
    for stream, beat in _packets_in_turn(stimulus):
        records[stream].append(pack_beat(ports[stream], beat))
        # The model sees what the wires carry, as it does in a bench.
        for output, result in checker.model(stream, unpack_beat(ports[stream], records[stream][-1])):
            records[output].append(pack_beat(ports[output], result))
    results = sum(len(records[name]) for name, port in ports.items() if not port.is_input)
    if results != stimulus.results:
        raise CheckFailed(f"the model of {block} gave {results} results, but the stimulus asks for {stimulus.results}")
    words = {name: Word(port) for name, port in ports.items()}
    return [StreamVectors(word, [word.hex_of(record) for record in records[name]]) for name, word in words.items()]


def _packets_in_turn(stimulus: Stimulus) -> Iterator[tuple[str, Beat]]:
    """A block with several inputs takes a packet from each in turn: a head's keys, then its queries."""
    waiting = {stream: beats[::-1] for stream, beats in stimulus.beats.items()}
    while any(waiting.values()):
        for stream, beats in waiting.items():
            while beats:
                yield stream, (beat := beats.pop())
                if beat.get("last"):
                    break
