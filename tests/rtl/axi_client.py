"""A user's bench that knows nothing of ours: cocotbext-axi on the generated ports."""

import itertools
import struct

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource


@cocotb.test(timeout_time=10, timeout_unit="us")
async def documented_layout(dut):
    dut.rst.value = 1
    Clock(dut.clk, 10, unit="ns").start()
    await ClockCycles(dut.clk, 2)
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
    sink.set_pause_generator(itertools.cycle([1, 1, 0]))
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    for c in range(5):  # 128 x (1.5 x 2) x 1 x 2 + c
        await source.send(b"\x33" * 64 + b"\x44" * 64 + b"\x38" * 8 + b"\x40" * 8 + struct.pack("<fB", c, 0))
    for c in range(5):
        assert struct.unpack("<f", (await sink.recv()).tdata) == (768 + c,)
