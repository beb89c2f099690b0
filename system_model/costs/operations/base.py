"""What every operation provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from ..cost import Cost
from ..device import Device

Kind = Literal["matmul", "attention", "experts", "collective", "elementwise"]


class Operation(ABC):
    """One GPU's part of one operation.

    The FLOPs and the bytes are what the arithmetic needs. Padding, second passes and waits belong to the kernels.
    """

    __slots__ = ()

    kind: ClassVar[Kind]
    is_measured: ClassVar[bool] = True
    """False if its cost rests on assumed constants alone; an estimate then says so."""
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
    def quantisers(self) -> int:
        """The small kernels that run before it only to quantise an input."""
        return 0

    @abstractmethod
    def kernels(self, device: Device) -> Sequence[Cost]:
        """The cost of each kernel that a serving engine launches for it."""


Repeated = tuple[Operation, float]
"""An operation, and how often a pass runs it."""


def unknown_operation(operation: object, reader: str) -> NotImplementedError:
    return NotImplementedError(f"{reader} has no rule for the operation {type(operation).__name__}")
