"""Workers on a system, in one pool or in several."""

from dataclasses import dataclass
from typing import NamedTuple

from ..forward.worker import Worker
from ..hardware.schema import System
from .speculation import Speculation


class Prefillers(NamedTuple):
    """Equal workers that only prefill."""

    system: System
    """As they see it."""
    worker: Worker
    workers: int


class Disaggregation(NamedTuple):
    prefillers: tuple[Prefillers, ...]
    """One pool, or that on a system's prefill GPUs and then that on its main ones."""
    decode_workers: int


@dataclass(frozen=True)
class Deployment:
    system: System
    worker: Worker
    """It prefills and decodes or, with `split`, is one of the decode pool."""
    split: Disaggregation | None
    speculation: Speculation

    @property
    def gpus(self) -> int:
        if self.split is None:
            return self.worker.layout.gpus
        prefill_gpus = sum(each.worker.layout.gpus * each.workers for each in self.split.prefillers)
        return self.worker.layout.gpus * self.split.decode_workers + prefill_gpus
