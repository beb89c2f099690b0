"""What a block tells the shared environment about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from random import Random
from typing import Any, ClassVar, Self

import numpy as np

from ...common.blocks_file import BlockTiming
from ...common.errors import InputError
from ...common.identity import defined_in
from ...common.parameters.generations import Presets
from ...common.presets import Design, Setting, settings_of, with_settings
from ...rtl.toolkit.part import Part
from ..sim.payload import Beat
from ..sim.verilog import Verilog, to_verilog
from .checker import Checker, Peer
from .proof import Proof
from .sizes import MutationSizes, Settings, SynthesisSizes
from .workload import Operand, Workload

Trace = dict[str, list[int]]
"""The cycle of each handshake on each stream."""

_PIPELINE_FILLS = 3


@dataclass(frozen=True)
class Stimulus:
    """What one test sends to the block."""

    beats: dict[str, list[Beat]]
    """The beats of each input stream."""
    results: int
    """How many output beats they must cause. It is counted apart from the model, so neither can hide a loss."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        beats = {stream: [beat for part in parts for beat in part.beats[stream]] for stream in parts[0].beats}
        return cls(beats, sum(part.results for part in parts))


@dataclass(frozen=True)
class Cover:
    """A functional cover point: `hits` names the bins that a beat of `stream` falls into."""

    name: str
    stream: str
    bins: Sequence[str]
    hits: Callable[[Beat], Iterable[str]]


@dataclass(frozen=True)
class PairCover:
    """A cover point on two successive beats of `stream`, with no reset between them."""

    name: str
    stream: str
    bins: Sequence[str]
    hits: Callable[[Beat, Beat], Iterable[str]]


Covers = Sequence[Cover | PairCover]


