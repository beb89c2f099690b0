"""Operations on each token alone: matmuls, routed experts and elementwise kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...constants.assumed_kernels import FUSED_NORM_SHARE
from ...models.dtypes import ACTIVATION_BYTES, FP8, Dtype
from ...models.layers.experts import MixtureOfExperts
from ..cost import Cost
from ..device import Device
from ..energy import Work, product_work, streaming_work, total_work
from ..experts import experts
from ..gemm import elementwise, gemm
from ..routing import ExpertLoad, uniform_load
from .base import Operation, Streaming


@dataclass(slots=True)
class Matmul(Operation):
    """[rows, inputs] times a weight of [inputs, outputs], for each of some groups with weights of their own."""

    kind = "matmul"

    name: str
    shown_as: str
    rows: float
    inputs: int
    outputs: int
    dtype: Dtype
    groups: int = 1

    @property
    def entry(self) -> str:
        return self.shown_as

    @property
    def flops(self) -> float:
        return 2 * self.groups * self.rows * self.inputs * self.outputs

    @property
    def weight_bytes(self) -> float:
        return self.groups * self.inputs * self.outputs * self.dtype.element_bytes

    @property
    def moved_bytes(self) -> float:
        return self.weight_bytes + self.groups * self.rows * (self.inputs + self.outputs) * ACTIVATION_BYTES

    @property
    def block_scaled(self) -> Sequence[Dtype]:
        return (self.dtype,) if FP8.input_bytes < self.dtype.input_bytes < ACTIVATION_BYTES else ()

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (gemm(device, self.rows, self.inputs, self.outputs, self.dtype, self.groups),)

    def work(self, device: Device) -> Work:
        return product_work(device, self.dtype, self.flops / 2, self.moved_bytes)


@dataclass(slots=True)
class Experts(Operation):
    """One GPU's routed experts, with the top-k, the activation and the weighted sum.

    The FLOPs and the bytes are the mean GPU's under uniform routing. The kernels are the busiest GPU's.
    """

    kind = "experts"

    name: str
    layer: MixtureOfExperts
    tokens: float
    """The tokens of all the GPUs that share the experts."""
    ep: int
    dtype: Dtype

    @property
    def entry(self) -> str:
        return "experts"

    @property
    def mean_load(self) -> ExpertLoad:
        return uniform_load(self.tokens, self.layer.experts, self.layer.experts_per_token, self.ep)

    @property
    def flops(self) -> float:
        return 2 * self.mean_load.rows * self.layer.expert_weights

    @property
    def moved_bytes(self) -> float:
        layer, (touched, rows) = self.layer, self.mean_load
        up, down = layer.expert_matrices
        row_bytes = (up.inputs + up.outputs + down.inputs) * ACTIVATION_BYTES
        return touched * layer.expert_weights * self.dtype.element_bytes + rows * row_bytes

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer = self.layer
        shape = (layer.expert_hidden, layer.width, layer.experts, layer.experts_per_token, self.ep)
        return (experts(device, self.tokens, *shape, self.dtype, gated=layer.gated, slots=layer.resident_experts),)

    def work(self, device: Device) -> Work:
        sigmoids = self.mean_load.rows * self.layer.width
        return product_work(device, self.dtype, self.flops / 2, self.moved_bytes, sigmoids * device.exp_j)


@dataclass(slots=True)
class Elementwise(Streaming):
    """A norm, an activation or the like."""

    name: str
    elements: float
    """The activations that it reads and writes."""
    in_all_reduce: bool = False
    """An all-reduce's kernel does it on the way, so it has no launch of its own."""
    sigmoids: float = 0

    @property
    def moved_bytes(self) -> float:
        return self.elements * ACTIVATION_BYTES

    def kernels(self, device: Device) -> Sequence[Cost]:
        cost = elementwise(device, self.elements * ACTIVATION_BYTES, self.sigmoids)
        if self.in_all_reduce:
            busy_s, excess_s = cost.busy_s * FUSED_NORM_SHARE, cost.excess_s * FUSED_NORM_SHARE
            return (Cost(busy_s, cost.bound, (), excess_s, clocked_share=cost.clocked_share),)
        return (cost,)

    def work(self, device: Device) -> Work:
        return streaming_work(device, self.moved_bytes, self.sigmoids)


@dataclass(slots=True)
class SideStream(Operation):
    """Matmuls and what lies between them on a second stream, whose fixed costs hide behind the first one's work."""

    kind = "matmul"

    name: str
    operations: Sequence[Operation]

    @property
    def entry(self) -> str:
        return self.name

    @property
    def flops(self) -> float:
        return sum(each.flops for each in self.operations)

    @property
    def moved_bytes(self) -> float:
        return sum(each.moved_bytes for each in self.operations)

    @property
    def block_scaled(self) -> Sequence[Dtype]:
        return [dtype for each in self.operations for dtype in each.block_scaled]

    def kernels(self, device: Device) -> Sequence[Cost]:
        costs = [cost for each in self.operations for cost in each.kernels(device)]
        busy_s = excess_s = rated_s = 0.0
        for cost in costs:
            busy_s, excess_s, rated_s = busy_s + cost.busy_s, excess_s + cost.excess_s, rated_s + cost.rated_s
        return (Cost(busy_s, costs[0].bound, (), excess_s, rated_s, clocked_share=costs[0].clocked_share),)

    def work(self, device: Device) -> Work:
        return total_work([(each.work(device), 1) for each in self.operations])
