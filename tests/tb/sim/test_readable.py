"""The rewriting of Yosys's Verilog must change no value. Here that is proved for each operator, nested and mixed."""

import operator
from random import Random

import pytest
from amaranth.hdl import Mux

from bit2rack.common.errors import ToolError
from bit2rack.rtl.toolkit import export
from bit2rack.rtl.toolkit.part import Part
from bit2rack.rtl.toolkit.streams import array, sink, source, struct
from bit2rack.tb.sim.tools import find_tool
from bit2rack.tb.sim.verilog import to_verilog

OPERATORS = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "and_", "or_", "xor")),
    *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    lambda x, y: x << y[:2],
    lambda x, y: x >> y[:2],
    lambda x, y: Mux(y.any(), -x, ~y),
    lambda x, y: Mux(x[0], y, x),
    lambda x, y: x.all() ^ y.xor() | (y == 0),
    lambda x, y: (x < 0) + (y >= 0) + (x > -3) + (y <= 7),
    lambda x, y: (x + y)[:3].as_signed(),
    lambda x, y: (x - y).as_unsigned(),
]


class Expressions(Part):
    def __init__(self):
        results = struct(y=array(8, 8 * len(OPERATORS)))
        super().__init__({"i": sink(struct(a=3, b=5, c=1)), "o": source(results)}, key=1)

    def build(self, m):
        random, x = Random(1), self.i.payload
        leaves = [x.a, x.b, x.c, x.a.as_signed(), x.b.as_signed(), x.c.as_signed()]

        def operand():
            return random.choice([*leaves, *(random.choice(OPERATORS)(*random.sample(leaves, 2)) for _ in range(9))])

        for n, result in enumerate(self.o.payload.y):
            m.d.comb += result[: random.choice([2, 5, 8])].eq(OPERATORS[n % len(OPERATORS)](operand(), operand()))
        m.d.comb += [self.o.valid.eq(self.i.valid), self.i.ready.eq(self.o.ready)]


def test_the_verilog_equals_the_rtlil_that_amaranth_wrote(tmp_path):
    (text,) = to_verilog(Expressions(), "expressions").files.values()
    (tmp_path / "gold.il").write_text(export.to_rtlil(Expressions(), "gold", lambda _, make: make()))
    yosys = find_tool("yosys")
    script = "read_rtlil gold.il; read_verilog ours.v; proc; miter -equiv -flatten gold bit2rack_expressions both"

    def prove(verilog):
        (tmp_path / "ours.v").write_text(verilog)
        yosys.run([yosys.path, "-q", "-p", f"{script}; sat -verify -prove trigger 0 both"], cwd=tmp_path, what="sat")

    prove(text)
    with pytest.raises(ToolError, match="proof did fail"):
        prove(text.replace("$signed", "$unsigned"))
