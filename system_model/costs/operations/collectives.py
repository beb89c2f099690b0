"""Operations that move data between GPUs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ...constants.engine_defaults import GATHERED_EXPERT_GPUS
from ...models.dtypes import Dtype
from ...models.layers.experts import MixtureOfExperts
from ...models.sublayer import Split
from ..collectives import all_reduce, collective
from ..context_exchange import context_exchange
from ..cost import Cost
from ..device import Device
from ..energy import Work, transfer_work
from ..expert_exchange import expert_combine, expert_dispatch
from ..links import send
from ..matmul import overlapped
from .base import Operation


@dataclass(slots=True)
class Collective(Operation):
    """Its traffic is counted once, on the links."""

    kind = "collective"

    name: str

    @property
    def flops(self) -> float:
        return 0

    @property
    def moved_bytes(self) -> float:
        return 0

    @property
    @abstractmethod
    def sent_bytes(self) -> float:
        """What leaves one GPU."""

    def work(self, device: Device) -> Work:
        return transfer_work(self.sent_bytes)


@dataclass(slots=True)
class AllReduce(Collective):
    size_bytes: float
    gpus: int

    @property
    def entry(self) -> str:
        return "all_reduce"

    @property
    def sent_bytes(self) -> float:
        return 2 * self.size_bytes * (1 - 1 / self.gpus)

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (all_reduce(device, self.size_bytes, self.gpus),)


@dataclass(slots=True)
class AllGather(Collective):
    size_bytes: float
    """The size after gathering."""
    gpus: int

    @property
    def entry(self) -> str:
        return "all_gather"

    @property
    def sent_bytes(self) -> float:
        return self.size_bytes * (1 - 1 / self.gpus)

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (collective(device, "all_gather", self.size_bytes, self.gpus),)


@dataclass(slots=True)
class ContextExchange(Collective):
    """An "all_gather" or an "alltoall" among the GPUs that share a sequence, which lie `stride` apart."""

    op: str
    size_bytes: float
    """The size of one GPU's whole buffer."""
    gpus: int
    stride: int

    @property
    def is_measured(self) -> bool:
        return False

    @property
    def entry(self) -> str:
        return "context_exchange"

    @property
    def sent_bytes(self) -> float:
        return self.size_bytes * (1 - 1 / self.gpus)

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (context_exchange(device, self.op, self.size_bytes, self.gpus, self.stride),)


@dataclass(slots=True)
class Send(Collective):
    size_bytes: float
    leaves_domain: bool

    @property
    def entry(self) -> str:
        return self.name

    @property
    def sent_bytes(self) -> float:
        return self.size_bytes

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (send(device, self.size_bytes, leaves_domain=self.leaves_domain),)


@dataclass(slots=True)
class ExpertExchange(Collective):
    """Tokens on their way to their experts' GPUs, or the results on their way back.

    The bytes count a copy for each slice of each chosen expert. The kernels send one copy to each GPU.
    """

    layer: MixtureOfExperts
    tokens: float
    """The tokens that start from one GPU."""
    split: Split
    dtype: Dtype
    returning: bool
    beside: Operation | None = None
    """Work on a second stream, behind which the tokens cross the links."""

    @property
    def entry(self) -> str:
        return self.name

    @property
    def sent_bytes(self) -> float:
        copies = self.layer.experts_per_token * self.split.moe_tp
        return self.tokens * copies * self.layer.expert_hidden * self.dtype.input_bytes

    def kernels(self, device: Device) -> Sequence[Cost]:
        cost = self._alone(device)
        if self.beside is None:
            return (cost,)
        beside_s = sum([each.busy_s - each.excess_s for each in self.beside.kernels(device)])
        # Both need SMs and memory, so the one never hides the other whole.
        shown = (overlapped(cost.busy_s, beside_s) - beside_s) / cost.busy_s if cost.busy_s else 0
        return (cost._replace(busy_s=cost.busy_s * shown, excess_s=cost.excess_s * shown),)

    def _alone(self, device: Device) -> Cost:
        hidden, per_token = self.layer.expert_hidden, self.layer.experts_per_token
        gpus = self.split.moe_tp * self.split.ep
        # Sliced experts need every token on every GPU.
        if self.split.moe_tp > 1 or gpus <= GATHERED_EXPERT_GPUS[device.settings.engine]:
            op = "reduce_scatter" if self.returning else "all_gather"
            return collective(device, op, self.tokens * gpus * hidden * self.dtype.input_bytes, gpus)
        if self.returning:
            return expert_combine(device, self.tokens, hidden, per_token, gpus)
        return expert_dispatch(device, self.tokens, hidden, per_token, gpus, self.dtype)
