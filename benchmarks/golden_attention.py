"""One head of 8K tokens on golden: the plain model beside the fast path, and then the whole command.

Times are CPU time, summed over all threads, which other work on the machine disturbs least.
"""

import tempfile
import time
from collections.abc import Callable
from math import e, log2, sqrt
from pathlib import Path

import numpy as np
from process import BIT2RACK, run

from bit2rack.common.formats import BF16, FP32
from bit2rack.common.presets import Design
from bit2rack.golden.attention import Head, attend
from bit2rack.golden.fast import attend_fast, compute_fast
from bit2rack.golden.numbers import encode

TOKENS = 8192
HEAD_DIM = 64
TARGET_CPU_S = 7


def timed(work: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start_s = time.process_time()
    return work(), time.process_time() - start_s


def compare(tensors: dict[str, np.ndarray], folder: Path, causal: bool) -> float:
    """The CPU-seconds of the whole command."""
    p = Design.of().parameters("attention", head_dim=HEAD_DIM, max_keys=TOKENS)
    q, k, v = (encode(tensors[name], BF16) for name in "qkv")
    scale, position = int(encode(log2(e) / sqrt(HEAD_DIM), FP32)), 0 if causal else None
    head, short_head = Head(q, k, v, scale, position), Head(q[:1], k[:1], v[:1], scale)

    # The plain model takes its products from the fast GEMM, as numpy's would take many minutes.
    attend(short_head, p, compute_fast)  # these two compile, so that the timed runs do not
    attend_fast(short_head, p)
    plain, plain_s = timed(lambda: attend(head, p, compute_fast))
    fast, fast_s = timed(lambda: attend_fast(head, p))
    np.savez(folder / "qkv.npz", **tensors)
    command = run(
        BIT2RACK, "attention", folder / "qkv.npz", "-o", folder / "out.npy", *(["--causal"] if causal else [])
    )

    for name, codes in (("fast path", fast), ("command", np.load(folder / "out.npy").view(np.uint32))):
        if not np.array_equal(codes, plain):
            raise SystemExit(f"the {name} and the plain model differ in {np.count_nonzero(codes != plain):,} outputs")
    print(
        f"{'causal' if causal else 'not causal':>10}: plain model {plain_s:.1f}, fast path {fast_s:.1f}, "
        f"whole command {command.cpu_s:.1f} CPU-seconds, with the same bits"
    )
    return command.cpu_s


def main() -> None:
    rng = np.random.default_rng(0)
    tensors = {name: rng.standard_normal((TOKENS, HEAD_DIM), np.float32) for name in "qkv"}
    print(f"One head of {TOKENS:,} tokens, head_dim {HEAD_DIM}")
    with tempfile.TemporaryDirectory() as folder:
        slowest_s = max(compare(tensors, Path(folder), causal) for causal in (False, True))
    if slowest_s > TARGET_CPU_S:
        raise SystemExit(f"the command must take at most {TARGET_CPU_S} CPU-seconds")


if __name__ == "__main__":
    main()
