"""What dot_tree.sv computes, bit for bit."""

import numpy as np


def dot(a: list[int], b: list[int], c: int, a_format: str) -> int:
    """The FP32 code of d, from four codes each of A and B in `a_format` ("fp16" or "bf16") and the FP32 code of c."""

    def flush(x: np.ndarray) -> np.ndarray:
        return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, np.copysign(np.zeros_like(x), x), x)

    def widen(codes: list[int]) -> np.ndarray:
        if a_format == "fp16":
            # An FP16 subnormal is normal in FP32, so it is flushed first.
            return flush(np.array(codes, np.uint16).view(np.float16)).astype(np.float32)
        return flush((np.array(codes, np.uint32) << 16).view(np.float32))

    with np.errstate(all="ignore"):
        terms = flush(widen(a) * widen(b))
        while len(terms) > 1:
            terms = flush(terms[0::2] + terms[1::2])
        d = flush(terms + flush(np.array([c], np.uint32).view(np.float32)))
    return 0x7FC00000 if np.isnan(d[0]) else int(d.view(np.uint32)[0])
