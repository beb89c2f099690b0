"""The least time that a decode step's weight matmuls can take.

The kernel tables time one library's general kernels. Engines bring their own for decode's few rows, which
come nearer to this.
"""

from collections.abc import Iterable

from ..costs.device import Device
from ..costs.operations.base import Repeated, unknown_operation
from ..costs.operations.compute import Experts, Matmul
from .policies import ROOFLINE, ROOFLINE_ROUTING


def add_rooflines(seconds: dict[str, float], device: Device, operations: Iterable[Repeated], passes: int = 1) -> None:
    """Add to `seconds`, by the entries of a breakdown, the longer of reading each weight and multiplying with it."""
    for operation, repeats in ROOFLINE.select(operations):
        match operation:
            case Matmul():
                flops, weight_bytes = repeats * operation.flops, repeats * operation.weight_bytes
            case Experts(layer=layer):
                touched, rows = ROOFLINE_ROUTING(operation.tokens, layer.experts, layer.experts_per_token, operation.ep)
                weights = repeats * layer.expert_weights
                flops, weight_bytes = 2 * rows * weights, touched * weights * operation.dtype.element_bytes
            case _:
                raise unknown_operation(operation, ROOFLINE.reader)
        least_s = max(weight_bytes / device.peak_memory_bytes_per_s, flops / device.peak_flops[operation.dtype.mode])
        seconds[operation.entry] = seconds.get(operation.entry, 0) + passes * least_s
