"""The table of docs/verification/asic.md that holds the flow to an earlier one.

It takes ASAP7's files, and fails on a miss.
"""

import sys
from itertools import combinations
from typing import NamedTuple

from bit2rack import synth
from bit2rack.common.presets import overrides_for
from bit2rack.tb.env.sizes import Settings
from bit2rack.tb.synth.asic.results import AsicResult

FACTOR = 2
RATIO_TOLERANCE = 0.2
ZERO_SHARE = 0.5


class Row(NamedTuple):
    """A build, and what a flat mapping to ASAP7 with a simulation of its delays gave for it."""

    name: str
    block: str
    settings: Settings
    area_um2: float
    pj_per_op: float


ONE_CELL = {"rows": 1, "cols": 1}
REFERENCE = (
    Row("NVFP4 cell, K = 64", "nvfp4_mac", {"k": 64}, 1627, 0.100),
    Row("FP8 core, 1 x 1, K = 32", "tensor_core", {"family": "fp8", "k_fp8": 32, **ONE_CELL}, 3505, 0.398),
    Row("BF16 core, 1 x 1, K = 16", "tensor_core", {"family": "16bit", **ONE_CELL}, 3126, 0.698),
)


def measure(liberty: list[str], operands: str = "gaussian") -> list[AsicResult]:
    return [
        synth(
            row.block, asic=True, liberty=liberty, operands=operands, overrides=overrides_for(row.block, row.settings)
        )
        for row in REFERENCE
    ]


def missed_targets(figure: str, reference: list[float], asap7: list[float], generic: list[float]) -> list[str]:
    names = [row.name for row in REFERENCE]
    missed = [
        f"{name}: {figure} is {ours / theirs:.2f} times the reference"
        for name, ours, theirs in zip(names, asap7, reference, strict=True)
        if not 1 / FACTOR <= ours / theirs <= FACTOR
    ]
    errors = []
    for x, y in combinations(range(len(names)), 2):
        if (asap7[x] < asap7[y]) != (reference[x] < reference[y]):
            missed.append(f"{names[x]} and {names[y]} are in the wrong order of {figure}")
        ratio = (generic[x] / generic[y]) / (asap7[x] / asap7[y])
        errors.append(max(ratio, 1 / ratio) - 1)
    print(f"The generic library's ratios of {figure} are within {max(errors):.1%} of ASAP7's.")
    if max(errors) > RATIO_TOLERANCE:
        missed.append(f"a ratio of {figure} is {max(errors):.0%} off on the generic library")
    return missed


def main(liberty: list[str]) -> int:
    if not liberty:
        sys.exit("name ASAP7's Liberty files")
    asap7, zeros, generic = measure(liberty), measure(liberty, "zeros"), measure([])
    missed = []
    print("| Build | Library | Area, um^2 | Period, ps | pJ a MAC | On zeros |", "|---" * 6 + "|", sep="\n")
    for row, real, idle, ours in zip(REFERENCE, asap7, zeros, generic, strict=True):
        share = idle.pj_per_op / real.pj_per_op
        print(f"| {row.name} | the reference | {row.area_um2:,} | | {row.pj_per_op:.3f} | |")
        print(f"| | ASAP7 | {real.area_um2:,.0f} | {real.period_ps:,.0f} | {real.pj_per_op:.3f} | {share:.0%} |")
        print(f"| | generic | {ours.area_um2:,.0f} | {ours.period_ps:,.0f} | {ours.pj_per_op:.3f} | |")
        if share >= ZERO_SHARE:
            missed.append(f"{row.name}: zeros cost {share:.0%} of Gaussian operands")
    for figure in ("area_um2", "pj_per_op"):
        missed += missed_targets(
            figure, *([getattr(each, figure) for each in rows] for rows in (REFERENCE, asap7, generic))
        )
    for miss in missed:
        print(f"MISSED: {miss}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
