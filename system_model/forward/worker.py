"""One copy of a model laid out on GPUs, and what each of them must hold."""

from collections import Counter
from functools import cached_property
from math import ceil

from ...common.errors import InputError
from ..constants.assumed_serving import ACTIVATION_BUFFERS, PREFILL_CHUNK_TOKENS
from ..costs.device import Device
from ..models.dtypes import ACTIVATION_BYTES, BF16, Precision
from ..models.model import Model
from ..models.sublayer import ROUTED, Split, Sublayer
from ..workloads.workload import Workload
from .layout import Layout
from .memory import Memory, fill_memory
from .shard import Shard


class Worker:
    """Checks the layout and shards the model once; any number of steps can then be priced."""

    def __init__(self, model: Model, device: Device, precision: Precision, layout: Layout) -> None:
        if layout.pp > len(model.layers):
            raise InputError(f"pp = {layout.pp} exceeds the model's {len(model.layers)} layers")
        if layout.ep > 1 and not model.has_experts:
            raise InputError(f"ep = {layout.ep} needs experts, and {model.name} has none")
        self.model, self.device, self.precision, self.layout = model, device, precision, layout
        self.chunk_tokens = PREFILL_CHUNK_TOKENS
        """The most prompt tokens in one attention-DP rank's step."""
        self._split = split = Split(layout.tp, layout.moe_tp, layout.ep)
        self._shard_of = {sublayer: sublayer.shard(split) for sublayer in model.sublayers}
        self._sublayers = [(self._shard_of[sublayer], count) for sublayer, count in model.sublayers.items()]
        self.head_dtype = precision.run_dtype(model.stored_head)
        self._stages = [self._stage(index) for index in range(layout.pp)]
        self._bytes_by_context: dict[int, tuple[Memory, float]] = {}

    @cached_property
    def shards(self) -> list[tuple[Shard, int]]:
        """Each distinct sublayer, and how many the model has of it."""
        return [(self._shard(layer), count) for layer, count in self._sublayers]

    @cached_property
    def draft_shards(self) -> list[tuple[Shard, int]]:
        """The first multi-token prediction module. Without one, a drafter like the model's last layer."""
        layer = self.model.draft_layers[0] if self.model.draft_layers else self.model.layers[-1]
        return [(self._shard(sublayer.shard(self._split)), 1) for sublayer in layer]

    @cached_property
    def cut_scale_blocks(self) -> str:
        """A sentence on the first matrix whose slices would cut its scale blocks, or "" if there is none."""
        for whole, shard in self._shard_of.items():
            for (name, matrix), (_, sliced) in zip(whole.unfused_matrices(), shard.unfused_matrices(), strict=True):
                dtype = whole.dtype(name, self.precision)
                for size, slice_size, block in zip(matrix, sliced, dtype.block, strict=True):
                    if slice_size < size and slice_size % block:
                        what = "the routed experts" if name == ROUTED else f"the {name} projection"
                        return (
                            f"On {self.layout}, slices of {slice_size} in {what} cut {dtype.name}'s scale blocks of "
                            f"{block}. Engines refuse such a layout, or must pad or quantise the weights again."
                        )
        return ""

    def memory(self, workload: Workload) -> Memory:
        """The fullest GPU's memory, with room for every sequence to reach its full length."""
        filled, sequence_bytes = self._fullest_stage(workload.isl + workload.osl)
        return filled._replace(kv_cache=ceil(workload.concurrency / self.layout.attn_dp) * sequence_bytes)

    def filled_memory(self, context: int) -> Memory:
        """The same GPU's memory with all the cache that the engine would make."""
        return self._fullest_stage(context)[0]

    def sequence_bytes(self, context: int) -> float:
        """One sequence's cache on that GPU."""
        return self._fullest_stage(context)[1]

    def room(self, context: int) -> float:
        """How many sequences of this length one attention-DP rank's cache holds."""
        return _room(*self._fullest_stage(context))

    def fits(self, workload: Workload) -> bool:
        return ceil(workload.concurrency / self.layout.attn_dp) <= self.room(workload.isl + workload.osl)

    def _fullest_stage(self, context: int) -> tuple[Memory, float]:
        """The stage with room for the fewest sequences. A search asks for the same contexts at every load."""
        if context not in self._bytes_by_context:
            stages = [
                (filled, sum(count * shard.cache_bytes(context, self.precision.kv) for shard, count in shards))
                for filled, shards in self._stages
            ]
            self._bytes_by_context[context] = min(stages, key=lambda stage: _room(*stage))
        return self._bytes_by_context[context]

    def _shard(self, layer: Sublayer) -> Shard:
        # Without attention DP every GPU already has every token, and the branch's all-reduce combines the experts.
        return Shard(layer, self._split, self.precision, exchanges_tokens=self.layout.attn_dp > 1)

    def _stage(self, index: int) -> tuple[Memory, list[tuple[Sublayer, int]]]:
        """The filled memory of each GPU of a pipeline stage, and the stage's shards."""
        model, stages, shards = self.model, self.layout.pp, self._sublayers
        if stages > 1:
            depth = len(model.layers)
            layers = model.layers[depth * index // stages : depth * (index + 1) // stages]
            counts = Counter(sublayer for layer in layers for sublayer in layer)
            shards = [(self._shard_of[sublayer], count) for sublayer, count in counts.items()]
        weights = sum(count * shard.weight_bytes(self.precision) for shard, count in shards)
        table = model.vocabulary_shard(self.layout.tp) * model.hidden
        if index == 0:
            weights += table * BF16.element_bytes
        if index == stages - 1 and (stages > 1 or not model.tied_embeddings):
            weights += table * self.head_dtype.element_bytes
        # An engine sizes its cache after a trial of its largest step, whatever the prompts will be.
        activations = PREFILL_CHUNK_TOKENS * model.hidden * ACTIVATION_BYTES * ACTIVATION_BUFFERS
        return fill_memory(self.device, self.layout.gpus, weights, activations), shards


def _room(filled: Memory, sequence_bytes: float) -> float:
    return filled.kv_cache / max(sequence_bytes, 1)
