"""The cocotb twin of `driver.cpp`."""

from collections import deque
from pathlib import Path
from typing import Any

import cocotb
import numpy as np

from ....common.sm_interface import LINE_BYTES, stream_name
from ...sim.cocotb_run import read_request
from ...sim.file_streams import FileStreams
from ...sim.payload import Beat, pack_beat, unpack_beat
from .run import MEMORY_FILE

_DECODE_ERROR = 3


class _Port:
    """One SM's AXI4 master, whose transactions are single whole lines and are answered in order."""

    def __init__(
        self, streams: FileStreams, sm: int, lines: np.ndarray, touched: set[int], cycles: tuple[int, int]
    ) -> None:
        self._streams, self._sm, self._lines, self._touched = streams, sm, lines, touched
        self._l2_cycles, self._miss_cycles = cycles
        self._due: dict[str, deque[tuple[int, int]]] = {"r": deque(), "b": deque()}
        self._offered: set[str] = set()
        self._write_lines: deque[int] = deque()
        self._writes: deque[Beat] = deque()

    def offer(self) -> None:
        for channel, due in self._due.items():
            pins = self._streams.pins[stream_name(channel, self._sm)]
            if channel in self._offered and pins.port.name not in self._streams.taken:
                continue
            if due and due[0][0] <= self._streams.cycle:
                _, line = due.popleft()
                held = line < len(self._lines)
                beat = {"data": self._lines[line] if held else 0, "resp": 0 if held else _DECODE_ERROR}
                pins.offer(pack_beat(pins.port, beat | {"id": 0, "last": 1}))
                self._offered.add(channel)
            else:
                pins.valid.value = 0
                self._offered.discard(channel)

    def take(self) -> None:
        cycle = self._streams.cycle
        if read := self._taken("ar"):
            line = read["addr"] // LINE_BYTES
            misses = line < len(self._lines) and line not in self._touched
            self._touched.add(line)
            self._due["r"].append((cycle + (self._miss_cycles if misses else self._l2_cycles), line))
        if address := self._taken("aw"):
            self._write_lines.append(address["addr"] // LINE_BYTES)
        if write := self._taken("w"):
            self._writes.append(write)
        if self._write_lines and self._writes:
            line, write = self._write_lines.popleft(), self._writes.popleft()
            if line < len(self._lines):
                np.copyto(self._lines[line], write["data"], where=write["strb"].astype(bool))
            self._due["b"].append((cycle + self._l2_cycles, line))

    def _taken(self, channel: str) -> Beat | None:
        pins = self._streams.pins[stream_name(channel, self._sm)]
        return unpack_beat(pins.port, pins.read()) if pins.port.name in self._streams.taken else None


@cocotb.test()
async def run_program(dut: Any) -> None:
    ports, traffic, sms, cycles, programs_left = read_request()
    lines, touched = np.fromfile(MEMORY_FILE, np.uint8).reshape(-1, LINE_BYTES), set[int]()
    streams = FileStreams(dut, ports, traffic, with_files=[port for port in ports if not port.is_axi_channel])
    masters = [_Port(streams, sm, lines, touched, cycles) for sm in range(sms)]
    await streams.start()
    while programs_left and not streams.is_quiet:
        for master in masters:
            master.offer()
        await streams.settle()
        for master in masters:
            master.take()
        await streams.tick()
        programs_left -= "status" in streams.taken
    streams.finish()
    Path(MEMORY_FILE).write_bytes(lines.tobytes())
