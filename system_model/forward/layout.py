"""How the GPUs of a worker share a model."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.errors import InputError


@dataclass(frozen=True)
class Layout:
    """A worker has tp x cp x attn_dp x pp GPUs. A stage's tp x cp x attn_dp share its experts as moe_tp x ep."""

    tp: int = 1
    pp: int = 1
    attn_dp: int = 1
    ep: int = 1
    cp: int = 1
    moe_tp: int = field(init=False)
    gpus: int = field(init=False)

    def __post_init__(self) -> None:
        if self.stage_gpus % self.ep:
            name, factor = (" x cp", f" x {self.cp}") if self.cp > 1 else ("", "")
            raise InputError(f"ep = {self.ep} must divide tp{name} x attn_dp = {self.tp}{factor} x {self.attn_dp}")
        object.__setattr__(self, "moe_tp", self.stage_gpus // self.ep)
        object.__setattr__(self, "gpus", self.stage_gpus * self.pp)

    @property
    def stage_gpus(self) -> int:
        return self.tp * self.cp * self.attn_dp

    def __str__(self) -> str:
        degrees = {"TP": self.tp, "CP": self.cp, "DP": self.attn_dp, "PP": self.pp, "EP": self.ep}
        names = " ".join(f"{name}{count}" for name, count in degrees.items() if count > 1)
        return f"{self.gpus} GPUs ({names})" if names else "1 GPU"


class ParallelDegrees(NamedTuple):
    """A layout as a user asks for it. None leaves a degree to be chosen."""

    tp: int | None = None
    pp: int | None = None
    attn_dp: int | None = None
    ep: int | None = None
    cp: int | None = None

    @property
    def fixes_gpus(self) -> bool:
        """EP or CP alone leaves the other degrees to be chosen."""
        return bool(self.tp or self.pp or self.attn_dp)


def degrees_of(layout: Layout, prefix: str = "") -> dict[str, int]:
    """The options that ask for this layout."""
    return {prefix + name: getattr(layout, name) for name in ParallelDegrees._fields}
