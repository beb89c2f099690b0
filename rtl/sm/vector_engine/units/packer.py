"""Conversion to narrower formats, and block quantisation."""

import struct
from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Module, Mux, Value

from .....common.formats import BF16, E2M1, E4M3, FP16, FP32, UE4M3, UE8M0
from .....common.parameters.sm import SmParameters
from .....common.sm_interface import GROUP_ROWS
from .....common.vector_interface import OUTPUTS, SEGMENT_COLUMNS, Finish
from ....arithmetic.fp32 import ONE, Narrower, exponent_field, larger
from ....arithmetic.scalar import Multiplier, apply
from ....toolkit.pipeline import Pipeline, named, new_signal, tree
from ....toolkit.routing import first_set, pick
from ....toolkit.streams import array
from ...layouts import CHUNK_BITS
from ..walk import Segments, is_finish
from .unit import Timing, Unit, gathered, in_passes

_ELEMENTS = (BF16, FP16, E4M3, E2M1)
_CODE_BITS = 16
_HALVES = SEGMENT_COLUMNS // UE4M3.elements_per_scale
"""A segment has two of NVFP4's blocks. They both get the same scale in an MX format."""
_LARGEST_STAGES = 2
_SCALE_STAGES = _LARGEST_STAGES + Multiplier.STAGES + Narrower.STAGES + 1
_LANE_STAGES = Multiplier.STAGES + Narrower.STAGES + 1


def _lanes(parameters: SmParameters) -> int:
    return max(1, parameters.vector_lanes // 2)


def _fp32_code(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def _inverse_of_e4m3(code: int) -> int:
    field, fraction = divmod(code, 1 << E4M3.fraction_bits)
    significand = (field > 0) + fraction / 2**E4M3.fraction_bits
    if code in (0, E4M3.nan_code):
        return FP32.nan_code if code else 0
    return _fp32_code(1 / (significand * 2.0 ** (max(field, 1) - E4M3.bias)))


class Packer(Unit):
    """Multiplies each element by the reciprocal of its block's scale, which is 1 in a plain format, and rounds it."""

    FINISHES = (Finish.BF16, Finish.FP16, Finish.E4M3, Finish.MXFP8, Finish.MXFP4, Finish.NVFP4)

    def __init__(self, parameters: SmParameters) -> None:
        super().__init__(parameters, key=_lanes(parameters))

    @staticmethod
    def timing(parameters: SmParameters, finish: Finish) -> Timing:
        passes = SEGMENT_COLUMNS // _lanes(parameters)
        return Timing(passes, _SCALE_STAGES + passes + _LANE_STAGES)

    def build(self, m: Module) -> None:
        pipe, lanes = Pipeline(m, self.advance), _lanes(self.parameters)
        passes = SEGMENT_COLUMNS // lanes
        load = pipe.delay(self.load, _SCALE_STAGES, "scaled", reset=True)
        scales, factors = self._scales(pipe)
        x = in_passes(pipe, load, pipe.delay(self.x.as_value(), _SCALE_STAGES, "x"), passes, "x")
        factor = in_passes(pipe, load, Cat(each.replicate(passes // _HALVES) for each in factors), passes, "factor")

        gives = {
            fmt: is_finish(self.job, *(each for each in self.FINISHES if OUTPUTS[each].element == fmt))
            for fmt in _ELEMENTS
        }
        codes = []
        for n in range(lanes):
            product = apply(pipe, Multiplier(FP32), f"multiplier{n}", x=x.word_select(n, 32), y=factor)
            narrow = [(gives[fmt], apply(pipe, Narrower(fmt), f"to_{fmt.name}{n}", x=product)) for fmt in _ELEMENTS]
            codes.append(pipe.reg(first_set(narrow), f"code{n}", _CODE_BITS))
        whole = named(m, gathered(pipe, Cat(codes), passes, "codes"), "codes", array(_CODE_BITS, SEGMENT_COLUMNS))
        # FP4 makes one chunk, which may be due in either half of a word.
        packed = [
            (gives[fmt], Cat(code[: fmt.bits] for code in whole).replicate(1 + (fmt == E2M1))) for fmt in _ELEMENTS
        ]
        m.d.comb += self.z.eq(first_set(packed))
        self._keep_scales(pipe, load, scales, passes + _LANE_STAGES)

    def _scales(self, pipe: Pipeline) -> tuple[Value, Sequence[Value]]:
        """The scale bytes of a segment, and the factor for each of its halves, `_SCALE_STAGES` advances after it."""
        sizes = [x[: FP32.magnitude_bits] for x in self.x]
        for stage in range(_LARGEST_STAGES):
            starts = range(0, len(sizes), 4)
            sizes = [pipe.reg(tree(larger, sizes[n : n + 4]), f"largest{stage}_{n // 4}", 32) for n in starts]

        nv_scales = []
        for n, size in enumerate(sizes):
            sixth = apply(pipe, Multiplier(FP32), f"sixth{n}", x=size, y=_fp32_code(1 / 6))
            nv_scales.append(apply(pipe, Narrower(E4M3), f"scale{n}", x=sixth))

        field = pipe.reg(larger(*map(exponent_field, sizes)), "largest_field")
        headroom = Mux(is_finish(self.job, Finish.MXFP8), E4M3.max_exponent, E2M1.max_exponent)
        mx_scale = first_set([(field.all(), UE8M0.nan_code), (field < headroom, 0)], field - headroom)[:8]
        mx_scale = pipe.delay(mx_scale, Multiplier.STAGES + Narrower.STAGES - 1, "mx_scale")
        mx_factor = Mux(mx_scale.all(), FP32.nan_code, (2 * UE8M0.bias - mx_scale)[:8].shift_left(FP32.fraction_bits))

        is_nv, is_mx = is_finish(self.job, Finish.NVFP4), is_finish(self.job, Finish.MXFP8, Finish.MXFP4)
        inverses = [Const(_inverse_of_e4m3(code), 32) for code in range(1 << E4M3.magnitude_bits)]
        factors = [
            pipe.reg(first_set([(is_nv, pick(scale, inverses)), (is_mx, mx_factor)], ONE), f"factor{n}", 32)
            for n, scale in enumerate(nv_scales)
        ]
        return pipe.reg(Mux(is_nv, Cat(nv_scales), mx_scale), "scales"), factors

    def _keep_scales(self, pipe: Pipeline, load: Value, scales: Value, stages: int) -> None:
        """A row's scales gather until its last segment, whose result comes `stages` advances after `load`."""
        m = pipe.m
        done = pipe.delay(load, stages, "done", reset=True)
        at = Segments(m, self.job, done, "packed")
        rows = new_signal(array(CHUNK_BITS, GROUP_ROWS), "row_scales", reset_less=True)
        byte = Mux(is_finish(self.job, Finish.NVFP4), at.segment * _HALVES, at.segment)[:4]
        added = pipe.delay(scales, stages, "scales") << byte.shift_left(3)
        m.d.comb += self.row_z.eq(Mux(at.begins_row, 0, rows[at.row]) | added)
        with m.If(done):
            m.d.sync += rows[at.row].eq(self.row_z)
