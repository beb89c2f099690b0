"""Measure the SM's timelines and its errors against a B200, and rewrite cli/report/sm_figures.json.

Usage: ship_sm_figures.py FOLDER, which holds mma.csv and one_sm_gemm.csv.
"""

import re
import sys
from pathlib import Path

from bit2rack.cli.report.sm_figures import SHIPPED_PATH, SmFigures
from bit2rack.cli.report.sm_measurement import compare_cycles, measure_timeline
from bit2rack.common.files import write_text
from bit2rack.common.presets import PRESETS


def main(folder: Path) -> None:
    timelines = [measure_timeline(preset) for preset in PRESETS]
    timelines += [measure_timeline(name, sparse=True) for name in PRESETS if "sparse_compressor" in PRESETS[name]]
    errors = {}
    for name in ("mma.csv", "one_sm_gemm.csv"):
        comparisons, notes = compare_cycles(folder / name, "verilator", print)
        if notes:
            sys.exit(" ".join(notes))
        errors |= {each.name: each.errors for each in comparisons}
    text = SmFigures(timelines=timelines, b200_errors=errors).model_dump_json(indent=1)
    # Each engine gets one line, where each of its figures would have one.
    write_text(SHIPPED_PATH, re.sub(r"\n {5,}|\n {4}(?=\])", "", text) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
