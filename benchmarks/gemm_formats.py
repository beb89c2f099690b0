"""The table of docs/verification/gemm.md: each format's size, its error on one layer, and its cycles on Verilator."""

import argparse

import numpy as np

import bit2rack

FORMATS = [
    "fp8,lut3", "lut3", "mxfp4", "nvfp4-x32", "nvfp4-ue5m3x32", "nvfp4", "nvfp4-ue5m3", "fp6", "mxfp6",
    "fp8", "fp8-block", "fp8-channel", "mxfp8", "bf16", "fp16", "tf32",
]  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("activations")
    parser.add_argument("weights")
    files = parser.parse_args()
    print("| `--format` | Bits a weight | Relative error | Cycles | Utilisation |\n|---|---|---|---|---|")
    for name in FORMATS:
        golden, rtl = (
            bit2rack.gemm(files.activations, files.weights, format=name, on=on) for on in ("golden", "verilator")
        )
        if not np.array_equal(golden.d.view(np.uint32), rtl.d.view(np.uint32)):
            raise SystemExit(f"{name}: Verilator's bits are not the golden model's")
        error = np.format_float_positional(100 * rtl.relative_error, 3, unique=False, fractional=False) + "%"
        print(
            f"| `{name}` | {rtl.bits_per_weight:.4g} | {error} | {rtl.cycles:,} | {rtl.utilisation:.1%} |", flush=True
        )


if __name__ == "__main__":
    main()
