"""The 2:4 compressor, with the running maximum of each row."""

from itertools import combinations

from amaranth.hdl import Cat, Const, Module, Mux, Value

from ..common.formats import FORMATS, Format
from ..common.parameters.attention import COMPRESSION_MODES, SparseParameters
from .arithmetic.unpack import choose
from .toolkit.part import Part
from .toolkit.pipeline import Pipeline, named, new_signal, tree
from .toolkit.streams import array, pipeline_into, sink, source, struct

_SELECTION_STAGES = 3
_MAXIMA_PER_STAGE = 4


def lane_bits(parameters: SparseParameters) -> int:
    """FP6 lies in the low bits of a byte, as the tensor core takes it."""
    return max(8, FORMATS[parameters.format].bits)


def compressor_latency(parameters: SparseParameters) -> int:
    """One cycle to rank, the tree's, and one to join the row's earlier beats."""
    return 2 + next(n for n in range(1, parameters.lanes) if _MAXIMA_PER_STAGE**n >= parameters.lanes)


class SparseCompressor(Part):
    """Keeps two of every four values. It takes a beat every cycle, and gives one for each.

    `mode` indexes `COMPRESSION_MODES`. A masked value that has to be kept leaves as +0, with its flag.
    `maximum` covers the row's unmasked values so far, whatever the mode, and is whole at `last`.
    """

    def __init__(self, parameters: SparseParameters) -> None:
        self.format = FORMATS[parameters.format]
        lanes, bits = parameters.lanes, lane_bits(parameters)
        self.latency = compressor_latency(parameters)
        dense = struct(values=array(bits, lanes), masked=array(1, lanes), mode=range(len(COMPRESSION_MODES)), last=1)
        sparse = struct(
            values=array(bits, lanes // 2),
            metadata=array(4, lanes // 4),
            masked=array(1, lanes // 2),
            maximum=bits,
            last=1,
        )
        super().__init__({"i": sink(dense), "o": source(sparse)}, key=parameters)

    def build(self, m: Module) -> None:
        beat, fmt = self.i.payload, self.format
        stream, result = pipeline_into(m, self.o, start=self.i.valid, latency=self.latency)
        pipe = stream.while_busy()
        codes = [value[: fmt.bits] for value in beat["values"]]
        masked = list(beat.masked)
        nans = [named(m, _is_nan(code, fmt), f"nan{lane}") for lane, code in enumerate(codes)]

        ranks = [
            pipe.reg(_rank(code, nan, hidden, beat.mode), f"rank{lane}")
            for lane, (code, nan, hidden) in enumerate(zip(codes, nans, masked, strict=True))
        ]
        entries = [
            pipe.delay(Cat(Mux(hidden, 0, code), hidden), _SELECTION_STAGES - 1, f"entry{lane}")
            for lane, (code, hidden) in enumerate(zip(codes, masked, strict=True))
        ]
        wait = 1 + self.latency - _SELECTION_STAGES
        for group in range(len(codes) // 4):
            four = slice(4 * group, 4 * group + 4)
            indices = _best_two(pipe, ranks[four], f"group{group}")
            m.d.comb += result.metadata[group].eq(pipe.delay(Cat(indices), wait, f"metadata{group}"))
            for slot, index in enumerate(indices, 2 * group):
                entry = pipe.delay(choose(index, entries[four]), wait, f"kept{slot}")
                m.d.comb += [result["values"][slot].eq(entry[:-1]), result.masked[slot].eq(entry[-1])]

        lowest = Const(_lowest_key(fmt), fmt.bits)
        keys = [
            pipe.reg(Mux(hidden, lowest, _key(code) | nan.replicate(fmt.bits)), f"key{lane}")
            for lane, (code, nan, hidden) in enumerate(zip(codes, nans, masked, strict=True))
        ]
        last = pipe.taps(beat.last, self.latency, "last")
        valid = pipe.delay(self.i.valid, self.latency - 1, "in_tree", reset=True)
        maximum = _running_maximum(pipe, _largest(pipe, keys), valid, last[-2])
        m.d.comb += [self.i.ready.eq(stream.advance), result.maximum.eq(_code(maximum)), result.last.eq(last[-1])]


def _is_nan(code: Value, fmt: Format) -> Value:
    if fmt.specials == "ieee":
        return code[fmt.fraction_bits : -1].all() & code[: fmt.fraction_bits].any()
    return code[:-1].all() if fmt.specials == "nan" else Const(0)


def _key(code: Value) -> Value:
    """An unsigned number that orders as the value does. The canonical NaN's is all ones."""
    return Cat(code[:-1] ^ code[-1].replicate(len(code) - 1), ~code[-1])


def _code(key: Value) -> Value:
    return Cat(key[:-1] ^ (~key[-1]).replicate(len(key) - 1), ~key[-1])


def _lowest_key(fmt: Format) -> int:
    """Of -Inf, or else of the most negative number: below it lie only the keys of negative NaNs."""
    return {"ieee": (1 << fmt.fraction_bits) - 1, "nan": 1, "none": 0}[fmt.specials]


def _rank(code: Value, nan: Value, masked: Value, mode: Value) -> Value:
    """The higher rank is kept. All NaNs share one, and so do all masked values."""
    by_magnitude, smallest = mode[0], mode[1]
    key = _key(Cat(code[:-1], code[-1] & ~by_magnitude)) ^ smallest.replicate(len(code))
    return Cat(Mux(nan | masked, 0, key), nan & ~masked, ~masked)


def _best_two(pipe: Pipeline, ranks: list[Value], name: str) -> tuple[Value, Value]:
    """Their indices, ascending, a stage later. The six comparisons form a total order, so exactly two win twice."""
    beats = {}
    for low, high in combinations(range(4), 2):
        beats[low, high] = pipe.reg(ranks[low] >= ranks[high], f"{name}_{low}_beats_{high}")
        beats[high, low] = ~beats[low, high]
    kept = []
    for lane in range(4):
        x, y, z = (beats[lane, other] for other in range(4) if other != lane)
        kept.append(x & y | z & (x | y))
    first, second = Mux(kept[0], 0, Mux(kept[1], 1, 2)), Mux(kept[3], 3, Mux(kept[2], 2, 1))
    return named(pipe.m, first, f"{name}_first", 2), named(pipe.m, second, f"{name}_second", 2)


def _largest(pipe: Pipeline, keys: list[Value]) -> Value:
    def larger(x: Value, y: Value) -> Value:
        return named(pipe.m, Mux(x > y, x, y), "larger")

    while len(keys) > 1:
        starts = range(0, len(keys), _MAXIMA_PER_STAGE)
        keys = [pipe.reg(tree(larger, keys[n : n + _MAXIMA_PER_STAGE]), f"largest{n}_of_{len(keys)}") for n in starts]
    return keys[0]


def _running_maximum(pipe: Pipeline, key: Value, valid: Value, last: Value) -> Value:
    m = pipe.m
    running, mid_row = new_signal(len(key), "running", reset_less=True), new_signal(1, "mid_row")
    with m.If(pipe.advance & valid):
        m.d.sync += [running.eq(Mux(mid_row & (running > key), running, key)), mid_row.eq(~last)]
    return running
