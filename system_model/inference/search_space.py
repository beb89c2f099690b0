"""The layouts and batch sizes that a sweep tries."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from ...common.errors import InputError
from ..constants.search import (
    BATCH_LADDER,
    LEAST_TOKENS_PER_SWEPT_CP_GPU,
    MAX_SWEPT_BATCH,
    RACK_FILLING_STAGES,
    SWEEP_CP,
    SWEEP_DEEP_PP,
    SWEEP_PP,
    SWEEP_STAGE_GPUS,
    SWEEP_TP,
)
from ..costs.device import Device
from ..costs.settings import EngineSettings
from ..forward.layout import Layout
from ..forward.settings import WorkerSettings
from ..forward.worker import Worker
from ..models.dtypes import Precision
from ..models.model import Model
from ..workloads.tail import Tail
from ..workloads.workload import Workload


@dataclass(frozen=True)
class SearchSpace:
    """The workers of one model on one kind of GPU."""

    model: Model
    device: Device
    precision: Precision
    settings: WorkerSettings
    cp: int | None = None
    """None searches it."""

    def workers(self, gpus: int, isl: int, osl: int, tail: Tail | None = None) -> list[Worker]:
        """Every legal layout on up to `gpus` GPUs that has room for one request, and cuts no scale block."""
        found, one = [], Workload(isl, osl, 1, tail)
        for layout in self._layouts(gpus, one):
            with suppress(InputError):
                worker = Worker(self.model, self.device, self.precision, layout, self.settings)
                if worker.fits(one) and not worker.cut_scale_blocks:
                    found.append(worker)
        return found

    def refusal(self, gpus: int) -> InputError:
        """Why there is no worker."""
        if self.cp and self.cp > gpus:
            return InputError(f"context parallelism over {self.cp} GPUs needs more than the {gpus} that there are")
        device = self.device
        settings = vars(device.settings.group(EngineSettings)) | {"cp": self.cp}
        settings |= {name: getattr(self.settings, name) or None for name in ("chunk_tokens", "redundant_experts")}
        given = " and ".join(f"{name} = {value:g}" for name, value in settings.items() if type(value) in (int, float))
        return InputError(
            f"{self.model.name} in {self.precision.weights.name} does not fit in memory on {gpus} {device.name} of "
            f"{device.memory_bytes / 1e9:,.1f} GB each, with {given or f'the defaults of {device.settings.engine}'}"
        )

    def _layouts(self, gpus: int, requests: Workload) -> Iterator[Layout]:
        """Which of them are tried never depends on `gpus`, except that they must fit in them."""
        isl, context = requests.isl, requests.full_context
        useful_cp = [cp for cp in SWEEP_CP if cp == 1 or context >= cp * LEAST_TOKENS_PER_SWEPT_CP_GPU]
        for cp, tp in product([self.cp] if self.cp else useful_cp, SWEEP_TP):
            # A deep pipeline pays only if a prompt has a chunk for each stage.
            depths = [*SWEEP_PP, *(pp for pp in SWEEP_DEEP_PP if isl >= pp * self.settings.chunk_for(cp))]
            for attn_dp, pp in product(self._ranks(tp, cp), depths):
                stage_gpus = tp * cp * attn_dp
                if stage_gpus * pp <= gpus and (pp == 1 or attn_dp.bit_count() == 1):
                    # Experts are whole, or sliced as the attention is.
                    for ep in sorted({cp * attn_dp, stage_gpus}) if self.model.has_experts else [1]:
                        yield Layout(tp, pp, attn_dp, ep, cp)

    def _ranks(self, tp: int, cp: int) -> list[int]:
        if not self.model.has_experts:  # it gains nothing from attention DP that separate workers would not give
            return [1]
        ranks = {1 << power for power in range(max(SWEEP_STAGE_GPUS // (tp * cp), 1).bit_length())}
        if tp == 1:
            ranks |= {gpus // cp for gpus in RACK_FILLING_STAGES if gpus % cp == 0 and gpus <= self.device.domain_gpus}
        return sorted(ranks)


def candidate_loads(worker: Worker, isl: int, osl: int, tail: Tail | None = None) -> Iterator[Workload]:
    """Rising concurrencies that fit in memory, with the same batch on every rank."""
    for batch in BATCH_LADDER:
        workload = Workload(isl, osl, batch * worker.layout.attn_dp, tail)
        if batch > MAX_SWEPT_BATCH or not worker.fits(workload):
            return
        yield workload
