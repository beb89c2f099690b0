"""What each of the SM's engines does in each cycle of a flash attention kernel."""

from collections import Counter
from collections.abc import Iterator

from ..charts import Span, timeline
from ..content import Chart, Section, Table
from ..sm_figures import HEAD_DIM, KEYS, QUERIES, Timeline, shipped_sm_figures
from ..study import Study

_BUSY, _STALLED, _BARRIER, _IDLE = "busy", "waits for operands or results", "at a barrier", "idle"
_GROUP_OF_STATE = {"busy": _BUSY, "barrier": _BARRIER, "idle": _IDLE}
_COLOURS = {_BUSY: "#34506e", _STALLED: "#e69f00", _BARRIER: "#cfd5dd"}
SM_BLOCKS = ("sm", "tensor_core", "tma", "exp_unit", "softmax", "sparse_compressor")
"""The blocks that an SM is made of."""


def build(study: Study) -> Section:
    figures, preset = shipped_sm_figures(), study.preset
    # A blocks file can give a compressor to a preset that has none.
    is_sparse = study.options.sparse_attention and any(run.sparse for run in figures.timelines if run.preset == preset)
    own = figures.timeline(preset, sparse=is_sparse)
    other = figures.timeline("blackwell" if preset == "rubin" else "rubin")
    header = ("SM", "engine", _BUSY, _STALLED, _BARRIER, _IDLE, "waits longest at")
    rows = [row for run in (own, other) for row in _rows(run)]
    return Section(
        f"Flash attention keeps the matrix engine of the {_name(own)} SM busy for {_busy(own):.0%} of "
        f"{own.cycles:,} cycles",
        f"One head of {QUERIES} queries and {KEYS} keys, {HEAD_DIM} wide and in BF16, runs on the RTL of one SM at "
        f"its full width, with its operands in L2. On the {_name(other)} SM, it takes {other.cycles:,} cycles, and the "
        f"matrix engine is busy for {_busy(other):.0%} of them.",
        charts=[_chart(run, max(own.cycles, other.cycles)) for run in (own, other)],
        tables=[Table("Each engine's share of the cycles", header, rows, range(2, 6), folded=True)],
        notes=list(_notes(study)),
    )


def _notes(study: Study) -> Iterator[str]:
    name, parts = study.chosen.name, study.scenario.system.parts
    if changed := [block for block in study.changed_blocks if block in SM_BLOCKS]:
        yield f"This is not the SM of {name}, whose {', '.join(changed)} changed. It is the {study.preset} preset's."
    if parts.prefill_gpu:
        yield f"This is the SM of the {parts.gpu.name} GPUs, and not of the {parts.prefill_gpu.name} GPUs that prefill."
    yield (
        "The matrix engine multiplies, the vector engine takes the softmax, and the load and store queues share the "
        f"copy engine. The kernel is the same for every model, and is not one of {study.model_name}'s."
    )
    yield (
        "These runs were measured on Verilator and are shipped with bit2rack. To draw your own SM or tensors, use "
        "bit2rack attention --block sm --on verilator with --set and --timeline."
    )
    yield "The SM's design is this project's own. No real Rubin or Blackwell GPU checks this kernel's cycles."


def _name(run: Timeline) -> str:
    return f"{run.preset} (2:4)" if run.sparse else run.preset


def _shares(run: Timeline, engine: str) -> dict[str, float]:
    shares: dict[str, float] = dict.fromkeys((_BUSY, _STALLED, _BARRIER, _IDLE), 0.0)
    for stretch in run.engines[engine]:
        shares[_GROUP_OF_STATE.get(stretch.state, _STALLED)] += stretch.cycles / run.cycles
    return shares


def _busy(run: Timeline) -> float:
    return _shares(run, "matrix")[_BUSY]


def _rows(run: Timeline) -> Iterator[tuple[str, ...]]:
    for engine, stretches in run.engines.items():
        waits = Counter[str]()
        for stretch in stretches:
            if stretch.barrier:
                waits[stretch.barrier.partition("[")[0]] += stretch.cycles
        longest = max(waits, key=waits.__getitem__, default="")
        yield _name(run), engine, *(f"{share:.1%}" for share in _shares(run, engine).values()), longest


def _chart(run: Timeline, end: int) -> Chart:
    spans = []
    for engine, stretches in run.engines.items():
        start = 0
        for cycles, state, barrier in stretches:
            if state != _IDLE:
                detail = f"{f'waits at {barrier}' if barrier else state}: {cycles:,} cycles from {start:,}"
                spans.append(Span(engine, start, cycles, _GROUP_OF_STATE.get(state, _STALLED), detail))
            start += cycles
    return timeline(f"{_name(run)}: {run.cycles:,} cycles", list(run.engines), spans, _COLOURS, "cycle", end)
