"""What every operation provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from ...models.dtypes import Dtype
from ..cost import Cost
from ..device import Device
from ..energy import Work, streaming_work

Kind = Literal["matmul", "attention", "experts", "collective", "elementwise"]


class Operation(ABC):
    """One GPU's part of one operation.

    The FLOPs and the bytes are what the arithmetic needs. Padding, second passes and waits belong to the kernels.
    """

    __slots__ = ()

    kind: ClassVar[Kind]
    name: str
    """What this operation is within its layer, such as "weights.qkv" or "router". Policies go by this name."""

    @property
    @abstractmethod
    def entry(self) -> str:
        """The line of a breakdown that shows its time."""

    @property
    @abstractmethod
    def flops(self) -> float:
        """The work on the tensor cores, with two FLOPs for each multiply-add."""

    @property
    @abstractmethod
    def moved_bytes(self) -> float:
        """The traffic between the GPU's memory and its SMs."""

    @property
    def is_measured(self) -> bool:
        """False if no table times its kernels; an estimate then says so."""
        return True

    @property
    def block_scaled(self) -> Sequence[Dtype]:
        """The dtype of each dense matmul in it whose input is FP8 with a scale for each block."""
        return ()

    @abstractmethod
    def kernels(self, device: Device) -> Sequence[Cost]:
        """The cost of each kernel that a serving engine launches for it."""

    @abstractmethod
    def work(self, device: Device) -> Work:
        """What it spends energy on."""


class Streaming(Operation):
    """It only streams through memory."""

    __slots__ = ()

    kind = "elementwise"

    @property
    def entry(self) -> str:
        return "elementwise"

    @property
    def flops(self) -> float:
        return 0

    def work(self, device: Device) -> Work:
        return streaming_work(device, self.moved_bytes)


Repeated = tuple[Operation, float]
"""An operation, and how often a pass runs it."""


def unknown_operation(operation: object, reader: str) -> NotImplementedError:
    return NotImplementedError(f"{reader} has no rule for the operation {type(operation).__name__}")
