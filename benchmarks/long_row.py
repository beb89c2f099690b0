"""Cycles of one long row of scores on each GPU's softmax path, dense and 2:4, counted under Verilator."""

import numpy as np

from bit2rack.common.formats import FP32
from bit2rack.common.presets import Design
from bit2rack.golden.numbers import encode
from bit2rack.golden.softmax import softmax
from bit2rack.tb.benches.softmax.bench import SoftmaxBench
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.sim.bulk import run_bulk

SCORES = 131_072


def compressed(scores: np.ndarray) -> np.ndarray:
    """Through the compressor's RTL, which takes twice a softmax tile each cycle and so never sets the pace."""
    bench = bench_for(Design.of(), "sparse_compressor")
    values = scores.reshape(-1, bench.parameters.lanes)
    beats = {"values": values, "masked": 0, "mode": 0, "last": np.arange(len(values)) == len(values) - 1}
    result = run_bulk(bench.verilog(), {"i": [beats]}, {"o": len(values)})
    print(f"compressor: {result.cycles:,} cycles")
    return result.outputs["o"]["values"].reshape(-1)


def first_pass_cycles(bench: SoftmaxBench, scores: np.ndarray) -> int:
    passes = [bench.row_beats(scores, normalise=second) for second in (False, True)]
    tiles = len(passes[0]["last"])
    result = run_bulk(bench.verilog(), {"i": passes}, {"o": 2 * tiles})
    if not np.array_equal(result.outputs["o"]["p"][tiles:].reshape(-1), softmax(scores, False, bench.parameters)):
        raise SystemExit("the probabilities differ from golden")
    return int(result.handshakes["o"][tiles - 1] - result.handshakes["i"][0]) + 1


def main() -> None:
    dense = encode(3 * np.random.default_rng(1).standard_normal(SCORES), FP32)
    kept = compressed(dense)
    for preset, exp_format in (
        ("blackwell", "fp32"),
        ("blackwell-ultra", "fp32"),
        ("rubin", "fp32"),
        ("rubin", "fp16"),
    ):
        bench = SoftmaxBench(Design.of(preset, {"softmax.exp_format": exp_format}).parameters("softmax"))
        cycles = [first_pass_cycles(bench, scores) for scores in (dense, kept)]
        print(f"{preset}, {exp_format} exp: {cycles[0]:,} dense, {cycles[1]:,} 2:4")


if __name__ == "__main__":
    main()
