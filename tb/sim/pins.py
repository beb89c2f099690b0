"""The wires of a design under cocotb.

Everything is driven just after a rising edge and sampled at the falling one, where no simulator has a race,
so Icarus and Verilator count the same cycles.
"""

import os
from itertools import count
from random import Random
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import RisingEdge, Timer

from ...rtl.toolkit.ports import StreamPort
from .heartbeat import beat
from .payload import padding_fault

PERIOD_NS = 10


_clock_start_ns = 0.0


def start_clock(dut: Any) -> None:
    global _clock_start_ns
    _clock_start_ns = get_sim_time("ns")
    Clock(dut.clk, PERIOD_NS, unit="ns").start(start_high=False)
    cocotb.start_soon(_keep_beating())


async def hold_reset(dut: Any) -> None:
    """For as many rising edges as the design asks for."""
    dut.rst.value = 1
    for _ in range(int(os.environ["BIT2RACK_RESET_CYCLES"])):
        await RisingEdge(dut.clk)
    dut.rst.value = 0


async def _keep_beating() -> None:
    period = Timer(PERIOD_NS, "ns")
    for cycle in count():
        beat(cycle)
        await period


def current_cycle() -> int:
    """Since this test's clock started, so a test counts the same when it is run alone. It turns on falling edges."""
    return round(get_sim_time("ns") - _clock_start_ns) // PERIOD_NS


class WireError(Exception):
    """A port is missing, has the wrong width, is X or Z where it must be known, or has padding that is not 0."""


class UnsetWire(WireError):
    """A wire is X or Z, or has a value that reset should have cleared."""


def _handle(dut: Any, name: str, bits: int) -> Any:
    handle = getattr(dut, name, None)
    if handle is None:
        raise WireError(f"the design has no port {name}")
    if len(handle) != bits:
        raise WireError(f"{name} has {len(handle)} bits, but these parameters need {bits}")
    return handle


def read_known(handle: Any) -> int:
    """An X is an error, never a 0."""
    text = str(handle.value)
    try:
        return int(text, 2)
    except ValueError:
        lowest = len(text) - len(text.rstrip("01"))
        raise UnsetWire(f"{handle._name} is {text[-1 - lowest].upper()} at bit {lowest}") from None


class StreamPins:
    def __init__(self, dut: Any, port: StreamPort) -> None:
        self.port = port
        self.valid = _handle(dut, port.valid, 1)
        self.ready = _handle(dut, port.ready, 1)
        self._payload = [(_handle(dut, signal.name, signal.port_bits), signal) for signal in port.signals]

    def read(self) -> bytes:
        record = b""
        for handle, signal in self._payload:
            value = read_known(handle)
            if value >> signal.bits and not self.port.is_input:
                raise WireError(padding_fault(signal, value >> signal.bits))
            record += value.to_bytes(signal.bytes, "little")
        return record

    def offer(self, record: bytes, junk: Random | None = None) -> None:
        """A design must ignore an input's padding, so it gets noise, if there is any."""
        self.valid.value = 1
        start = 0
        for handle, signal in self._payload:
            padding = junk.getrandbits(signal.port_bits - signal.bits) if junk else 0
            handle.value = int.from_bytes(record[start : start + signal.bytes], "little") | padding << signal.bits
            start += signal.bytes

    def idle(self, junk: Random | None) -> None:
        """A design must ignore the payload while `valid` is low, so it gets noise, if there is any."""
        self.valid.value = 0
        if junk is None:
            return
        for handle, signal in self._payload:
            handle.value = junk.getrandbits(signal.port_bits)
