"""What the training engine adds to the kernels and collectives that were timed alone."""

from dataclasses import dataclass
from typing import ClassVar

from ..calibration.constants import Fitted, Scope, fitted


@dataclass(frozen=True)
class TrainingEngine(Fitted):
    family: ClassVar[str] = "training"
    scope: ClassVar[Scope] = "all"

    sustained_share: float = fitted(0.85, 0.3, 1)
    """Of a matmul's or attention's rate in a short burst, what is left under minutes of load at the power limit."""
    unfused_routing_share: float = fitted(0.3, 0.02, 1)
    """Of a streaming kernel's rate, what sorting and activating the experts' rows reach as separate kernels."""
    scan_share: float = fitted(0.4, 0.02, 1)
    """Of an inference scan's rate, what the kernels reach that also keep each chunk's state."""
    exposed_share: float = fitted(0.3, 0.05, 1)
    """Of a transfer that runs beside compute, what still shows: it takes SMs, and its ends stick out."""
    host_launch_us: float = fitted(40, 2, 500)
    """The host's time for each kernel outside a CUDA graph."""
