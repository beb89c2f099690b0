"""A steady load of equal requests."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    isl: int
    osl: int
    concurrency: int
    """Requests in flight on the whole worker; a new one arrives as soon as one ends."""
