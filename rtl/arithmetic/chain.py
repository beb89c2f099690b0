"""An instruction as a chain of rounding blocks, and the staggered operands that feed it."""

from collections.abc import Sequence

from amaranth.hdl import Cat, Value, ValueLike

from ...common.profiles import Datapath
from ..toolkit.pipeline import Pipeline
from .dot_block import ACCUMULATE_STAGES, DotBlock
from .operand import BlockShape, OperandDecoder
from .terms import TERM_STAGES


def block_shapes(datapath: Datapath, sparse: bool = False) -> list[BlockShape]:
    return [BlockShape(datapath.arithmetic, len(block), sparse) for block in datapath.blocks]


def chain_blocks(
    pipe: Pipeline,
    shapes: list[BlockShape],
    a: list[Value],
    b: list[Value],
    c: Value,
    result_format: Value | int,
    valid: Sequence[Value],
) -> Value:
    """Blocks in a row, each one's d the next one's c. Returns the last d.

    Block n takes its operands n x `ACCUMULATE_STAGES` advances after block 0, as `decode_row` delivers them.
    `c` and `result_format` are due `TERM_STAGES` advances after block 0's operands. `valid[n]` says that those
    were valid n advances ago, and a block stands still while it holds nothing valid.
    """
    for n, shape in enumerate(shapes):
        pipe.m.submodules[f"block{n}"] = block = DotBlock(shape)
        if n and len(block.result_format):
            result_format = pipe.delay(Value.cast(result_format), ACCUMULATE_STAGES, f"block{n}_result_format")
        inside = valid[n * ACCUMULATE_STAGES :][: TERM_STAGES + ACCUMULATE_STAGES]
        pipe.m.d.comb += [
            block.advance.eq(pipe.only_while(inside, f"block{n}").advance),
            block.a.eq(a[n]),
            block.b.eq(b[n]),
            block.c.eq(c),
            block.result_format.eq(result_format),
        ]
        c = block.d
    return c


def chain_latency(datapath: Datapath) -> int:
    return TERM_STAGES + len(datapath.blocks) * ACCUMULATE_STAGES


def decode_row(
    pipe: Pipeline,
    datapath: Datapath,
    side: str,
    name: str,
    *,
    valid: Sequence[Value],
    sparse: bool = False,
    delay: int = 0,
    **ports: ValueLike,
) -> tuple[list[Value], Value]:
    """A row's decoded operand for each block, staggered for `chain_blocks`, and whether its metadata is bad.

    `ports` are the inputs of `OperandDecoder`, with `codes` and `nibbles` for the whole instruction.
    Staggering here, once a row, spares every cell the registers that would hold a later block's terms.
    `valid[n]` says that the ports were valid n advances ago, and no other operand moves.
    """
    operands, bad_metadata = [], []
    for n, (block, shape) in enumerate(zip(datapath.blocks, block_shapes(datapath, sparse), strict=True)):
        decoder = OperandDecoder(shape, side, start=block.start, scales=datapath.scales)
        pipe.m.submodules[f"{name}_decoder{n}"] = decoder
        for port, value in ports.items():
            if port in ("codes", "nibbles"):
                bits = Value.cast(value)
                value = bits[len(bits) * block.start // datapath.k : len(bits) * block.stop // datapath.k]
            pipe.m.d.comb += Value.cast(getattr(decoder, port)).eq(value)
        operands.append(pipe.carry(decoder.operand, valid[: delay + n * ACCUMULATE_STAGES], f"{name}_block{n}"))
        bad_metadata.append(decoder.bad_metadata)
    return operands, Cat(bad_metadata).any()
