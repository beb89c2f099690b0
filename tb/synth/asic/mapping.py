"""Mapping one unit to a library's cells, with Yosys and one fixed script of ABC."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..netlists import run_yosys
from ..units import Unit
from .assumptions import MACRO_WORDS, WIRE_FF_PER_SINK
from .cells import Cell, Library, Pin
from .liberty_writer import liberty_text

_CellT = TypeVar("_CellT", bound=Cell)

ABC_SCRIPT = "strash; dc2; &get -n; &dch; &nf; &put; topo; buffer -p; upsize; dnsize"
_FEWEST_GATED_FLIP_FLOPS = 8
"""A clock gate draws about as much as three flip-flops do, and draws it even while they are stopped."""
_PORT_LOAD_IN_BUFFERS = 2


def for_tools(library: Library) -> Library:
    """Yosys and ABC need no energies, and know of a wire only as a part of the pin that it leads to."""

    def wired(cell: _CellT) -> _CellT:
        inputs = tuple(Pin(pin.name, pin.capacitance_ff + WIRE_FF_PER_SINK) for pin in cell.inputs)
        return replace(cell, inputs=inputs, outputs=(Pin(cell.output.name),), leakage_nw=0)

    return replace(
        library,
        gates=tuple(map(wired, library.gates)),
        buffer=wired(library.buffer),
        flip_flop=wired(library.flip_flop),
        clock_gate=library.clock_gate and wired(library.clock_gate),
    )


def tool_files(library: Library) -> dict[str, str]:
    """The files that `map_unit` takes."""
    library = for_tools(library)
    port_load_ff = _PORT_LOAD_IN_BUFFERS * library.buffer.inputs[0].capacitance_ff
    return {
        "cells.lib": liberty_text(library),
        "ports.constr": f"set_driving_cell {library.buffer.name}\nset_load {port_load_ff:g}\n",
        "map.abc": ABC_SCRIPT.replace("; ", "\n") + "\n",
    }


def map_unit(job: tuple[Unit, dict[str, str]]) -> Path:
    """The folder of the unit's `netlist.v` and `netlist.json.gz`. Both have the same name for each net."""
    unit, files = job
    steps = [
        *(f"blackbox {name}" for name in unit.black_boxes),
        "read_liberty -lib cells.lib",
        # Yosys's own `synth`, but that it leaves the large memories whole.
        f"synth -top {unit.top} -flatten -run :fine",
        f"opt -fast -full; memory_map t:$mem_v2 r:SIZE<{MACRO_WORDS} %i; opt -full; techmap; opt -fast",
        # A reset becomes logic and a part of the enable, so that its register can be gated like any other.
        "dfflegalize -cell $_DFF_P_ x -cell $_DFFE_PP_ x; opt_merge; opt_clean -purge",
        "rename -wire -suffix _reg t:$_DFF*",
        f"clockgate -liberty cells.lib -min_net_size {_FEWEST_GATED_FLIP_FLOPS}",
        "dfflibmap -liberty cells.lib",
        "abc -liberty cells.lib -constr ports.constr -script map.abc",
        f"select {unit.top}; rename -hide w:*; splitnets; opt_clean -purge; rename -enumerate -pattern n_%",
        f"select {unit.top}; write_verilog -noattr -selected netlist.v; write_json -selected netlist.json.gz",
    ]
    return run_yosys("mapped", unit.text, "; ".join(steps), files)
