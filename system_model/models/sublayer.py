"""What every type of layer provides: its shapes, and how they split over GPUs. No timing lives here."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from ...common.errors import InputError
from .dtypes import BF16, Dtype, Precision

ROUTED = "experts"
"""The name of the routed experts' weights, beside those of `Sublayer.matrices`."""


class Matrix(NamedTuple):
    inputs: int
    outputs: int


class Split(NamedTuple):
    """The parallel degrees that divide a layer: dense parts by `tp`, routed experts by `moe_tp` x `ep`."""

    tp: int = 1
    moe_tp: int = 1
    ep: int = 1


def divide(size: int, what: str, degree: int, option: str) -> int:
    if size % degree:
        raise InputError(f"{option} = {degree} does not divide the model's {size} {what}")
    return size // degree


def divide_or_copy(size: int, what: str, tp: int) -> int:
    """A head can't be cut, so where there are more GPUs than heads, several hold a copy."""
    return 1 if tp % size == 0 else divide(size, what, tp, "tp")


@dataclass(frozen=True)
class Sublayer(ABC):
    """One residual branch, with the norm in front of it."""

    checkpoint_modules: ClassVar[tuple[str, ...]]
    checkpoint_names: ClassVar[dict[str, tuple[str, ...]]]
    """How checkpoints spell this branch's module, and inside it each matrix, when they list what is unquantised."""

    hidden: int
    small_params: int = field(default=0, kw_only=True)
    """Further norms, biases and sinks: counted, but too small to time or to split."""
    kept_bf16: frozenset[str] = field(default=frozenset(), kw_only=True)
    """The matrices, and ROUTED, that the checkpoint leaves unquantised."""

    def __init_subclass__(cls) -> None:
        if not (hasattr(cls, "checkpoint_modules") and hasattr(cls, "checkpoint_names")):
            raise TypeError(f"{cls.__name__} needs checkpoint_modules and checkpoint_names, to read quantised configs")

    @abstractmethod
    def matrices(self) -> dict[str, Matrix]:
        """The weights that every token meets and that a dtype quantises."""

    @abstractmethod
    def shard(self, split: Split) -> Self:
        """What the fullest GPU holds, as a smaller layer of the same type."""

    @abstractmethod
    def describe(self) -> str: ...

    def unquantised_params(self) -> int:
        return self.hidden + self.small_params

    def routed_params(self, *, active: bool = False) -> int:
        return 0

    def kv_elements(self, context: int) -> int:
        return 0

    def fixed_format_bytes(self, context: int) -> int:
        """What a sequence caches in a format of its own, whatever the KV dtype."""
        return 0

    def cache_bytes(self, context: int, kv: Dtype) -> float:
        return self.kv_elements(context) * kv.element_bytes + self.fixed_format_bytes(context)

    def dtype(self, name: str, precision: Precision) -> Dtype:
        if name in self.kept_bf16:
            return BF16
        return precision.experts if name == ROUTED else precision.weights

    def matrix_params(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.matrices().values())

    def params(self, *, active: bool = False) -> int:
        return self.matrix_params() + self.unquantised_params() + self.routed_params(active=active)

    def weight_bytes(self, precision: Precision) -> float:
        return (
            sum(m.inputs * m.outputs * self.dtype(name, precision).element_bytes for name, m in self.matrices().items())
            + self.routed_params() * self.dtype(ROUTED, precision).element_bytes
            + self.unquantised_params() * BF16.element_bytes
        )
