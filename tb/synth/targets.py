"""What `make synth` demands."""

from collections.abc import Mapping

from ..benches.nvfp4_mac.bench import MXFP4_CELL
from .results import SynthResult

MXFP4_CELL_LUTS = 4000
LOGIC_DEPTH = 48


def missed_targets(builds: Mapping[str, SynthResult]) -> list[str]:
    missed = [
        f"{name} is {build.logic_depth} gates deep at {build.path_end}, over {LOGIC_DEPTH}"
        for name, build in builds.items()
        if build.logic_depth > LOGIC_DEPTH
    ]
    cells = [b for b in builds.values() if b.block == "nvfp4_mac" and MXFP4_CELL.items() <= b.parameters.items()]
    if not cells:
        missed.append("the MXFP4 cell was not synthesised")
    return missed + [
        f"the MXFP4 cell has {c.luts} LUTs, over {MXFP4_CELL_LUTS}" for c in cells if c.luts > MXFP4_CELL_LUTS
    ]
