"""The block-scaled FP4 multiply-accumulate cell, as a stream."""

from amaranth.hdl import Module

from ..common.parameters.matrix import Nvfp4MacParameters
from .arithmetic.chain import block_shapes, chain_blocks, chain_latency, decode_row
from .arithmetic.terms import TERM_STAGES
from .toolkit.part import Part
from .toolkit.streams import array, optional, pipeline_into, sink, source, struct


class Nvfp4Mac(Part):
    """d = c + the dot product of K scaled E2M1 pairs, with c and d in FP32.

    It takes a beat every cycle. The latency is 4 + 6 x blocks cycles, where blocks is ceil(K / 64), or 1 if
    fused. `scale_format` indexes the build's scale formats, and a build with only one has no such field.
    A format with a scale per 32 uses the first half of the scale bytes.
    """

    def __init__(self, parameters: Nvfp4MacParameters) -> None:
        self.datapath = datapath = parameters.datapath
        operands = struct(
            a=array(4, datapath.k),
            b=array(4, datapath.k),
            scales_a=array(8, datapath.scales),
            scales_b=array(8, datapath.scales),
            c=32,
            scale_format=range(len(datapath.arithmetic.scale_formats)),
        )
        super().__init__({"i": sink(operands), "o": source(struct(d=32))}, key=parameters)

    def build(self, m: Module) -> None:
        beat = self.i.payload
        pipe, result = pipeline_into(m, self.o, start=self.i.valid, latency=1 + chain_latency(self.datapath))
        a, b = (
            decode_row(
                pipe, self.datapath, side, side, valid=pipe.started, delay=1,
                codes=beat[side], scales=beat[f"scales_{side}"], scale_format=optional(beat, "scale_format"),
            )[0]
            for side in "ab"
        )  # fmt: skip
        c = pipe.carry(beat.c, pipe.started[: 1 + TERM_STAGES], "c")
        d = chain_blocks(pipe, block_shapes(self.datapath), a, b, c, result_format=0, valid=pipe.started[1:])
        m.d.comb += [self.i.ready.eq(pipe.advance), result.d.eq(d)]
