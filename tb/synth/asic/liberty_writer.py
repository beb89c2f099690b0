"""A library as one Liberty file, in ps and fF."""

import re
from collections.abc import Iterable

from .cells import Arc, Cell, ClockedCell, Library, Pin, Table

_HEADER = """delay_model : table_lookup;
time_unit : "1ps";
capacitive_load_unit (1, ff);
voltage_unit : "1V";
current_unit : "1mA";
leakage_power_unit : "1nW";
input_threshold_pct_rise : 50;
input_threshold_pct_fall : 50;
output_threshold_pct_rise : 50;
output_threshold_pct_fall : 50;
slew_lower_threshold_pct_rise : 10;
slew_lower_threshold_pct_fall : 10;
slew_upper_threshold_pct_rise : 90;
slew_upper_threshold_pct_fall : 90;
nom_voltage : {voltage_v:g};"""
_TEMPLATES = {
    "delay": ("lu_table_template", "input_net_transition", "total_output_net_capacitance"),
    "setup": ("lu_table_template", "constrained_pin_transition", "related_pin_transition"),
    "energy": ("power_lut_template", "input_transition_time", "total_output_net_capacitance"),
}


def liberty_text(library: Library) -> str:
    cells = "\n".join(_cell(cell, library) for cell in library.cells.values())
    shapes = sorted(set(re.findall(rf"\(({'|'.join(_TEMPLATES)})_(\d+)x(\d+)\) {{", cells)))
    templates = [_template(name, int(rows), int(columns)) for name, rows, columns in shapes]
    return _group("library", library.name, [_HEADER.format(voltage_v=library.voltage_v), *templates, cells]) + "\n"


def _template(name: str, rows: int, columns: int) -> str:
    """Each table brings its own indices, so these give only the shape."""
    kind, row, column = _TEMPLATES[name]
    indices = [f"index_1 ({_row(range(rows))});", f"index_2 ({_row(range(columns))});"]
    return _group(kind, f"{name}_{rows}x{columns}", [f"variable_1 : {row};", f"variable_2 : {column};", *indices])


def _cell(cell: Cell, library: Library) -> str:
    lines = [f"area : {cell.area_um2:g};", f"cell_leakage_power : {cell.leakage_nw:g};"]
    extras: dict[str, list[str]] = {pin.name: [] for pin in (*cell.inputs, *cell.outputs)}
    edge = []
    if isinstance(cell, ClockedCell):
        check = [f'related_pin : "{cell.clock}";', "timing_type : setup_rising;"]
        check += [_table(f"{each}_constraint", "setup", cell.setup_ps) for each in ("rise", "fall")]
        extras[cell.data].append(_group("timing", "", check))
        extras[cell.clock].append("clock : true;")
        if cell is library.flip_flop:
            lines.append(f'ff (IQ, IQN) {{ clocked_on : "{cell.clock}"; next_state : "{cell.next_state}"; }}')
            edge = ["timing_type : rising_edge;"]
        else:
            lines.append("clock_gating_integrated_cell : latch_posedge;")
            lines.append(f'latch (IQ, IQN) {{ enable : "!{cell.clock}"; data_in : "{cell.next_state}"; }}')
            roles = {cell.clock: "clock", cell.data: "enable", cell.output.name: "out"}
            for pin, attributes in extras.items():
                attributes.append(f"clock_gate_{roles.get(pin, 'test')}_pin : true;")
    for pin in cell.inputs:
        about = ["direction : input;", f"capacitance : {pin.capacitance_ff:g};"]
        lines.append(_group("pin", pin.name, [*about, *extras[pin.name], *_energies(pin, [])]))
    output = ["direction : output;", f'function : "{cell.function}";', *extras[cell.output.name]]
    output += [_arc(arc, edge) for arc in cell.arcs]
    causes = " ".join(dict.fromkeys(arc.pin for arc in cell.arcs))
    lines.append(_group("pin", cell.output.name, [*output, *_energies(cell.output, [f'related_pin : "{causes}";'])]))
    return _group("cell", cell.name, lines)


def _arc(arc: Arc, kind: list[str]) -> str:
    tables = [_table(name, "delay", table) for name, table in arc.tables_ps.items()]
    return _group("timing", "", [f'related_pin : "{arc.pin}";', f"timing_sense : {arc.sense};", *kind, *tables])


def _energies(pin: Pin, cause: list[str]) -> list[str]:
    return [_group("internal_power", "", [*cause, _table("power", "energy", table)]) for table in pin.energies_fj]


def _table(kind: str, template: str, table: Table) -> str:
    rows, columns = len(table.slews_ps), len(table.loads_ff)
    values = f"values ({', '.join(map(_row, table.values))});"
    if rows == columns == 1:
        return _group(kind, "scalar", [values])
    indices = [f"index_1 ({_row(table.slews_ps)});", f"index_2 ({_row(table.loads_ff)});"]
    return _group(kind, f"{template}_{rows}x{columns}", [*indices, values])


def _row(numbers: Iterable[float]) -> str:
    return '"' + ", ".join(f"{number:g}" for number in numbers) + '"'


def _group(kind: str, name: str, lines: list[str]) -> str:
    body = "\n".join(lines).replace("\n", "\n  ")
    return f"{kind} ({name}) {{\n  {body}\n}}"
