"""How a family of kernels, or a serving engine, declares the constants that are fitted for it."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal

Scope = Literal["architecture", "engine", "all"]


def fitted(default: float, low: float, high: float) -> Any:
    """A positive constant: where a fit starts and is gently held, and the limits of what is physical."""
    return field(default=default, metadata={"limits": (low, high)})


@dataclass(frozen=True)
class Fitted:
    """Subclasses are frozen dataclasses of `fitted` fields, whose names are physical and end in their unit."""

    family: ClassVar[str]
    scope: ClassVar[Scope] = "architecture"
    """What one set of values belongs to. It is never a model, a GPU or a row."""

    @classmethod
    def limits(cls) -> dict[str, tuple[float, float]]:
        return {each.name: each.metadata["limits"] for each in fields(cls)}
