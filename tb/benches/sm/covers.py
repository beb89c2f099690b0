"""The SM's cover points. They watch the first SM of a pair."""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, PITCHES, QUEUES, Activity, Op, SmError
from ....common.vector_interface import SEGMENT_COLUMNS, SOFTMAXES, Combine, OperandKind
from ....golden.sm.commands import Load, Mma, Store, Tile
from ...env.bench import Cover, PairCover, either
from ...sim.payload import Beat
from .decoding import OWN_OPS, SHARED_OPS, command_of
from .memory_peer import OKAY
from .stimulus.image import is_descriptor, tensor_at
from .stimulus.vectors import finishes_of

_SHORT_INSTRUCTION_CYCLES = 8


def covers_of(parameters: SmParameters) -> list[Cover | PairCover]:
    groups = (_of_copies, _of_matrix_queue, _of_vectors, _of_outputs)
    return [*_of_commands(), *(cover for group in groups for cover in group(parameters))]


def _of_op(name: str, queue: str, ops: Sequence[Op], bins: Sequence[str], hit: Callable[[Beat], str | None]) -> Cover:
    return Cover(name, queue, bins, lambda beat: filter(None, [hit(beat)] if beat["op"] in ops else []))


def _of_commands() -> Iterator[Cover]:
    for queue in QUEUES:
        names = {op.value: op.name for op in (*SHARED_OPS, *OWN_OPS[queue])}
        yield Cover(f"{queue}_op", queue, [*names.values(), "other"], lambda b, n=names: [n.get(b["op"], "other")])
    counts = ("one", "several")
    yield _of_op("arrivals", "load", [Op.ARRIVE], counts, lambda beat: counts[beat["arrivals"] > 1])
    yield _of_op("parity", "vector", [Op.WAIT], "01", lambda beat: str(beat["parity"]))
    pitches = [str(pitch) for pitch in PITCHES]
    yield _of_op("move_pitch", "vector", [Op.TO_SMEM, Op.TO_TMEM], pitches, lambda beat: pitches[beat["pitch"]])


def _of_copies(parameters: SmParameters) -> Iterator[Cover]:
    def features(queue: str, beat: Beat) -> Iterator[str]:
        command = command_of(parameters.datapath.arithmetic, queue, beat)
        if not isinstance(command, Load | Store) or not is_descriptor(command.copy.descriptor_address):
            return
        copy, tensor = command.copy, tensor_at(command.copy.descriptor_address).descriptor
        sizes, strides = copy.shape or (tensor.sizes, tensor.strides)
        yield f"rank_{tensor.rank}"
        yield "override_shape" if copy.shape else "override_none" if copy.base is None else "override_base"
        for start, extent, size in zip(copy.start[: tensor.rank], tensor.box, sizes, strict=False):
            yield from ["before_tensor"] * (start < 0) + ["beyond_tensor"] * (start + extent > size)
        if any(stride % LINE_BYTES for stride in strides[: tensor.rank - 1]):
            yield "odd_stride"

    bins = [*(f"rank_{rank}" for rank in range(1, 6)), "override_none", "override_base", "override_shape"]
    bins += ["before_tensor", "beyond_tensor", "odd_stride"]
    for queue in ("load", "store"):
        yield Cover(f"{queue}_box", queue, bins, lambda beat, queue=queue: features(queue, beat))
    for channel in ("r", "b"):
        yield either(f"{channel}_resp", f"m_axi_{channel}", ("okay", "error"), lambda beat: beat["resp"] != OKAY)
    strobes = ("whole_line", "whole_chunks", "ragged")
    yield Cover(
        "strobes",
        "m_axi_w",
        strobes,
        lambda beat: [strobes[0 if beat["strb"].all() else 1 + bool(beat["strb"].sum() % CHUNK_BYTES)]],
    )


