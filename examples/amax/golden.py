"""What the block computes. It works on values, so it shares no trick with the RTL, which works on bits."""

import ml_dtypes
import numpy as np


def amax(codes: np.ndarray) -> int:
    """The BF16 code of the largest magnitude. A NaN outranks every number, and the NaN with the largest code wins."""
    magnitudes = np.abs(np.asarray(codes, np.uint16).view(ml_dtypes.bfloat16))
    with np.errstate(invalid="ignore"):
        nans = magnitudes[np.isnan(magnitudes)]
    return int(nans.view(np.uint16).max() if nans.size else magnitudes.max().view(np.uint16))
