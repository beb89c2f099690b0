"""The parameters that the golden model, the RTL and the bench share."""

from dataclasses import dataclass

from bit2rack import InputError
from bit2rack.block import by_preset


@dataclass(frozen=True, kw_only=True)
class AmaxParameters:
    lanes: int = 8
    """The values in one beat."""

    def __post_init__(self) -> None:
        if self.lanes not in (2, 4, 8, 16):
            raise InputError(f"amax.lanes must be 2, 4, 8 or 16, not {self.lanes}")


# Blackwell Ultra is as Rubin, Blackwell has half the lanes, and Hopper has no such block.
PRESETS = by_preset(AmaxParameters(), {"blackwell": {"lanes": 4}, "hopper": None})
