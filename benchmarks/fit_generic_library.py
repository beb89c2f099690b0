"""Fit the generic library's constants to the ASAP7 files that are named, and print how closely each figure follows."""

import json
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.optimize import nnls

from bit2rack.common.files import write_text
from bit2rack.tb.synth.asic.cells import Cell, ClockedCell, Library
from bit2rack.tb.synth.asic.generic import FITTED_FILE, SHAPES, Fitted
from bit2rack.tb.synth.asic.liberty_reader import read_library

# The ASAP7 cell that has each shape.
PARTNERS = {
    **{f"INV_X{size}": f"INVx{size}" for size in (1, 2, 4, 8)},
    **{f"BUF_X{size}": f"BUFx{size}" for size in (2, 4, 8)},
    **{"NAND2": "NAND2xp5", "NAND3": "NAND3xp33", "NAND4": "NAND4xp25", "NAND2_X2": "NAND2x1"},
    **{"NOR2": "NOR2xp33", "NOR3": "NOR3xp33", "NOR4": "NOR4xp25", "NOR2_X2": "NOR2x1"},
    **{f"{gate}{n}": f"{gate}{n}x{2 if n == 2 else 1}" for gate in ("AND", "OR") for n in (2, 3, 4)},
    **{name: f"{name}xp5" for name in ("AOI21", "OAI21", "AOI22", "OAI22", "MAJI", "XOR2", "XNOR2")},
    "AO21": "AO21x1",
}
SLEWS_PS = (10, 20, 40, 80)
LOADS_PER_DRIVE_FF = (1.5, 3, 6)
TABLES = {"delay_ps": ("cell_rise", "cell_fall"), "slew_ps": ("rise_transition", "fall_transition")}


def timing_ps(cell: Cell, figure: str, slew_ps: float, load_ff: float) -> float:
    return fmean(arc.tables_ps[kind].at(slew_ps, load_ff) for arc in cell.arcs for kind in TABLES[figure])


def samples(library: Library, figure: str) -> list[tuple[dict[str, float], float]]:
    """The model's terms and ASAP7's figure, for each gate and each operating point."""
    rows = []
    for name, shape in SHAPES.items():
        cell = library.cells[f"{PARTNERS[name]}_ASAP7_75t_R"]
        loads_ff = [shape.drive * load_ff for load_ff in LOADS_PER_DRIVE_FF]
        if figure in TABLES:
            points = [(slew_ps, load_ff) for slew_ps in SLEWS_PS for load_ff in loads_ff]
            rows += [(shape.terms(figure, *point), timing_ps(cell, figure, *point)) for point in points]
        else:
            measured = {
                "area_um2": cell.area_um2,
                "leakage_nw": cell.leakage_nw,
                "input_ff": fmean(pin.capacitance_ff for pin in cell.inputs),
                "energy_fj": fmean(cell.output.internal_fj(library.typical_slew_ps, load) for load in loads_ff),
            }
            rows.append((shape.terms(figure), measured[figure]))
    return rows


def fit(library: Library, figure: str) -> dict[str, float]:
    """Least squares on the relative error, with no constant below zero."""
    rows = samples(library, figure)
    relative = np.array([[size / measured for size in terms.values()] for terms, measured in rows])
    constants, _ = nnls(relative, np.ones(len(rows)))
    errors = np.abs(relative @ constants - 1)
    print(f"| `{figure}` | {len(constants)} | {len(rows)} | {errors.mean():.0%} | {errors.max():.0%} |")
    return {term: float(f"{constant:.3g}") for term, constant in zip(rows[0][0], constants, strict=True)}


def clocked(cell: ClockedCell, library: Library) -> dict[str, float]:
    """Each figure is the mean of its tables at the typical slew, to two digits."""
    slew_ps, pins = library.typical_slew_ps, {pin.name: pin for pin in cell.inputs}

    def beyond_inverter_ps(load_ff: float) -> float:
        return timing_ps(cell, "delay_ps", slew_ps, load_ff) - timing_ps(library.inverter, "delay_ps", slew_ps, load_ff)

    figures = {
        "area_um2": cell.area_um2,
        "leakage_nw": cell.leakage_nw,
        "clock_ff": pins[cell.clock].capacitance_ff,
        "clock_fj": pins[cell.clock].internal_fj(slew_ps, 0),
        "data_ff": pins[cell.data].capacitance_ff,
        "data_fj": pins[cell.data].internal_fj(slew_ps, 0),
        "output_fj": fmean(cell.output.internal_fj(slew_ps, load_ff) for load_ff in LOADS_PER_DRIVE_FF),
        "delay_ps": fmean(map(beyond_inverter_ps, LOADS_PER_DRIVE_FF)),
        "setup_ps": cell.setup_ps.at(slew_ps, slew_ps),
    }
    return {name: float(f"{value:.2g}") for name, value in figures.items()}


def fitted_to(library: Library) -> Fitted:
    assert library.clock_gate
    print("| Figure | Constants | Samples | Mean error | Largest |", "|---" * 5 + "|", sep="\n")
    figures = ("area_um2", "leakage_nw", "input_ff", "energy_fj", *TABLES)
    return {
        "supply": {"voltage_v": library.voltage_v},
        **{figure: fit(library, figure) for figure in figures},
        "flip_flop": clocked(library.flip_flop, library),
        "clock_gate": clocked(library.clock_gate, library),
    }


if __name__ == "__main__":
    write_text(FITTED_FILE, json.dumps(fitted_to(read_library(list(map(Path, sys.argv[1:])))), indent=2) + "\n")
