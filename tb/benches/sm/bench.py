"""The bench of `sm`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import ClassVar

import numpy as np

from ....common.parameters.sm import SM
from ....common.presets import Setting
from ....rtl.sm.core import Sm
from ...env.bench import Bench, Covers, Stimulus
from ...env.checker import Checker, Peer
from ...env.sizes import MutationSizes, Settings
from .checker import SmChecker
from .covers import covers_of
from .memory_peer import Image, MemoryPeer
from .silence import longest_vector_cycles
from .stimulus.image import line_at
from .stimulus.packets import stimulus_of
from .stimulus.suites import directed_programs, flooding_programs, random_programs
from .timing import SmTiming

_HELD_INSTRUCTIONS = 8
_LARGE_MEMORIES = {"smem_kib": 600, "tmem_columns": 1040, "barriers": 12}
"""They cost a simulator nothing, and put every bit of an address to use."""
_LONG_DELAYS = {"copy_cycles": 60, "smem_cycles": 2, "barrier_cycles": 14, "commit_cycles": 10}
"""A delay queue fills only if it takes longer than its depth."""


def _random_of(rng: np.random.Generator) -> Random:
    return Random(int(rng.integers(2**63)))


def _latencies_cycles(random: Random) -> Iterator[int]:
    """Mostly short. Now and then memory falls behind, and then gives many answers back to back."""
    while True:
        yield from (16, 12, 8, 4) if random.random() < 0.12 else [random.choice([1, 1, 1, 2, 3])]


class SmBench(SmTiming):
    name = "sm"
    presets = SM
    rtl = Sm
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[Settings] = {
        "tensor_core.rows": 1,
        "tensor_core.cols": 2,
        "tma.cache_entries": 4,
        "tma.lookahead": 2,
        "softmax.tile": 4,
        "exp_unit.lanes": 1,
        "vector_lanes": 2,
        "reciprocal_lanes": 1,
        "arrays": 1,
        "lanes": 16,
        "smem_kib": 5,
        "tmem_columns": 48,
        "barriers": 6,
        "copies_in_flight": 8,
        "smem_cycles": 2,
        "tmem_cycles": 2,
        "barrier_cycles": 5,
        "commit_cycles": 2,
        "link_cycles": 3,
        "mma_issue_cycles": 3,
        "copy_issue_cycles": 2,
        "copy_cycles": 2,
    }
    mutation = MutationSizes(
        builds=[
            {**_LARGE_MEMORIES, **_LONG_DELAYS, "tensor_core.rows": 2, "tensor_core.cols": 4, "vector_lanes": 0},
            {
                **_LARGE_MEMORIES,
                "pair": True,
                "arrays": 2,
                "tensor_core.family": "fp8",
                "tensor_core.k_fp8": 32,
                "vector_lanes": 0,
            },
            {
                "tensor_core.family": "16bit",
                "tensor_core.sparse": True,
                "sparse_compressor.lanes": 8,
                "smem_kib": 64,
                "tmem_columns": 272,
            },
        ],
        too_large_to_flatten=True,
    )
    transactions = 3
    never_back_to_back = ("status",)

    @property
    def patience_cycles(self) -> int:
        """The arrays are silent while they work through the instructions that the SM holds."""
        p = self.parameters
        latencies = sum(cycles for name, cycles in vars(p).items() if name.endswith("_cycles"))
        matrix_cycles = _HELD_INSTRUCTIONS * p.lanes * p.max_n // p.dot_products_per_cycle
        return super().patience_cycles + latencies + matrix_cycles + longest_vector_cycles(p)

    @property
    def _image(self) -> Image:
        return partial(line_at, self.parameters.tensor_core.family)

    def variants(self) -> list[Bench]:
        builds = [replace(self.parameters, tensor_core=core) for core in self.parameters.tensor_core.variants()]
        return [type(self)(build) for build in builds if not build.refusal]

    def variant_settings(self) -> dict[str, Setting]:
        core = self.parameters.tensor_core
        return {"tensor_core.family": core.family, **({"tensor_core.sparse": True} if core.sparse else {})}

    def directed(self) -> Stimulus:
        return stimulus_of(list(directed_programs(self.parameters)))

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        return stimulus_of(list(random_programs(self.parameters, _random_of(rng), transactions)))

    def flood(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        return stimulus_of(list(flooding_programs(self.parameters, _random_of(rng), transactions)))

    def checker(self) -> Checker:
        return SmChecker(self.parameters, self._image)

    def peer(self, random: Random, probe: str | None) -> Peer:
        if probe:
            return self.probe_peer(random, probe)
        return MemoryPeer(self._image, partial(next, _latencies_cycles(random)), random)

    def covers(self) -> Covers:
        return covers_of(self.parameters)
