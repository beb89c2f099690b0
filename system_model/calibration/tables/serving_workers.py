"""The worker that a row of a serving table describes."""

from collections.abc import Hashable

from ....common.errors import InputError
from ...forward.layout import ParallelDegrees
from ...forward.placement import build_worker
from ...forward.precision import choose_precision, precision_notes
from ...forward.settings import WorkerSettings
from ...forward.worker import Worker
from ...models.dtypes import BF16, FP8, Dtype
from ...models.model import Model
from .kind import Context
from .serving_rows import DisaggregatedRow, EngineRow, LoopRow, LoopRowT

_AS_IF_IT_FITTED = "Those rows are priced as if all their requests did."
_TUNED_CACHE = "Rows with no kv_dtype are taken to cache in FP8 where their load overflows the engine's default, BF16."


class Workers:
    """Builds each distinct worker of a table once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._built: dict[Hashable, Worker] = {}

    def with_likely_cache(self, row: LoopRowT, pool: str, users: float) -> LoopRowT:
        """Benchmarks are tuned, so a quantised model whose `users` overflow a BF16 cache had an FP8 one."""
        if row.kv_dtype is None and (worker := self._build(row, pool)).precision.kv == BF16:
            room = worker.room(int(row.context * (1 - row.length_spread / 2))) * worker.layout.attn_dp
            if room < users and worker.precision.weights.mode != BF16.mode:
                self._context.note(worker.model, _TUNED_CACHE)
                return row.model_copy(update={"kv_dtype": FP8.name})
        return row

    def of(self, row: EngineRow, pool: str = "") -> Worker:
        worker = self._build(row, pool)
        self._context.saw_context(worker.model, row.context)
        if worker.room(row.context) < 1:
            where = f"{worker.layout} of {worker.device.name} in {worker.precision.weights.name}"
            self._context.note(worker.model, f"Warning: not one request fits in memory on {where}. {_AS_IF_IT_FITTED}")
        return worker

    def weights_of(self, row: LoopRow) -> Dtype:
        """The format that the row's dense weights run in."""
        return self._build(row, "decode_" if isinstance(row, DisaggregatedRow) else "").precision.weights

    def _dtypes(self, row: EngineRow, model: Model) -> list[str | None]:
        """Sources write fp8 for any checkpoint in FP8, and an engine runs that with the scales that it has."""
        named, own = [row.gemm_dtype, row.moe_dtype], model.checkpoint_dtype
        if FP8.name not in named or not own or own.name != "fp8_block":
            return named
        self._context.note(model, "Rows in fp8 are taken to run the checkpoint's own fp8_block.")
        return [own.name if name == FP8.name else name for name in named]

    def _build(self, row: EngineRow, pool: str) -> Worker:
        degrees = [getattr(row, pool + name, 1) for name in ("tp", "pp", "attn_dp", "moe_tp", "moe_ep")]
        drafts = bool(row.spec_tokens)
        key = (drafts, row.gpu, row.engine, row.model, row.gemm_dtype, row.moe_dtype, row.kv_dtype, *degrees)
        if key not in self._built:
            tp, pp, attn_dp, moe_tp, ep = degrees
            model, device = self._context.model(row.model), self._context.device(row.gpu, engine=row.engine)
            dense, routed = self._dtypes(row, model)
            precision = choose_precision(model, device, dense, routed, row.kv_dtype)
            if not model.has_experts:
                ep = 1
            elif moe_tp and not ep:
                ep = max(tp * attn_dp // moe_tp, 1)
            elif moe_tp and moe_tp * ep != tp * attn_dp:
                raise InputError(f"moe_tp x moe_ep = {moe_tp} x {ep} must equal tp x attn_dp = {tp} x {attn_dp}")
            asked, settings = ParallelDegrees(tp, pp, attn_dp, ep), WorkerSettings(drafts=drafts)
            self._built[key] = worker = build_worker(model, device, precision, asked, settings)
            self._context.note(model, *precision_notes(model, device, precision), worker.cut_scale_blocks)
        return self._built[key]
