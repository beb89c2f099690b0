"""The cocotb module that joins each `Network` to the receivers' wires."""

import pickle
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import FallingEdge, RisingEdge

from .....common.errors import CheckFailed
from ....sim.cocotb_run import read_request
from ....sim.pins import StreamPins, read_known, start_clock
from .network import Fields, Network
from .run import RESULTS_FILE, FabricResult

_PATIENCE_CROSSINGS = 4
_PATIENCE_MARGIN_CYCLES = 100


class _Stream:
    """Whole fields as plain integers, which is several times faster than numpy for one beat."""

    def __init__(self, pins: StreamPins) -> None:
        self.pins, self.offering = pins, False
        self.name, _, number = pins.port.name.rpartition("_")
        self.node = int(number)
        starts = [field.offset for field in pins.port.fields]
        ends = [*starts[1:], pins.port.bits]
        self._places = [
            (f.name, f.offset, (1 << end - f.offset) - 1) for f, end in zip(pins.port.fields, ends, strict=True)
        ]
        if pins.port.is_input:
            pins.valid.value = 0
        else:
            pins.ready.value = 1

    def drive(self, beat: Fields | None) -> None:
        if beat:
            word = sum(beat.get(name, 0) << offset for name, offset, _ in self._places)
            self.pins.offer(word.to_bytes(self.pins.port.record_bytes, "little"))
        elif self.offering:
            self.pins.valid.value = 0
        self.offering = bool(beat)

    def read(self) -> Fields:
        word = int.from_bytes(self.pins.read(), "little")
        return {name: word >> offset & mask for name, offset, mask in self._places}


async def _run(dut: Any, streams: list[_Stream], network: Network) -> FabricResult:
    inputs = [stream for stream in streams if stream.pins.port.is_input]
    outputs = [stream for stream in streams if not stream.pins.port.is_input]
    for stream in inputs:
        stream.drive(None)
    dut.rst.value = 1
    await RisingEdge(dut.clk)
    dut.rst.value = 0

    nodes, links = len(network.collective.memories), network.links
    patience = (
        _PATIENCE_CROSSINGS * (links.latency_cycles + links.memory_cycles + links.flit_cycles) + _PATIENCE_MARGIN_CYCLES
    )
    cycle = last_output = 0
    while len(network.finished) < nodes:
        beats = [network.inputs(node, cycle) for node in range(nodes)]
        for stream in inputs:
            stream.drive(beats[stream.node][stream.name])
        await FallingEdge(dut.clk)
        for stream in inputs:
            if stream.offering and not read_known(stream.pins.ready):
                raise CheckFailed(f"node {stream.node} had no room for a {stream.name} in cycle {cycle}")
        for stream in outputs:
            if read_known(stream.pins.valid):
                network.observe(stream.node, stream.name, stream.read(), cycle)
                last_output = cycle
        await RisingEdge(dut.clk)
        cycle += 1
        if cycle - last_output > patience:
            raise CheckFailed(f"the fabric hung with {len(network.finished)} of {nodes} nodes done")
    return FabricResult(max(network.finished.values()), network.overtakes)


@cocotb.test()
async def collectives(dut: Any) -> None:
    ports, networks = read_request()
    streams = [_Stream(StreamPins(dut, port)) for port in ports]
    start_clock(dut)
    Path(RESULTS_FILE).write_bytes(pickle.dumps([await _run(dut, streams, network) for network in networks]))
