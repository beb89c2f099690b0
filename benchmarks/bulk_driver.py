"""The compiled driver beside cocotb: the same beats through the same `nvfp4_mac`, both under Verilator."""

import time

import numpy as np

from bit2rack.common.presets import Design
from bit2rack.golden.tensor_core import compute
from bit2rack.tb.benches.matrix_stimulus import random_product
from bit2rack.tb.benches.nvfp4_mac.bench import Nvfp4MacBench
from bit2rack.tb.sim.bulk import run_bulk
from bit2rack.tb.sim.verilog import to_verilog


def main() -> None:
    bench = Nvfp4MacBench(Design.of().parameters("nvfp4_mac"))
    datapath = bench.parameters.datapath
    design = to_verilog(bench.block(), "nvfp4_mac")
    product = random_product(np.random.default_rng(1), datapath, (400, 250, datapath.k), flavour="typical")
    beats, expected = bench.beats(product), compute(product, datapath).reshape(-1)

    rates = {}
    for name, through_cocotb in (("cocotb", True), ("compiled driver", False)):
        run_bulk(design, {}, {"o": 0}, through_cocotb=through_cocotb)  # builds, so that the timed run does not
        start = time.perf_counter()
        result = run_bulk(design, {"i": [beats]}, {"o": len(expected)}, through_cocotb=through_cocotb)
        rates[name] = len(expected) / (time.perf_counter() - start)
        if not np.array_equal(result.outputs["o"]["d"], expected):
            raise SystemExit(f"{name}: the results differ from golden")
        print(f"{name:>16}: {rates[name]:>10,.0f} beats/s, from numpy to numpy, over {len(expected):,} beats")
    print(f"{'ratio':>16}: {rates['compiled driver'] / rates['cocotb']:>10.1f}")


if __name__ == "__main__":
    main()
