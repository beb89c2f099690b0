"""Flash attention on the SM's timing build, beside real GPUs. Nothing in the SM is fitted to these tables.

python benchmarks/sm_attention.py ../shared/measured/cycles
"""

import csv
import sys
from functools import cache
from pathlib import Path
from statistics import median

from bit2rack.common.formats import BF16
from bit2rack.common.presets import Design
from bit2rack.golden.sm.host_memory import HostMemory
from bit2rack.golden.sm.kernels.attention import flash_attention
from bit2rack.tb.benches.sm.run import run_on_rtl
from bit2rack.tb.numerics.sm_settings import kernel_sm

TILE = 128
SAMPLE_QUERIES = 1024
"""One SM runs this many queries from the middle of a head, whose share of masked tiles is the whole head's."""
H100_SMS = 132
FEWEST_TOKENS, MOST_CUDNN_TOKENS = 2048, 8192
TARGET = 0.15
CUDNN_GPUS = {"NVIDIA GB200": ("blackwell", 152), "NVIDIA GB300": ("blackwell-ultra", 160)}
"""Each one's preset and SMs. GB300's 160 is an upper limit."""


def tiles_of(queries: int, keys: int, causal: bool) -> float:
    """The tiles of 128 x 128 that hold a score which counts."""
    rows, columns = queries // TILE, keys // TILE
    return rows * columns - causal * rows * (rows - 1) / 2


@cache
def cycles_per_tile(preset: str, tokens: int, causal: bool, qk_dim: int = 128, v_dim: int = 128) -> float:
    sm, memory = kernel_sm(Design.of(preset, {"sm.exact": False}), narrow=False), HostMemory()
    keys = (tokens + SAMPLE_QUERIES) // 2 if causal else tokens
    shapes = ((SAMPLE_QUERIES, qk_dim), (keys, qk_dim), (keys, v_dim), (SAMPLE_QUERIES, v_dim))
    matrices = [memory.zeros(*shape, BF16) for shape in shapes]
    (program,) = flash_attention(sm, memory, *matrices, head_dim=qk_dim, scale=1, causal=causal).programs
    # Every row's tensors are far larger than L2.
    return run_on_rtl(program, cold=True).cycles / tiles_of(SAMPLE_QUERIES, keys, causal)


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def against_flash_attention_3(folder: Path) -> float:
    print("| Tokens | Causal | H100, cycles a tile | `hopper` | Error |\n|---|---|---|---|---|")
    errors = []
    for row in rows_of(folder / "h100_flash_attention_3.csv"):
        tokens, causal = int(row["seqlen"]), row["causal"] == "1"
        if row["head_dim"] == "128" and tokens >= FEWEST_TOKENS:
            tiles = int(row["batch"]) * int(row["heads"]) * tiles_of(tokens, tokens, causal)
            real, ours = int(row["cycles_at_1500mhz"]) * H100_SMS / tiles, cycles_per_tile("hopper", tokens, causal)
            errors.append(ours / real - 1)
            print(f"| {tokens:,} | {'yes' if causal else 'no'} | {real:,.0f} | {ours:,.0f} | {errors[-1]:+.1%} |")
    return median(map(abs, errors))


def beside_cudnn(folder: Path) -> None:
    print("| GPU | Heads | Tokens | Causal | cuDNN, ns a tile | Ours, cycles | Clock that would make them equal, GHz |")
    print("|---" * 7 + "|")
    for row in rows_of(folder / "cudnn_attention.csv"):
        tokens, causal, dims = int(row["seqlen"]), row["causal"] == "1", (row["head_dim_qk"], row["head_dim_v"])
        if row["gpu"] in CUDNN_GPUS and row["dtype"] == "bfloat16" and tokens in (FEWEST_TOKENS, MOST_CUDNN_TOKENS):
            preset, sms = CUDNN_GPUS[row["gpu"]]
            tiles = int(row["batch"]) * int(row["q_heads"]) * tiles_of(tokens, tokens, causal)
            real_ns = float(row["time_ms"]) * 1e6 * sms / tiles
            ours = cycles_per_tile(preset, tokens, causal, *map(int, dims))
            cells = [row["gpu"].split()[-1], " / ".join(dims), f"{tokens:,}", "yes" if causal else "no"]
            print("|", " | ".join([*cells, f"{real_ns:.0f}", f"{ours:,.0f}", f"{ours / real_ns:.2f}"]), "|", flush=True)


def main(folder: Path) -> None:
    error = against_flash_attention_3(folder)
    print(f"\nThe median error is {error:.1%}, and the target is {TARGET:.0%}.\n", flush=True)
    beside_cudnn(folder)
    sys.exit(error > TARGET)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
