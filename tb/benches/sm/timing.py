"""What `characterize`, `synth` and `prove` ask of the SM's bench."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.presets import Design
from ...env.bench import Bench, Stimulus, Trace
from .proofs import PROOFS


class SmTiming(Bench):
    proofs = PROOFS
    unfollowed_settings = ("tma.request_bytes",)
    peer_settings = ("sm.l2_cycles", "sm.hbm_cycles", "sm.l2_mib")

    @classmethod
    def why_not_built(cls, design: Design) -> str | None:
        return design.parameters(cls.name).refusal

    def shrunk(self) -> Self:
        """The timing build is fast enough at the real width, and the latencies must be the real ones."""
        return type(self)(replace(self.parameters, exact=False))

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        raise NotImplementedError

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        raise NotImplementedError
