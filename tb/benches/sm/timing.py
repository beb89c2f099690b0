"""What `characterize`, `synth` and `prove` ask of the SM's bench."""

from dataclasses import replace
from random import Random
from typing import Any, Self

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.presets import Design, settings_of
from ....common.sm_interface import LINE_BYTES
from ...env.bench import Bench, Stimulus, Trace
from ...env.checker import Peer
from ...env.sizes import SynthesisSizes
from .beats import program_beats
from .figures import PROBES
from .memory_peer import MemoryPeer
from .proofs import PROOFS
from .stimulus.packets import stimulus_of


class SmTiming(Bench):
    proofs = PROOFS
    synthesis = SynthesisSizes(everyday_size=True, by_module=True)
    unfollowed_settings = ("tma.request_bytes", "softmax.rows", "softmax.sparse")
    peer_settings = ("sm.l2_cycles", "sm.hbm_cycles", "sm.l2_mib")

    @classmethod
    def why_not_built(cls, design: Design) -> str | None:
        return design.parameters(cls.name).refusal

    def shrunk(self) -> Self:
        """The timing build is fast enough at the real width, and its latencies must be the real ones."""
        return self

    def timed_variants(self) -> list[Bench]:
        """Each family would take a large build of its own, so only the chosen one is measured.

        No probe does vector arithmetic, which would only slow the simulator.
        """
        return [type(self)(replace(self.parameters, exact=False, vector_lanes=0))]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        programs = {name: sections(self.parameters).program for name, sections in PROBES.items()}
        return {name: stimulus_of([program_beats(self.parameters, each.queues)]) for name, each in programs.items()}

    def probe_peer(self, random: Random, probe: str) -> Peer:
        """The probe's own memory, all of which L2 holds."""
        lines = PROBES[probe](self.parameters).program.memory.reshape(-1, LINE_BYTES)
        by_address = {row * LINE_BYTES: line for row, line in enumerate(lines)}
        return MemoryPeer(by_address.get, lambda: self.parameters.l2_cycles, random)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        figures = {}
        for name, sections in PROBES.items():
            figures |= sections(self.parameters).figures(traces[0][name])
        return BlockTiming(
            latency_cycles=figures.pop("latency"),
            initiation_interval_cycles=figures.pop("interval"),
            rates={name: value for name, value in figures.items() if name.endswith("_per_cycle")},
            cycles={name: value for name, value in figures.items() if not name.endswith("_per_cycle")},
            parameters=settings_of(target),
        )
