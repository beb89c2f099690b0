"""The fast golden GEMM beside mmasim, one thread each, and then its time and memory at full size.

Rates are in process CPU time, which other work on the machine disturbs least.
"""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from itertools import product as combinations
from pathlib import Path

import numpy as np

from bit2rack.common.formats import BF16, E2M1, UE4M3
from bit2rack.common.jobs import usable_cores
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.numbers import encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.tensor_core import Product, datapath_for

SHAPE = (512, 256, 512)
FULL_SIZE = 4096
REQUIRED_RATIO = 30
MMASIM_ROWS = 128
MMASIM_COLUMNS = (16, 64, 256)
"""mmasim's speed depends on the instruction's N, so it gets the best of these."""


def nvfp4_operand(rng: np.random.Generator, rows: int, k: int) -> Operand:
    scales = rng.integers(0x28, 0x48, (rows, k // UE4M3.elements_per_scale), np.uint8)
    return Operand(rng.integers(0, 16, (rows, k), np.uint8), E2M1, scales, UE4M3)


def bf16_operand(rng: np.random.Generator, rows: int, k: int) -> Operand:
    return Operand(encode(rng.standard_normal((rows, k)), BF16), BF16)


def golden(product: Product, threads: int | None = 1) -> np.ndarray:
    return compute_fast(product, datapath_for(product.mode), threads=threads)


def mmasim_gemm(product: Product, columns: int) -> Callable[[], np.ndarray]:
    """The product as a chain of tcgen05.mma instructions. Converting the operands is not part of the call."""
    import torch
    from mmasim.nv_ptx import TCGen05MMA, TCGen05MMABlockScale

    torch.set_num_threads(1)
    operands, shape = (product.a, product.b), f"m{MMASIM_ROWS}n{columns}"
    if product.mode.scale:
        mma = TCGen05MMABlockScale("Blackwell", f"{shape}k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3")
        arrays = [[torch.from_numpy(x.codes[:, ::2] << 4 | x.codes[:, 1::2]) for x in operands]]
        arrays.append([torch.from_numpy(x.scales).view(torch.float8_e4m3fn) for x in operands])
    else:
        mma = TCGen05MMA("Blackwell", f"{shape}k16.kind::f16.f32.bf16.bf16")
        arrays = [[torch.from_numpy(x.codes).view(torch.bfloat16) for x in operands]]
    steps = product.a.k // mma.k
    pieces = [[x.chunk(steps, dim=1) for x in pair] for pair in arrays]

    def run() -> np.ndarray:
        d = torch.zeros(product.c.shape)
        for i, j, step in combinations(range(0, d.shape[0], MMASIM_ROWS), range(0, d.shape[1], columns), range(steps)):
            rows, cut = slice(i, i + MMASIM_ROWS), slice(j, j + columns)
            a, b, *scales = (x for left, right in pieces for x in (left[step][rows], right[step][cut].T))
            d[rows, cut] = mma(a, b, d[rows, cut], *scales)
        return d.numpy().view(np.uint32)

    return run


def best_cpu_seconds(runs: list[Callable[[], np.ndarray]], expected: np.ndarray) -> float:
    seconds = []
    for run in runs:
        start = time.process_time()
        d = run()
        seconds.append(time.process_time() - start)
        if not np.array_equal(d, expected):
            raise SystemExit(f"golden and mmasim differ in {np.count_nonzero(d != expected):,} of {d.size:,} outputs")
    return min(seconds)


def compare(name: str, make_operand: Callable[..., Operand]) -> float:
    rng, (m, n, k) = np.random.default_rng(1), SHAPE
    product = Product.of(make_operand(rng, m, k), make_operand(rng, n, k))
    expected = golden(product)  # compiles, so that the timed runs do not
    theirs = best_cpu_seconds([mmasim_gemm(product, columns) for columns in MMASIM_COLUMNS], expected)
    ours = best_cpu_seconds([partial(golden, product)] * len(MMASIM_COLUMNS), expected)
    millions = m * n * k / 1e6
    print(
        f"{name:>6}: golden {millions / ours:,.0f}, mmasim {millions / theirs:,.1f} million MACs/s: "
        f"{theirs / ours:,.0f}x, with the same bits"
    )
    return theirs / ours


def full_size() -> str:
    rng = np.random.default_rng(2)
    product = Product.of(*(nvfp4_operand(rng, FULL_SIZE, FULL_SIZE) for _ in "ab"))
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    golden(product, threads=None)
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    # Not getrusage, whose peak is inherited from the parent.
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return (
        f"NVFP4, {FULL_SIZE} cubed, {usable_cores()} threads: {wall_seconds:.1f} s ({cpu_seconds:.1f} s of CPU), "
        f"{int(peak_kib) / 1024:.0f} MiB peak for the whole process"
    )


def main() -> None:
    print(
        f"M, N, K = {SHAPE}, one thread each; " + ", ".join(f"{x} {version(x)}" for x in ("mmasim", "torch", "numba"))
    )
    ratios = [compare("NVFP4", nvfp4_operand), compare("BF16", bf16_operand)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:  # one without torch
        print(fresh_process.submit(full_size).result())
    if min(ratios) < REQUIRED_RATIO:
        raise SystemExit(f"golden must be at least {REQUIRED_RATIO} times as fast as mmasim")


if __name__ == "__main__":
    main()