class Bench(ABC):
    """The one place where a block is registered. The class attributes describe it, and the methods test it."""

    name: ClassVar[str]
    presets: ClassVar[Presets]
    rtl: ClassVar[Callable[[Any], Part]]
    """Makes the hardware from the parameters."""
    plan: ClassVar[Path]
    """The test plan."""
    small: ClassVar[Settings] = {}
    """The size for everyday simulation, where the preset's would be slow. `block.key` is for a block inside it."""
    array_size: ClassVar[tuple[str, ...]] = ()
    """The parameters that only count its cells. A user's design with fewer than the preset's is scaled up."""
    is_cell: ClassVar[bool] = False
    """An array is built of it, and its figures stay those of one cell."""
    rate_probes: ClassVar[tuple[str, ...]] = ()
    """The probes that time a rate. With none named, they are the bursts through a plain pipeline."""
    unfollowed_settings: ClassVar[tuple[str, ...]] = ()
    """The settings of a block inside it, as `--set` names them, for which it chooses its own value."""
    peer_settings: ClassVar[tuple[str, ...]] = ()
    """Its settings, as `--set` names them, that only the bench reads. They are no part of the RTL."""
    mutation: ClassVar[MutationSizes] = MutationSizes()
    synthesis: ClassVar[SynthesisSizes] = SynthesisSizes()
    energy_operands: ClassVar[tuple[str, ...] | None] = None
    """The operands that `energy_workload` takes. With None there is no workload, and no energy is measured."""
    proofs: ClassVar[Sequence[Proof]] = ()
    transactions: ClassVar[int] = 36
    """The default length of one random test."""
    always_ready: ClassVar[tuple[str, ...]] = ()
    """Input streams that never make a beat wait, and so have no cover bin for it."""
    read_in_place: ClassVar[tuple[str, ...]] = ()
    """Input streams whose beat is worked on before it is taken, so none can pass at once or back to back."""
    never_back_to_back: ClassVar[tuple[str, ...]] = ()
    """Streams whose beats always have a gap between them."""
    rounds_floats: ClassVar[bool] = False
    """Whether `--ulps` has a meaning. If so, the model's beats name their rounded fields under `FLOATS`."""

    def __init__(self, parameters: Any) -> None:
        self.parameters = parameters

    @classmethod
    def of(cls, design: Design, *, full_size: bool = False) -> Self:
        """The bench has the everyday size unless `full_size`. A size that the user set holds either way."""
        if reason := cls.why_not_built(design):
            raise InputError(reason)
        return cls(design.parameters(cls.name, **({} if full_size else cls.small)))

    @classmethod
    def why_not_built(cls, design: Design) -> str | None:
        """Why this block cannot be built around the blocks inside it, though each is valid by itself."""
        return None

    @classmethod
    def is_built_in(cls) -> bool:
        """No result of any other bench is cached, since its code may import or read anything."""
        return defined_in(cls, "tb")

    @property
    def patience_cycles(self) -> int:
        """With work outstanding and no handshake for this long, the design has hung."""
        return 500

    @property
    def fill_cycles(self) -> int:
        """A stall this long reaches back from the output to the input."""
        return 64

    def block(self) -> Part:
        return type(self).rtl(self.parameters)

    def verilog(self) -> Verilog:
        return to_verilog(self.block(), self.name, from_user=not self.is_built_in())

    def variants(self) -> Sequence["Bench"]:
        """The builds that make up the whole block."""
        return [self]

    def timed_variants(self) -> Sequence["Bench"]:
        """The builds that `characterize` measures."""
        return self.variants()

    def variant_settings(self) -> dict[str, Setting]:
        """The parameters that pick this build from among `variants`."""
        return {}

    def variant_figures(self) -> list[str]:
        """The keys of `timing`'s rates and cycles that this build decides, if there are several builds."""
        return []

    def variant_words(self) -> list[str]:
        return [key if value is True else str(value) for key, value in self.variant_settings().items() if value]

    def port_hint(self) -> str:
        """What to tell a user whose design does not fit this build's ports."""
        return ""

    def shrunk(self) -> Self:
        """The bench that `characterize` simulates, which is no larger than the everyday size."""
        own = settings_of(self.parameters)
        sizes = {key: min(size, own[key]) for key, size in self.small.items()}
        return type(self)(with_settings(self.parameters, sizes))

    @abstractmethod
    def directed(self) -> Stimulus:
        """The chosen corner cases."""

    @abstractmethod
    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        """That many random transactions."""

    def flood(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        """Stimulus with more work than the design can hold."""
        return self.random(rng, transactions)

    @abstractmethod
    def checker(self) -> Checker:
        """The golden model in its reset state; for most blocks, `InOrder` around a function."""

    def peer(self, random: Random, probe: str | None) -> Peer:
        """What answers the block's requests, in its reset state. `probe` names the one that is being timed."""
        return lambda _seen: ()

    @abstractmethod
    def covers(self) -> Covers:
        """The functional cover points, whose bins the test plan names."""

    @abstractmethod
    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        """Workloads to time. Each runs from idle, with no gaps and no backpressure."""

    def long_probe(self, rng: np.random.Generator, name: str, times: int) -> Stimulus:
        """A probe at so many times its length. A block with a loop lengthens one packet, whose end would rest it."""
        return Stimulus.joined([self.probes(rng)[name]] * times)

    def energy_workload(self, *operands: Operand) -> Workload:
        """Steady work at full use. It may need no `peer`, since the compiled driver answers nothing."""
        raise NotImplementedError

    @abstractmethod
    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        """The `blocks.json` entry for the parameters `target`, from the probes of each of `timed_variants`."""


def shuffled_together(rng: np.random.Generator, queues: dict[int, list[Beat]]) -> list[Beat]:
    """All the beats in a random order that keeps the order within each queue."""
    order = rng.permutation([key for key, queue in queues.items() for _ in queue])
    remaining = {key: iter(queue) for key, queue in queues.items()}
    return [next(remaining[key]) for key in order]


def either(name: str, stream: str, bins: tuple[str, str], test: Callable[[Beat], Any]) -> Cover:
    """A cover point that hits its second bin where `test` holds, and its first elsewhere."""
    return Cover(name, stream, bins, lambda beat: [bins[bool(test(beat))]])


def change_of(field: str) -> PairCover:
    """Whether a field of the input differs from the beat before."""
    bins = ("kept", "changed")
    return PairCover(f"{field}_change", "i", bins, lambda old, new: [bins[old[field] != new[field]]])


def interleaving() -> PairCover:
    """What follows a beat of the input that leaves its packet open."""
    bins = ("same_id", "other_id")
    return PairCover("turn", "i", bins, lambda old, new: [] if old["last"] else [bins[old["id"] != new["id"]]])


def latency_cycles(trace: Trace) -> int:
    """The cycles from the last beat in to the last beat out."""
    return trace["o"][-1] - trace["i"][-1]


def repeats_to_fill(trace: Trace) -> int:
    """How many such stimuli in a row keep a deep pipeline full for a while; 1 if this one did.

    Only a plain pipeline, from `i` to `o`, is sure to take stimuli in a row.
    """
    if trace.keys() != {"i", "o"} or not trace["o"]:
        return 1
    depth_cycles, span_cycles = trace["o"][0] - trace["i"][0], trace["i"][-1] - trace["i"][0] + 1
    return max(1, ceil(_PIPELINE_FILLS * depth_cycles / span_cycles))


def interval_cycles(handshakes: list[int]) -> float:
    """The mean number of cycles from one handshake to the next."""
    return (handshakes[-1] - handshakes[0]) / (len(handshakes) - 1)