def _of_matrix_queue(parameters: SmParameters) -> Iterator[Cover | PairCover]:
    arithmetic = parameters.datapath.arithmetic

    def mma_of(beat: Beat) -> Mma | None:
        command = command_of(arithmetic, "matrix", beat)
        return command if isinstance(command, Mma) else None

    def of_mma(name: str, bins: Iterable[object], hit: Callable[[Mma], object]) -> Cover:
        labels = [str(each) for each in bins]
        return Cover(name, "matrix", labels, lambda beat: [str(hit(mma))] if (mma := mma_of(beat)) else [])

    def blocks(tile: Tile | int | None) -> str | None:
        if not isinstance(tile, Tile):
            return None
        offset = tile.address % tile.pitch
        return "from_the_start" if not offset else "across" if offset + parameters.k_bytes > tile.pitch else None

    def follows(old: Beat, new: Beat) -> list[str]:
        first, second = mma_of(old), mma_of(new)
        return ["same" if first.d == second.d else "another"] if first and second and second.accumulate else []

    yield of_mma("a", [*PITCHES, "tmem"], lambda mma: mma.a.pitch if isinstance(mma.a, Tile) else "tmem")
    yield of_mma("b", [*PITCHES, *["reused"] * parameters.reuses_b], lambda mma: mma.b.pitch if mma.b else "reused")
    yield of_mma("a_blocks", ["from_the_start", "across"], lambda mma: blocks(mma.a))
    yield of_mma("b_blocks", ["from_the_start", "across"], lambda mma: blocks(mma.b))
    yield of_mma("accumulate", "01", lambda mma: int(mma.accumulate))
    yield PairCover("accumulator", "matrix", ("same", "another"), follows)
    yield of_mma("a_format", (each.name for each in arithmetic.formats), lambda mma: mma.mode.a.name)
    yield of_mma("b_format", (each.name for each in arithmetic.formats), lambda mma: mma.mode.b.name)
    yield of_mma("result_format", (each.name for each in arithmetic.result_formats), lambda mma: mma.mode.result.name)
    if parameters.datapath.scales:
        names = [each.name if each else "none" for each in arithmetic.scale_formats]
        yield of_mma("scale_format", names, lambda mma: mma.mode.scale.name if mma.mode.scale else "none")
        yield of_mma("scale_block", "01", lambda mma: mma.mode.scale and mma.scale_block)
    if parameters.transposes_b:
        yield of_mma("transposed", "01", lambda mma: int(mma.transposed_rows > 0))
    if parameters.tensor_core.sparse:
        yield of_mma("sparse_a", ["smem", "tmem"], lambda mma: mma.sparse and ("tmem", "smem")[isinstance(mma.a, Tile)])
    if parameters.pair:
        yield of_mma("pair", "01", lambda mma: int(mma.pair))
    if parameters.early_release:
        yield _of_op("early", "matrix", [Op.COMMIT], "01", lambda beat: str(beat["early"]))


def _of_vectors(parameters: SmParameters) -> Iterator[Cover]:
    if not (finishes := finishes_of(parameters)):
        return
    for field, members in (("combine", Combine), ("finish", finishes), ("b_kind", OperandKind)):
        names = {member.value: member.name for member in members}
        yield _of_op(field, "vector", [Op.VECTOR], [*names.values()], lambda b, f=field, n=names: n.get(b[f]))
    lengths = ("part_of_a_segment", "one_segment", "more")
    yield _of_op(
        "vector_columns",
        "vector",
        [Op.VECTOR],
        lengths,
        lambda beat: lengths[bisect([SEGMENT_COLUMNS, SEGMENT_COLUMNS + 1], beat["columns"])],
    )
    yield _of_op(
        "ends_rows", "vector", [Op.VECTOR], "01", lambda b: str(b["ends_rows"]) if b["finish"] in SOFTMAXES else None
    )


def _of_outputs(parameters: SmParameters) -> Iterator[Cover]:
    def outcome(beat: Beat) -> list[str]:
        error = SmError(beat["error"])
        return [error.name, f"{error.name}_{QUEUES[beat['queue']]}"]

    outcomes = [SmError.NONE.name, SmError.BARRIER_OVERRUN.name, *(f"BAD_COMMAND_{queue}" for queue in QUEUES)]
    outcomes += [f"{error}_{queue}" for error in ("BAD_COPY", "BUS_ERROR") for queue in ("load", "store")]
    yield Cover("error", "status", outcomes, outcome)
    for number, queue in enumerate(QUEUES):
        states = _matrix_states(parameters) if queue == "matrix" else [Activity.IDLE, Activity.BUSY, Activity.BARRIER]
        names = [state.name for state in states]
        yield Cover(f"{queue}_state", "activity", names, lambda b, n=number: [Activity(b["state"][0, n]).name])


def _matrix_states(parameters: SmParameters) -> list[Activity]:
    """A narrow array is so slow that a result is always back before the next instruction needs it."""
    left_out = [] if parameters.pair else [Activity.PARTNER]
    if parameters.lanes * GROUP_ROWS // parameters.dot_products_per_cycle > _SHORT_INSTRUCTION_CYCLES:
        left_out.append(Activity.ACCUMULATOR)
    return [state for state in Activity if state not in left_out]
