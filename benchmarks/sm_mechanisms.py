"""The tables and the picture of docs/architecture/mechanisms.md: each mechanism off and on, on the SM's timing build.

python benchmarks/sm_mechanisms.py docs/architecture/mechanisms.svg
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from sm_layer import DECODE, PREFILL, SMS, Shape, halves_of
from timeline_picture import Panel, picture

from bit2rack.common.jobs import run_jobs
from bit2rack.common.parameters.node import NodeParameters
from bit2rack.common.parameters.sm import SM, SmParameters
from bit2rack.tb.benches.sm.cluster.run import TileRun, run_on_nodes

MECHANISMS = {
    "doubled_k": "Doubled K",
    "fast_exp": "Exp rate",
    "sparse": "2:4 scores",
    "override": "Descriptor override",
    "tile_launch": "Tile launch",
    "counted": "Counted writes",
    "early_launch": "Early launch, which both have",
}
HALVES = {"attention": ("16bit", "sparse"), "experts": ("fp8", "override")}
"""Each half's family, and the option of its kernels."""
NODE = NodeParameters(sms=SMS, flit_bytes=128)
"""The layer is narrow, so it sends more for its work than a real one. Links of 128 bytes a cycle make up for that."""
WINDOW = range(60_000, 66_000)
"""Cycles in the steady state of the prefill's attention."""


@dataclass(frozen=True)
class Gpu:
    preset: str
    mechanisms: frozenset[str]

    def switched(self, mechanism: str, on: bool) -> "Gpu":
        mechanisms = self.mechanisms | {mechanism} if on else self.mechanisms - {mechanism}
        return replace(self, mechanisms=mechanisms)

    def sm(self, family: str) -> SmParameters:
        """All builds have the compressor and the override, which cost no cycles unless a kernel uses them."""
        own, rubin = SM[self.preset], SM["rubin"]
        core_of, softmax_of = (
            SM["rubin" if each in self.mechanisms else "blackwell"] for each in ("doubled_k", "fast_exp")
        )
        core = replace(own.tensor_core, family=family, sparse=family == "16bit", k_fp8=core_of.tensor_core.k_fp8)
        more = {"softmax": softmax_of.softmax, "sparse_compressor": rubin.sparse_compressor, "tma": rubin.tma}
        return replace(own, exact=False, tensor_core=core, **more)

    @property
    def launch(self) -> str:
        if "early_launch" not in self.mechanisms:
            return "graph"
        return "tile" if "tile_launch" in self.mechanisms else "dependent"


BLACKWELL, RUBIN = Gpu("blackwell", frozenset({"early_launch"})), Gpu("rubin", frozenset(MECHANISMS))
Job = tuple[Gpu, Shape, str]


def tiles_of(job: Job) -> list[list[TileRun]]:
    gpu, shape, half = job
    family, option = HALVES[half]
    nodes = [getattr(each, half)(**{option: option in gpu.mechanisms}) for each in halves_of(gpu.sm(family), shape)]
    protocol = "counted" if "counted" in gpu.mechanisms else "flag"
    return run_on_nodes(nodes, NODE, launch=gpu.launch, protocol=protocol, cold=True).tiles


def cycles_of(job: Job) -> int:
    return max(tile.done_cycle for tiles in tiles_of(job) for tile in tiles)


def print_table(shape: Shape, cycles: dict[Job, int]) -> None:
    print("\n| Mechanism | Blackwell: off | on | gain | Rubin: off | on | gain | Rubin's gain: attention | experts |")
    print("|---" * 9 + "|")
    for mechanism, name in MECHANISMS.items():
        cells = [name]
        for gpu in (BLACKWELL, RUBIN):
            off, on = ([cycles[gpu.switched(mechanism, on), shape, half] for half in HALVES] for on in (False, True))
            cells += [f"{sum(off):,}", f"{sum(on):,}", f"{sum(off) / sum(on):.3f}"]
        print("|", " | ".join([*cells, *(f"{old / new:.3f}" for old, new in zip(off, on, strict=True))]), "|")
    for gpu in (BLACKWELL, RUBIN):
        print(f"{gpu.preset}:", ", ".join(f"{half} {cycles[gpu, shape, half]:,}" for half in HALVES))


def panel(title: str, job: Job, window: range | None = None) -> Panel:
    tiles = [tile for tile in tiles_of(job)[0] if tile.sm == 0]
    return Panel(title, tiles, window or range(max(tile.done_cycle for tile in tiles)))


def main(output: Path) -> None:
    gpus = {gpu.switched(each, on) for gpu in (BLACKWELL, RUBIN) for each in MECHANISMS for on in (False, True)}
    jobs = [(gpu, shape, half) for shape in (DECODE, PREFILL) for gpu in gpus for half in HALVES]
    cycles = dict(zip(jobs, run_jobs(cycles_of, jobs), strict=True))
    for shape in (DECODE, PREFILL):
        print_table(shape, cycles)
    panels = [
        panel("Decode, the attention half on Rubin", (RUBIN, DECODE, "attention")),
        panel("Prefill, attention on Blackwell", (BLACKWELL, PREFILL, "attention"), WINDOW),
        panel("Prefill, attention on Rubin with 2:4", (RUBIN, PREFILL, "attention"), WINDOW),
    ]
    output.write_text(picture(panels))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
