"""The rack model's kernel formula beside the SM's RTL. Prints the table of docs/architecture/kernel-formula.md.

Each changed design is measured by `characterize`, and the formula gets nothing but that blocks file.
It fails if a median is above 5% or a p90 above 12%.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from bit2rack import characterize
from bit2rack.common.errors import InputError
from bit2rack.common.parameters.node import LAUNCHES
from bit2rack.common.parameters.sm import SmParameters
from bit2rack.common.presets import Design
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.hardware.gpu_figures import gpu_figures
from bit2rack.system_model.hardware.measured import MeasuredChip
from bit2rack.tb.benches.sm.formula_cases import AttentionCase, ChainCase, GemmCase

MOST_MEDIAN, MOST_P90 = 0.05, 0.12
DESIGNS = {
    "`rubin`": ("vr-nvl72", {}),
    "`blackwell`": ("b200", {}),
    "`hopper`": ("h100", {}),
    "K halved": ("vr-nvl72", {"tensor_core.k_fp4": 64}),
    "arrays of 4 x 8": ("vr-nvl72", {"tensor_core.rows": 4}),
    "exp lanes halved": ("vr-nvl72", {"exp_unit.lanes": 4}),
    "L2's latency x 10": ("vr-nvl72", {"sm.l2_cycles": 2900, "sm.hbm_cycles": 3300}),
    "a copy's latency x 10": ("vr-nvl72", {"sm.copy_cycles": 940}),
    "a commit's latency x 10": ("vr-nvl72", {"sm.commit_cycles": 150}),
    "a barrier's latency x 10": ("vr-nvl72", {"sm.barrier_cycles": 780}),
    "stages cut by half the SMEM": ("vr-nvl72", {"sm.smem_kib": 164}),
}
KINDS = (GemmCase.kind, AttentionCase.kind, ChainCase.kind)


def gemms(lanes: int) -> Iterator[GemmCase]:
    shapes = ((lanes, 256), (lanes, 128), (lanes, 32), (16, 128), (8, 32), (64, 64))
    for shape in shapes:
        yield from (
            GemmCase(*shape, k_tiles, stages) for k_tiles, stages in ((1, 3), (4, 4), (24, 4), (24, 2), (24, 1))
        )
        yield GemmCase(*shape, k_tiles=24, stages=4, cold=True)
        yield from (GemmCase(*shape, k_tiles, stages=4, tiles=4) for k_tiles in (4, 16))


def attentions(lanes: int) -> Iterator[AttentionCase]:
    for rows, *dims in ((lanes, 128, 128), (lanes, 64, 64), (lanes, 192, 128), (16, 128, 128), (32, 256, 128)):
        yield from (AttentionCase(rows, keys, *dims) for keys in (128, 1024, 2048))
        yield AttentionCase(rows, 1024, *dims, tiles=3)
        yield AttentionCase(rows, 2048, *dims, cold=True)
        yield AttentionCase(rows, 2048, *dims, sparse=True)


def chains(lanes: int) -> Iterator[ChainCase]:
    for tiles, launch, (rows, columns, stages) in product((1, 3, 4, 5, 7), LAUNCHES, ((lanes, 256, 2), (16, 64, 4))):
        yield ChainCase(tiles, launch, rows, columns, stages=stages)


def errors_of(system: str, settings: dict[str, int]) -> dict[str, list[float]]:
    gpu = load_system(system).parts.gpu
    blocks = None
    if settings:
        blocks = characterize(["sm", "tensor_core", "exp_unit", "softmax"], preset=gpu.preset, overrides=settings)
    figures = gpu_figures(MeasuredChip(gpu, blocks)).sm
    own: SmParameters = replace(Design.of(gpu.preset, settings).parameters("sm"), exact=False)
    core = replace(own.tensor_core, family="16bit", sparse=own.sparse_compressor is not None)
    in_16bit = replace(own, tensor_core=core)
    runs = [(in_16bit, case) for cases in (gemms, attentions, chains) for case in cases(own.lanes)]
    if not settings and gpu.preset != "hopper":
        runs += [(replace(in_16bit, pair=True), case) for case in gemms(2 * own.lanes) if case.rows > own.lanes]
    errors: dict[str, list[float]] = {kind: [] for kind in KINDS}
    for sm, case in [*runs, *((own, case) for case in gemms(own.lanes))]:
        try:
            cycles = case.on_rtl(sm)
        except InputError:  # this SM lacks the memory for the tile, or a compressor
            continue
        errors[case.kind].append(abs(case.by_formula(figures, sm) / cycles - 1))
    return errors


def main() -> int:
    print(f"| Design | Kernels | {' | '.join(KINDS)} |\n{'|---' * (len(KINDS) + 2)}|")
    missed = False
    for name, design in DESIGNS.items():
        errors = errors_of(*design).values()
        quantiles = [np.quantile(each, [0.5, 0.9]) for each in errors]
        missed |= any(median > MOST_MEDIAN or p90 > MOST_P90 for median, p90 in quantiles)
        cells = " | ".join(f"{100 * median:.1f} / {100 * p90:.1f}" for median, p90 in quantiles)
        print(f"| {name} | {sum(map(len, errors))} | {cells} |", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
