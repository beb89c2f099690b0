"""The mapped netlist as Verilator compiles it quickly: each cell is one statement, in place of an instance."""

import re

from ..netlists import run_yosys
from .cells import Cell, ClockedCell, Library
from .netlist import Module

_INSTANCE = re.compile(r"^  (\w+) (\S+) +\(\n(.*?)\n  \);$", re.MULTILINE | re.DOTALL)
_CONNECTION = re.compile(r"\.(\w+)\((.*)\)")


def cell_statements(library: Library, cells_lib: str) -> dict[str, str]:
    """For each cell, its behaviour with a `{PIN}` for each pin. Yosys turns Liberty's functions into Verilog."""
    script = "read_liberty cells.lib; opt_clean -purge; write_verilog -noattr models.v"
    text = (run_yosys("cell-models", "", script, {"cells.lib": cells_lib}) / "models.v").read_text()
    models = dict(re.findall(r"^module (\w+)\((.*?)^endmodule", text, re.MULTILINE | re.DOTALL))
    return {name: _statement(cell, models[name], library) for name, cell in library.cells.items()}


def _statement(cell: Cell, model: str, library: Library) -> str:
    # Verilator traces no name that starts with an underscore, which hides the state inside a cell.
    names = {pin.name: f"{{{pin.name}}}" for pin in cell.inputs}
    drivers = dict(re.findall(r"assign (\w+) = (.*);", model))

    def expanded(expression: str) -> str:
        def replaced(name: re.Match[str]) -> str:
            return names.get(name[0]) or f"({expanded(drivers[name[0]])})"

        return re.sub(r"(?<!['\w])[A-Za-z_]\w*", replaced, expression)

    output = f"{{{cell.output.name}}}"
    if not isinstance(cell, ClockedCell):
        return f"assign {output} = {expanded(drivers[cell.output.name])};"
    clock = names[cell.clock]
    if cell is library.clock_gate:
        latch = f"logic _held{{_number}}; always_latch if (!{clock}) _held{{_number}} = {names[cell.data]};"
        return f"{latch} assign {output} = {clock} & _held{{_number}};"
    (next_state,) = re.findall(r"<= (.*);", model)
    return f"always @(posedge {clock}) {output} <= {'~' * (cell.function == 'IQN')}{expanded(next_state)};"


def simulation_verilog(module: Module, statements: dict[str, str]) -> str:
    """Every net keeps its name, so the activity file fits the structural netlist."""

    def inlined(instance: re.Match[str]) -> str:
        if instance[1] not in statements:
            return instance[0]
        return statements[instance[1]].format_map(
            {"_number": instance.start(), **dict(_CONNECTION.findall(instance[3]))}
        )

    text = _INSTANCE.sub(inlined, module.verilog)
    # A flip-flop is now a procedure, which may not drive a `wire`.
    for port in module.inputs:
        text = re.sub(rf"^  wire (\[\d+:\d+\] )?{re.escape(port)};\n", "", text, flags=re.MULTILINE)
    return re.sub(r"^  wire ", "  logic ", text, flags=re.MULTILINE)
