"""A user's bench for the SM that knows nothing of ours: cocotbext-axi plays memory, and feeds the queues."""

import pickle
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiBus, AxiRam, AxiStreamBus, AxiStreamSink, AxiStreamSource

ERROR_MASK = 0b111


def pauses(seed):
    """Runs of both kinds, so that a channel is sometimes held for long and sometimes streams."""
    rng = random.Random(seed)
    while True:
        yield from [False] * rng.choice([1, 1, 2, 12]) + [True] * rng.choice([1, 1, 3, 9])


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def programs_on_an_axi_ram(dut):
    """The request is a list of programs, each a memory image and the bytes of every queue's packet."""
    programs = pickle.loads(Path("request.pickle").read_bytes())
    dut.rst.value = 1
    Clock(dut.clk, 10, unit="ns").start()
    await ClockCycles(dut.clk, 2)
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=1 << 32)
    queues = {
        name: AxiStreamSource(AxiStreamBus.from_prefix(dut, f"s_axis_{name}"), dut.clk, dut.rst)
        for name in ("load", "matrix", "vector", "store")
    }
    status, activity = (
        AxiStreamSink(AxiStreamBus.from_prefix(dut, f"m_axis_{name}"), dut.clk, dut.rst)
        for name in ("status", "activity")
    )
    reads, writes = ram.read_if, ram.write_if
    channels = [reads.ar_channel, reads.r_channel, writes.aw_channel, writes.w_channel, writes.b_channel]
    for seed, each in enumerate([*channels, *queues.values(), status, activity]):
        each.set_pause_generator(pauses(seed))
        each.log.setLevel("WARNING")
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0

    for number, (memory, packets) in enumerate(programs):
        ram.write(0, memory)
        for name, packet in packets.items():
            await queues[name].send(packet)
        assert (await status.recv()).tdata[0] & ERROR_MASK == 0
        Path(f"memory{number}.bin").write_bytes(ram.read(0, len(memory)))
