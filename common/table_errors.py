"""How far predictions are from a table's measurements. Commands that never load numpy need this too."""

from .schema import Document


class Errors(Document):
    """Absolute errors, as shares of the measured value."""

    rows: int
    median: float
    p90: float


MEASURE_NAMES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "tokens_per_s_per_gpu": "throughput", "gpu_power_w": "watts"}
"""What prose calls the columns of a table that measures several things."""
