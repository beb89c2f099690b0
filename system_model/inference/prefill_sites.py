"""Prefill pools of different GPUs that feed one decode pool."""

from ..costs.numbers import Number
from .pools import PrefillPool


def side_by_side(*kinds: tuple[PrefillPool, Number]) -> PrefillPool:
    """Some workers of each kind, as if they were one worker.

    Prompts are dealt in proportion to the rates. The latency is the slower kind's, so that a limit holds for both.
    """
    slowest = max((pool for pool, _ in kinds), key=lambda pool: pool.latency_s)
    return slowest._replace(
        requests_per_s=sum(pool.requests_per_s * workers for pool, workers in kinds),
        gpus=sum(pool.gpus * workers for pool, workers in kinds),
    )
