from random import Random

import pytest
from amaranth.hdl import Module, Signal
from amaranth.sim import Simulator

from bit2rack.rtl.arithmetic import adders


@pytest.mark.parametrize("width", [5, 12, 25, 64])
def test_every_operation_equals_python_s(width):
    m, x, y, carry = Module(), Signal(width), Signal(width), Signal()
    wrap, short = 1 << width, y[:5]
    operations = [
        (adders.add(m, x, y, "a", width, carry), lambda a, b, c: (a + b + c) % wrap),
        (adders.subtract(m, x, y, "s", width), lambda a, b, _: (a - b) % wrap),
        (adders.increment(m, x, carry, "i"), lambda a, _, c: (a + c) % wrap),
        (adders.absolute(m, x, "v"), lambda a, *_: min(a, wrap - a) % (wrap // 2)),
        (adders.sum_exceeds(m, x, y, wrap // 2 - 1, "e"), lambda a, b, _: a + b >= wrap // 2),
        (adders.sum_exceeds(m, x, y, wrap // 2, "f"), lambda a, b, _: a + b > wrap // 2),
        (adders.multiply(m, x, short, "m"), lambda a, b, _: a * (b % 32)),
        (
            adders.add_all(m, [short.as_signed(), x, 7, y], "t", width),
            lambda a, b, _: (a + b + 7 + b % 16 - (b & 16)) % wrap,
        ),
    ]
    random = Random(width)
    # A carry that starts at each bit and runs to the top, or stops one short of it.
    pairs = [(ones - (1 << bit), 1 << bit) for bit in range(width - 1) for ones in (wrap, wrap // 2, wrap - 1)]
    pairs += [(random.randrange(wrap), random.randrange(wrap)) for _ in range(100)]

    async def check(context):
        for values in [(a, b, c) for a, b in [(0, 0), (wrap - 1, wrap - 1), *pairs] for c in (0, 1)]:
            for signal, value in zip((x, y, carry), values, strict=True):
                context.set(signal, value)
            assert [context.get(result) for result, _ in operations] == [f(*values) for _, f in operations]

    simulator = Simulator(m)
    simulator.add_testbench(check)
    simulator.run()
