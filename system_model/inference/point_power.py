"""The watts of a frontier's points, which the search itself does not need."""

from dataclasses import replace
from functools import cache

from ..costs.device import Device
from ..forward.layout import Layout
from ..forward.placement import prefill_system
from ..forward.worker import Worker
from ..hardware.schema import System
from ..workloads.workload import Workload
from .closed_loop import steady_state
from .deployment import Deployment, Disaggregation, Prefillers
from .frontier import Point
from .search_space import SearchSpace
from .speculation import Speculation
from .steady_power import one_pool_power, split_power


class PointPricer:
    """It builds workers on the search's own devices, whose steps are priced already."""

    def __init__(
        self, system: System, space: SearchSpace, prefill_device: Device, requests: Workload, speculation: Speculation
    ) -> None:
        self._system, self._requests, self._speculation = system, requests, speculation
        self._sites = {True: (system, space.device), False: (prefill_system(system), prefill_device)}
        self._worker = cache(
            lambda layout, device: Worker(space.model, device, space.precision, layout, space.settings)
        )

    def with_power(self, point: Point, all_gpus: int) -> Point:
        """The point's rate is over `all_gpus`."""
        worker = self._worker(point.layout, self._sites[True][1])
        deployment = Deployment(self._system, worker, split := self._split(point), self._speculation)
        if split:
            rates = point.tokens_per_s_per_gpu * all_gpus, (point.tpot_ms or 0) / 1e3
            power = split_power(deployment, split, self._requests, 0, *rates)
        else:
            load = replace(self._requests, concurrency=point.concurrency)
            power = one_pool_power(deployment, steady_state(worker, load, speculation=self._speculation))
        return replace(
            point,
            gpu_power_w=power.gpu_power_w,
            tokens_per_joule=power.tokens_per_joule,
            tokens_per_s_per_mw=power.tokens_per_s_per_mw,
        )

    def _split(self, point: Point) -> Disaggregation | None:
        if not point.prefill_layout:
            return None
        pools = [self._prefillers(point.prefill_layout, point.prefill_workers, on_main=point.prefill_on == "main")]
        if point.main_prefill_layout:
            pools.append(self._prefillers(point.main_prefill_layout, point.main_prefill_workers, on_main=True))
        return Disaggregation(tuple(pools), point.workers)

    def _prefillers(self, layout: Layout, workers: int, *, on_main: bool) -> Prefillers:
        system, device = self._sites[on_main]
        return Prefillers(system, self._worker(layout, device), workers)
