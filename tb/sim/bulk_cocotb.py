"""The cocotb twin of `bulk_driver.cpp`: the same files in and out, on any simulator."""

from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

import cocotb
from cocotb.triggers import FallingEdge, RisingEdge

from .cocotb_run import read_request
from .pins import StreamPins, read_known, start_clock


@cocotb.test()
async def stream_files(dut: Any) -> None:
    ports, traffic = read_request()
    random = Random(traffic.seed)
    streams = [StreamPins(dut, port) for port in ports]
    for pins in streams:
        (pins.valid if pins.port.is_input else pins.ready).value = 0
    dut.rst.value = 1
    start_clock(dut)
    await RisingEdge(dut.clk)
    dut.rst.value = 0

    with ExitStack() as files:
        beats = {p.name: files.enter_context(Path(f"{p.name}.beats").open("rb" if p.is_input else "wb")) for p in ports}
        cycles = {p.name: files.enter_context(Path(f"{p.name}.cycles").open("wb")) for p in ports}
        waiting: set[str] = set()
        cycle = last_handshake = 0
        while cycle - last_handshake <= traffic.quiet_cycles:
            for pins in streams:
                name = pins.port.name
                if not pins.port.is_input:
                    pins.ready.value = random.random() >= traffic.stall
                elif name not in waiting:
                    if random.random() < traffic.idle:
                        pins.idle(random)
                    elif record := beats[name].read(pins.port.record_bytes):
                        pins.offer(record)
                        waiting.add(name)
                    else:
                        pins.valid.value = 0
            await FallingEdge(dut.clk)
            for pins in streams:
                if read_known(pins.valid) and read_known(pins.ready):
                    last_handshake = cycle
                    cycles[pins.port.name].write(cycle.to_bytes(8, "little"))
                    waiting.discard(pins.port.name)
                    if not pins.port.is_input:
                        beats[pins.port.name].write(pins.read())
            await RisingEdge(dut.clk)
            cycle += 1
