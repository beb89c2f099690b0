"""A GPU's watts, as a further column of the tables of kernels and of serving runs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ...constants.calibration_file import Calibration
from ...constants.fitted_energy import Energy, Mxfp8Kernels
from ...constants.fitting import KERNEL_POWER_WEIGHT
from ...costs.cost import Cost
from ...costs.energy import Work
from ...inference.stacking import stack
from ...models.dtypes import Dtype
from ...power.draw import PowerModel, power_model, serving_power
from .kind import Context, MeteredKind, Predictor, TableKind
from .serving import LoopKind
from .serving_workers import Workers

WATTS = "gpu_power_w"

_Watts = Callable[[Calibration], Any]


class PowerKind(TableKind[Any]):
    """The watts of the rows of another kind, whose times are taken as they are fitted."""

    measured = (WATTS,)
    fits = (Energy, Mxfp8Kernels)

    def __init__(self, timed: TableKind) -> None:
        self.timed = timed
        vars(self).update(name=f"{timed.name}_power", row=timed.row, runs_steps=timed.runs_steps)

    def fold(self, row: Any) -> Hashable:
        return self.timed.fold(row)

    def with_times(self, rows: Sequence[Any], context: Context) -> tuple[Predictor, Predictor]:
        return self.timed.prepare(rows, context), self.prepare(rows, context)


def _predictor(groups: list[tuple[list[int], _Watts]]) -> Predictor:
    def predict(calibration: Calibration) -> np.ndarray:
        watts = np.empty((sum(len(places) for places, _ in groups), 1))
        for places, watts_of in groups:
            watts[places, 0] = watts_of(calibration)
        return watts

    return predict


class KernelPower(PowerKind):
    """One kernel in a loop. Its fitted time already holds what the limit did to it."""

    timed: MeteredKind

    def prepare(self, rows: Sequence[Any], context: Context) -> Predictor:
        def of_batch(columns: Any) -> _Watts:
            device = context.device(columns.gpu, engine=self.timed.engine)
            cost = self.timed.cost(device, columns)
            work = self.timed.work(device, columns)
            return lambda calibration: _looped_w(power_model(device.with_calibration(calibration)), work, cost)

        return _predictor([(places, of_batch(columns)) for places, columns in self.timed.batches(rows)])

    def weights(self, row: Any) -> tuple[float, ...]:
        return (KERNEL_POWER_WEIGHT,)


def _looped_w(power: PowerModel, work: Work, cost: Cost) -> np.ndarray:
    busy_share = (cost.clocked_share > 0) * cost.busy_s / cost.seconds
    return np.minimum(power.idle_w + sum(power.draw(work, cost.seconds, busy_share)), power.limit_w)


class ServingPower(PowerKind):
    timed: LoopKind

    def prepare(self, rows: Sequence[Any], context: Context) -> Predictor:
        return self.with_times(rows, context)[1]

    def with_times(self, rows: Sequence[Any], context: Context) -> tuple[Predictor, Predictor]:
        """Each row's steps are priced once for both."""
        workers, places = Workers(context), defaultdict(list)
        prices = [self.timed.price(row, workers) for row in rows]
        for index, row in enumerate(rows):
            places[row.gpu, row.engine, workers.weights_of(row)].append(index)

        def of_batch(at: list[int], weights: Dtype) -> _Watts:
            like, priced = rows[at[0]], stack([prices[n] for n in at])

            def watts(calibration: Calibration) -> Any:
                device = context.device(like.gpu, calibration, like.engine)
                return self.timed.watts(priced, device.engine, calibration, like, serving_power(device, weights))

            return watts

        groups = [(at, of_batch(at, weights)) for (_, _, weights), at in places.items()]
        return self.timed.predictor(rows, prices, context), _predictor(groups)


class WithPower(TableKind[Any]):
    """A table as it is read and predicted: its times, and then its watts. A fit takes the two apart."""

    def __init__(self, power: PowerKind) -> None:
        self.parts = timed, _ = power.timed, power
        shared = {name: getattr(timed, name) for name in ("name", "row", "fills_memory", "runs_steps")}
        vars(self).update(shared, measured=(*timed.measured, WATTS))

    def prepare(self, rows: Sequence[Any], context: Context) -> Predictor:
        predictors = self.parts[1].with_times(rows, context)
        return lambda calibration: np.hstack([predict(calibration) for predict in predictors])

    def fold(self, row: Any) -> Hashable:
        return self.parts[0].fold(row)

    def notes(self, rows: Sequence[Any]) -> Iterable[str]:
        return self.parts[0].notes(rows)
