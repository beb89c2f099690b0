"""A steady load of requests, which are equal unless their lengths have a tail."""

from dataclasses import dataclass
from math import ceil

from .tail import Tail


@dataclass(frozen=True)
class Workload:
    isl: int
    osl: int
    """With a `tail`, these two are its means, rounded."""
    concurrency: int
    """Requests in flight on the whole worker; a new one arrives as soon as one ends."""
    tail: Tail | None = None

    @property
    def full_context(self) -> int:
        """The tokens that the mean request in flight will have at its end."""
        return ceil(self.tail.running_isl + self.tail.running_osl) if self.tail else self.isl + self.osl

    @property
    def longest(self) -> int:
        return self.tail.longest if self.tail else self.isl + self.osl

    def prompts(self, concurrency: int) -> "Workload":
        """What a worker that only prefills holds."""
        return Workload(self.isl, 1, concurrency, self.tail and self.tail.of_prompts())
