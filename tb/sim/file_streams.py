"""The cocotb twin of `stream_driver.h`: the same files in and out, on any simulator."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from cocotb.triggers import FallingEdge, RisingEdge

from ...rtl.toolkit.ports import StreamPort
from .bulk import Traffic
from .pins import StreamPins, hold_reset, read_known, start_clock


class FileStreams:
    """Drives a design's streams. Each cycle is a call of `settle` and then of `tick`.

    Only those `with_files` are read from files or written to them. The others are the caller's to drive or to read.
    """

    def __init__(
        self, dut: Any, ports: Sequence[StreamPort], traffic: Traffic, with_files: Sequence[StreamPort]
    ) -> None:
        self._dut, self._traffic, self._random = dut, traffic, Random(traffic.seed)
        self.pins = {port.name: StreamPins(dut, port) for port in ports}
        self.cycle = self._last_handshake = 0
        self.taken: set[str] = set()
        self._waiting: set[str] = set()
        self._files = ExitStack()
        self._beats = {p.name: self._open(f"{p.name}.beats", "rb" if p.is_input else "wb") for p in with_files}
        self._cycles = {p.name: self._open(f"{p.name}.cycles", "wb") for p in with_files}

    def _open(self, name: str, mode: str) -> Any:
        return self._files.enter_context(Path(name).open(mode))

    async def start(self) -> None:
        for pins in self.pins.values():
            (pins.valid if pins.port.is_input else pins.ready).value = 0
        start_clock(self._dut)
        await hold_reset(self._dut)

    @property
    def is_quiet(self) -> bool:
        return self.cycle - self._last_handshake > self._traffic.quiet_cycles

    async def settle(self) -> None:
        """Drive the inputs, and then find the streams whose beat is `taken` in this cycle."""
        for name, pins in self.pins.items():
            if not pins.port.is_input:
                pins.ready.value = self._random.random() >= self._traffic.stall
            elif name in self._beats and name not in self._waiting:
                if self._random.random() < self._traffic.idle:
                    pins.idle(self._random)
                elif record := self._beats[name].read(pins.port.record_bytes):
                    pins.offer(record)
                    self._waiting.add(name)
                else:
                    pins.valid.value = 0
        await FallingEdge(self._dut.clk)
        self.taken = {name for name, pins in self.pins.items() if read_known(pins.valid) and read_known(pins.ready)}
        self._waiting -= self.taken
        if self.taken:
            self._last_handshake = self.cycle
        for name in self.taken & self._beats.keys():
            self._cycles[name].write(self.cycle.to_bytes(8, "little"))
            if not self.pins[name].port.is_input:
                self._beats[name].write(self.pins[name].read())

    async def tick(self) -> None:
        await RisingEdge(self._dut.clk)
        self.cycle += 1

    def finish(self) -> None:
        self._files.close()
