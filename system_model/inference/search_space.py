"""The layouts and batch sizes that a sweep tries."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from ...common.errors import InputError
from ..constants.search import BATCH_LADDER, MAX_SWEPT_BATCH, SWEEP_PP, SWEEP_STAGE_GPUS, SWEEP_TP
from ..costs.device import Device
from ..costs.settings import EngineSettings
from ..forward.layout import Layout
from ..forward.worker import Worker
from ..models.dtypes import Precision
from ..models.model import Model
from ..workloads.workload import Workload


def candidate_workers(
    model: Model, device: Device, precision: Precision, gpus: int, isl: int, osl: int
) -> list[Worker]:
    """Every legal layout on up to `gpus` GPUs that has room for one request, and cuts no scale block."""
    found = []
    # A dense model gains nothing from attention DP that separate workers would not give.
    ranks = [1 << power for power in range(SWEEP_STAGE_GPUS.bit_length())] if model.has_experts else [1]
    for tp, attn_dp, pp in product(SWEEP_TP, ranks, SWEEP_PP):
        stage_gpus = tp * attn_dp
        if stage_gpus * pp > gpus or stage_gpus > SWEEP_STAGE_GPUS:
            continue
        # Experts are whole, or sliced as the attention is.
        for ep in sorted({attn_dp, stage_gpus}) if model.has_experts else [1]:
            with suppress(InputError):
                worker = Worker(model, device, precision, Layout(tp, pp, attn_dp, ep))
                if worker.fits(Workload(isl, osl, 1)) and not worker.cut_scale_blocks:
                    found.append(worker)
    return found


def candidate_loads(worker: Worker, isl: int, osl: int) -> Iterator[Workload]:
    """Rising concurrencies that fit in memory, with the same batch on every rank."""
    for batch in BATCH_LADDER:
        workload = Workload(isl, osl, batch * worker.layout.attn_dp)
        if batch > MAX_SWEPT_BATCH or not worker.fits(workload):
            return
        yield workload


def does_not_fit(model: Model, device: Device, precision: Precision, gpus: int) -> InputError:
    settings = vars(device.settings.group(EngineSettings))
    given = " and ".join(
        f"{name} = {value:g}" for name, value in settings.items() if name != "launch" and value is not None
    )
    return InputError(
        f"{model.name} in {precision.weights.name} does not fit in memory on {gpus} {device.name} of "
        f"{device.memory_bytes / 1e9:,.1f} GB each, with {given or f'the defaults of {device.settings.engine}'}"
    )
