"""Which commands of the vector queue a build refuses."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib.data import View

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import Op
from ....common.vector_interface import Combine, Finish, OperandKind
from ...toolkit.pipeline import named
from ..tensor_memory import CHUNK_COLUMNS, columns_are_bad
from ..tiles import GROUP_LOG2, TileMap, rows_are_bad
from .walk import CHUNK_COLUMNS_LOG2, b_is, by_finish, is_finish, result_chunks


def refused(m: Module, p: SmParameters, command: View) -> Value:
    bad_shape = (
        rows_are_bad(command.rows, p.lanes)
        | (command.column | command.columns)[:CHUNK_COLUMNS_LOG2].any()
        | (command.columns == 0)
        | (command.column + command.columns > p.tmem_columns)
    )
    # Sizes with higher bits are refused by themselves, so the tile's product need not wait for those bits.
    groups = command.rows[GROUP_LOG2 : p.lanes.bit_length()]
    chunks = command.columns[CHUNK_COLUMNS_LOG2 : p.tmem_columns.bit_length()]
    bad_move = TileMap(m, command.smem, command.pitch, groups, "offered").is_bad(chunks, p.smem_bytes)
    bad_arithmetic = _bad_arithmetic(m, p, command) if p.vector_lanes else 1
    return bad_shape | Mux(command.op == Op.VECTOR.value, bad_arithmetic, bad_move)


def _bad_arithmetic(m: Module, p: SmParameters, command: View) -> Value:
    columns = command.columns
    d_columns = named(m, result_chunks(command, columns[CHUNK_COLUMNS_LOG2:]) * CHUNK_COLUMNS, "d_columns")
    b, b_is_far = command.b[: len(columns)], command.b[len(columns) :].any()
    breaches = {
        "combine": command.combine > max(Combine).value,
        "finish": (command.finish > max(Finish).value)
        | (0 if p.compressor else is_finish(command, Finish.SPARSE_SOFTMAX)),
        "columns": (columns & by_finish(command, lambda output: output.column_unit - 1)).any()
        | (columns > by_finish(command, lambda output: output.most_columns or p.tmem_columns)),
        "a": command.column[CHUNK_COLUMNS_LOG2],
        "b_kind": (command.combine != Combine.COPY.value) & (command.b_kind > max(OperandKind).value),
        "b": b_is(command, OperandKind.COLUMNS) & (b_is_far | columns_are_bad(p, b, columns)),
        "b_column": b_is(command, OperandKind.PER_ROW) & (command.b >= p.tmem_columns),
        "d": by_finish(command, lambda output: output.bits > 0) & columns_are_bad(p, command.d, d_columns),
        "row_d": by_finish(command, lambda output: output.per_row)
        & columns_are_bad(p, command.row_d, Const(CHUNK_COLUMNS)),
    }
    return Cat(named(m, breach, f"bad_{name}") for name, breach in breaches.items()).any()
