"""A plain cocotb test of compressor.sv. Of bit2rack it takes the golden model and a number format, and no bench.

Run it as `python plain_cocotb.py [SOURCE]`, with `iverilog` on PATH.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from bit2rack.common.formats import FP32
from bit2rack.golden.numbers import encode
from bit2rack.golden.sparse_compressor import compress, row_maximum

MODES = ("max", "maxabs", "min", "minabs")
CORNERS = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


def packed(elements: np.ndarray, bits: int) -> int:
    return sum(int(element) << bits * n for n, element in enumerate(elements))


@cocotb.test(timeout_time=100, timeout_unit="us")
async def rows_of_one_beat(dut: Any) -> None:
    lanes, rng = len(dut.in_masked), np.random.default_rng(1)
    Clock(dut.clock, 10, unit="ns").start(start_high=False)
    dut.enable.value = dut.out_ready.value = dut.in_row_end.value = 1
    dut.reset_n.value = dut.in_valid.value = 0
    for _ in range(2):
        await FallingEdge(dut.clock)
    dut.reset_n.value = 1

    for _ in range(100):
        codes = encode(np.where(rng.random(lanes) < 0.5, rng.choice(CORNERS, lanes), rng.normal(size=lanes)), FP32)
        masked, mode = rng.random(lanes) < 0.2, int(rng.integers(len(MODES)))
        dut.in_scores.value, dut.in_masked.value, dut.in_mode.value = packed(codes, 32), packed(masked, 1), mode
        dut.in_valid.value = 1
        await FallingEdge(dut.clock)
        dut.in_valid.value = 0
        while not dut.out_valid.value:
            await FallingEdge(dut.clock)

        expected = compress(codes, FP32, MODES[mode], masked)
        assert dut.out_indices.value == packed(expected.metadata, 4)
        assert dut.out_scores.value == packed(expected.values, 32)
        assert dut.out_masked.value == packed(expected.masked, 1)
        assert dut.out_row_max.value == int(row_maximum(codes, FP32, masked))


def main() -> int:
    here = Path(__file__).resolve().parent
    sources = [here / "fp32_pkg.sv", Path(sys.argv[1]) if sys.argv[1:] else here / "compressor.sv"]
    with tempfile.TemporaryDirectory() as build:
        runner = get_runner("icarus")
        runner.build(
            sources=sources, includes=[here], hdl_toplevel="compressor", build_dir=build, timescale=("1ns", "1ps")
        )
        tests, failures = get_results(runner.test(test_module=Path(__file__).stem, hdl_toplevel="compressor"))
    # cocotb's runner returns normally after a failure, and after running nothing.
    return int(failures > 0 or tests == 0)


if __name__ == "__main__":
    sys.exit(main())
