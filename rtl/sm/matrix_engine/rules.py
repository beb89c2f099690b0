"""Which matrix commands a build refuses."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib.data import View

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import CHUNK_BYTES, MAX_N, Op
from ...toolkit.pipeline import named, new_signal
from ...toolkit.routing import first_set, pick
from ..tensor_memory import CHUNK_COLUMNS, columns_are_bad
from ..tiles import GROUP_LOG2, TileMap, rows_are_bad


def is_op(command: View, op: Op) -> Value:
    return command.op == op.value


def b_groups(command: View) -> Value:
    """The groups of B's rows that this SM reads."""
    return Mux(command.pair, command.n[GROUP_LOG2 + 1 :], command.n[GROUP_LOG2:])


def a_chunks(parameters: SmParameters, command: View) -> Value:
    """The chunks of each of A's rows."""
    return Mux(command.sparse if parameters.tensor_core.sparse else 0, parameters.k_chunks + 1, parameters.k_chunks)


def b_chunks(parameters: SmParameters, command: View) -> Value:
    """The chunks of B's K."""
    return Mux(command.sparse if parameters.tensor_core.sparse else 0, 2 * parameters.k_chunks, parameters.k_chunks)


def is_transposed(parameters: SmParameters, command: View) -> Value:
    return command.transposed_rows.any() if parameters.transposes_b else Const(0)


def is_scaled(parameters: SmParameters, command: View) -> Value:
    return pick(command.scale_format, [fmt is not None for fmt in parameters.datapath.arithmetic.scale_formats])


def refused(m: Module, p: SmParameters, command: View, accepted: Value) -> Value:
    """Whether the command breaks a rule, given the commands that were `accepted` before it."""
    last_n, last_pair, scales_m, scales_n = (
        new_signal(len(command[field]), name)
        for field, name in [("n", "last_n"), ("pair", "last_pair"), ("m", "scales_m"), ("n", "scales_n")]
    )
    with m.If(accepted & is_op(command, Op.MMA)):
        m.d.sync += [last_n.eq(command.n), last_pair.eq(command.pair)]
    with m.If(accepted & is_op(command, Op.SCALES)):
        m.d.sync += [scales_m.eq(command.m), scales_n.eq(command.n)]

    arithmetic = p.datapath.arithmetic
    groups = command.m[GROUP_LOG2:]
    scale_bytes = [p.datapath.k // fmt.elements_per_scale if fmt else 0 for fmt in arithmetic.scale_formats]
    bad_mma = {
        "shape": rows_are_bad(command.m, p.lanes) | rows_are_bad(command.n, p.max_n),
        "d": columns_are_bad(p, command.d, command.n),
        "a": Mux(
            command.a_in_tmem,
            columns_are_bad(p, command.a, a_chunks(p, command) * CHUNK_COLUMNS),
            TileMap(m, command.a, command.a_pitch, groups, "a").is_bad(a_chunks(p, command), p.smem_bytes),
        ),
        "b": Mux(
            command.reuse_b,
            (command.n != last_n) | (command.pair != last_pair) if p.reuses_b else 1,
            TileMap(m, command.b, command.b_pitch, b_groups(command), "b").is_bad(b_chunks(p, command), p.smem_bytes)
            & ~is_transposed(p, command),
        ),
        "sparse": command.sparse & (command.pair if p.tensor_core.sparse else 1),
        "transposed": command.transposed_rows.any() & (_bad_transposed_b(m, p, command) if p.transposes_b else 1),
        "pair": command.pair & (command.n[GROUP_LOG2] if p.pair else 1),
        "mode": (command.a_format >= len(arithmetic.formats))
        | (command.b_format >= len(arithmetic.formats))
        | (command.scale_format >= len(arithmetic.scale_formats))
        | (command.result_format >= len(arithmetic.result_formats)),
        "scale": is_scaled(p, command)
        & (
            (command.scale_offset + pick(command.scale_format, scale_bytes) > CHUNK_BYTES)
            | (command.m + Mux(command.scale_block, p.lanes, 0) > scales_m)
            | (command.n > scales_n)
        ),
    }
    bad_scales = (
        rows_are_bad(command.m, 2 * p.lanes)
        | rows_are_bad(command.n, p.max_n)
        | TileMap(m, command.a, 0, groups, "a_scales").is_bad(1, p.smem_bytes)
        | TileMap(m, command.b, 0, command.n[GROUP_LOG2:], "b_scales").is_bad(1, p.smem_bytes)
    )
    return first_set(
        [
            (is_op(command, Op.MMA), Cat(named(m, bad, f"bad_{name}") for name, bad in bad_mma.items()).any()),
            (is_op(command, Op.SCALES), bad_scales if p.datapath.scales else 1),
        ],
        0 if p.early_release else command.early,
    )


def _bad_transposed_b(m: Module, p: SmParameters, command: View) -> Value:
    """Its groups of rows are K's chunks, and its chunks are N's groups."""
    rows = command.transposed_rows
    tile = TileMap(m, command.b, command.b_pitch, rows[GROUP_LOG2:], "transposed_b")
    return (
        command.pair
        | rows_are_bad(rows, MAX_N)
        | (rows[GROUP_LOG2:] < b_chunks(p, command))
        | tile.is_bad(command.n[GROUP_LOG2:], p.smem_bytes)
    )
