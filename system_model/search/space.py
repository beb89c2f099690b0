"""The layouts and batch sizes that a sweep tries."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from ...common.errors import InputError
from ..costs.device import Device
from ..dtypes import Precision
from ..inference.worker import Layout, Worker, Workload
from ..models.layers import Model

_TENSOR_WAYS = (1, 2, 4, 8, 16)
_PIPELINE_WAYS = (1, 2, 4)
_WIDEST_STAGE_GPUS = 128
_BATCHES = sorted({n << power for n in (1, 3) for power in range(13)})


def workers(model: Model, device: Device, precision: Precision, gpus: int, isl: int, osl: int) -> list[Worker]:
    """Every legal layout on up to `gpus` GPUs that has room for one request."""
    found = []
    # A dense model gains nothing from attention DP that separate workers would not give.
    ranks = [1 << power for power in range(_WIDEST_STAGE_GPUS.bit_length())] if model.has_experts else [1]
    for tp, attn_dp, pp in product(_TENSOR_WAYS, ranks, _PIPELINE_WAYS):
        stage_gpus = tp * attn_dp
        if stage_gpus * pp > gpus or stage_gpus > _WIDEST_STAGE_GPUS:
            continue
        # Experts are whole, or sliced as the attention is.
        for ep in sorted({attn_dp, stage_gpus}) if model.has_experts else [1]:
            with suppress(InputError):
                worker = Worker(model, device, precision, Layout(tp, pp, attn_dp, ep))
                if worker.fits(Workload(isl, osl, 1)):
                    found.append(worker)
    return found


def loads(worker: Worker, isl: int, osl: int) -> Iterator[Workload]:
    """Rising concurrencies that fit in memory, with the same batch on every rank."""
    for batch in _BATCHES:
        workload = Workload(isl, osl, batch * worker.layout.attn_dp)
        if not worker.fits(workload):
            return
        yield workload
