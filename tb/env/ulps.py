"""How far apart two floating-point results are, in steps of their own format."""

from dataclasses import dataclass

from ...common.formats import Format
from ...golden.numbers import decode

FLOATS = "floats"
"""The key under which a model's beat says which of its fields are rounded: a `Floats` for each."""


@dataclass(frozen=True)
class Floats:
    """Each element of a field holds `per_element` numbers, from its bit 0 up."""

    format: Format
    per_element: int = 1

    def shown(self, word: int) -> str:
        codes = [(word >> n * self.format.bits) % (1 << self.format.bits) for n in range(self.per_element)]
        return f"{word:#x} (as {self.format.name}, {' and '.join(f'{x:.6g}' for x in decode(codes, self.format))})"

    def distance(self, wanted: int, got: int) -> int | None:
        """The largest distance among the element's numbers, or None if a kind or an unused bit differs."""
        bits, worst = self.format.bits, 0
        for _ in range(self.per_element):
            (wanted, wanted_code), (got, got_code) = divmod(wanted, 1 << bits), divmod(got, 1 << bits)
            if (steps := ulp_distance(wanted_code, got_code, self.format)) is None:
                return None
            worst = max(worst, steps)
        return worst if wanted == got else None


def ulp_distance(a: int, b: int, fmt: Format) -> int | None:
    """The steps between two codes of an IEEE-like format. Both zeros are one value, as are all NaNs.

    No finite number is near an infinity or a NaN, though their codes are neighbours: that gives None.
    """
    sign = 1 << (fmt.bits - 1)
    magnitudes = a % sign, b % sign
    if min(magnitudes) > fmt.infinity_code:
        return 0
    if max(magnitudes) >= fmt.infinity_code:
        return 0 if a == b else None
    return sum(magnitudes) if (a ^ b) & sign else abs(a - b)
