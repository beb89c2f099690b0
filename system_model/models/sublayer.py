"""What every type of layer provides: its shapes, and how they split over GPUs. No timing lives here."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from ...common.errors import InputError
from .dtypes import BF16, Dtype, Precision
from .residual import HyperConnection, Residual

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
    """How checkpoints spell this branch's module, and inside it each matrix, when they list what is quantised."""
    fused_names: ClassVar[dict[str, tuple[tuple[str, ...], ...]]] = {}
    """The spellings of each further part that a checkpoint stores apart, and an engine fuses into that matrix."""

    hidden: int
    small_params: int = field(default=0, kw_only=True)
    """Further norms, biases and sinks: counted, but too small to time or to split."""
    residual: Residual | None = field(default=None, kw_only=True)
    """None if the branch's output is simply added to its input."""
    stored: tuple[tuple[str, Dtype | None], ...] = field(default=(), kw_only=True)
    """The checkpoint's dtype for each matrix, and for ROUTED. It is None where no known quantisation decides it."""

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

    @property
    def residual_width(self) -> int:
        """The elements that a token carries from one branch to the next."""
        return self.hidden * (self.residual.streams if isinstance(self.residual, HyperConnection) else 1)

    def unquantised_params(self) -> int:
        return self.hidden + self.small_params + (self.residual.params(self.hidden) if self.residual else 0)

    def routed_params(self, *, active: bool = False) -> int:
        return 0

    def kv_elements(self, context: int) -> int:
        return 0

    def fixed_format_bytes(self, context: int) -> int:
        """What a sequence caches in a format of its own, whatever the KV dtype."""
        return 0

    def cache_bytes(self, context: int, kv: Dtype) -> float:
        return self.kv_elements(context) * kv.element_bytes + self.fixed_format_bytes(context)

    def checkpoint_parts(self, experts: Collection[int]) -> dict[str, list[list[str]]]:
        """For each matrix, the spellings of each of its parts. `experts` are those that a checkpoint names."""
        return {name: self._spell(name) for name in self.matrices() if name in self.checkpoint_names}

    def _spell(self, matrix: str) -> list[list[str]]:
        parts = (self.checkpoint_names[matrix], *self.fused_names.get(matrix, ()))
        return [[f"{module}.{name}" for module in self.checkpoint_modules for name in part] for part in parts]

    def unfused_matrices(self) -> Iterator[tuple[str, Matrix]]:
        """The shapes that a checkpoint scales in blocks, each with the name of the matrix that it is part of."""
        yield from self.matrices().items()

    def stored_dtype(self, name: str) -> Dtype | None:
        return next((dtype for matrix, dtype in self.stored if matrix == name), None)

    def dtype(self, name: str, precision: Precision) -> Dtype:
        return precision.run_dtype(self.stored_dtype(name), routed=name == ROUTED)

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
