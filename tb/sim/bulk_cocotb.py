"""The cocotb twin of `bulk_driver.cpp`."""

from typing import Any

import cocotb

from .cocotb_run import read_request
from .file_streams import FileStreams


@cocotb.test()
async def stream_files(dut: Any) -> None:
    ports, traffic = read_request()
    streams = FileStreams(dut, ports, traffic, with_files=ports)
    await streams.start()
    while not streams.is_quiet:
        await streams.settle()
        await streams.tick()
    streams.finish()
