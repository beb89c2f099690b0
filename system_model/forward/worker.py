"""One copy of a model laid out on GPUs, and what each of them must hold."""

from collections import Counter
from functools import cached_property
from math import ceil
from typing import NamedTuple

from ...common.errors import InputError
from ..constants.assumed_serving import ACTIVATION_BUFFERS, PREFILL_CHUNK_TOKENS
from ..costs.device import Device
from ..models.dtypes import ACTIVATION_BYTES, BF16, Precision
from ..models.model import Model
from ..models.sublayer import Split, Sublayer
from ..workloads.workload import Workload
from .layout import Layout
from .shard import Shard


class Memory(NamedTuple):
    """Bytes on one GPU."""

    weights: float
    kv_cache: float
    activations: float


class Worker:
    """Checks the layout and shards the model once; any number of steps can then be priced."""

    def __init__(self, model: Model, device: Device, precision: Precision, layout: Layout) -> None:
        if layout.pp > len(model.layers):
            raise InputError(f"pp = {layout.pp} exceeds the model's {len(model.layers)} layers")
        if layout.ep > 1 and not model.has_experts:
            raise InputError(f"ep = {layout.ep} needs experts, and {model.name} has none")
        self.model, self.device, self.precision, self.layout = model, device, precision, layout
        self._split = split = Split(layout.tp, layout.moe_tp, layout.ep)
        self._shard_of = {sublayer: sublayer.shard(split) for sublayer in model.sublayers}
        self._sublayers = [(self._shard_of[sublayer], count) for sublayer, count in model.sublayers.items()]
        self._stages = [self._stage(index) for index in range(layout.pp)]
        self._bytes_by_context: dict[int, list[tuple[float, float]]] = {}

    @cached_property
    def shards(self) -> list[tuple[Shard, int]]:
        """Each distinct sublayer, and how many the model has of it."""
        return [(self._shard(layer), count) for layer, count in self._sublayers]

    @cached_property
    def draft_shards(self) -> list[tuple[Shard, int]]:
        """The first multi-token prediction module. Without one, a drafter like the model's last layer."""
        layer = self.model.draft_layers[0] if self.model.draft_layers else self.model.layers[-1]
        return [(self._shard(sublayer.shard(self._split)), 1) for sublayer in layer]

    def memory(self, workload: Workload) -> Memory:
        """The fullest GPU's memory, with room for every sequence to reach its full length."""
        sequences = ceil(workload.concurrency / self.layout.attn_dp)
        step_tokens = min(workload.isl, PREFILL_CHUNK_TOKENS) + sequences
        activations = step_tokens * self.model.hidden * ACTIVATION_BYTES * ACTIVATION_BUFFERS
        stages = self._stage_bytes(workload.isl + workload.osl)
        return max([Memory(weights, sequences * cache, activations) for weights, cache in stages], key=sum)

    def fits(self, workload: Workload) -> bool:
        return sum(self.memory(workload)) <= self.device.usable_memory_bytes

    def _stage_bytes(self, context: int) -> list[tuple[float, float]]:
        """Each stage's weights, and one sequence's cache there. A search asks for the same contexts at every load."""
        if context not in self._bytes_by_context:
            self._bytes_by_context[context] = [
                (weights, sum(count * shard.cache_bytes(context, self.precision.kv) for shard, count in shards))
                for weights, shards in self._stages
            ]
        return self._bytes_by_context[context]

    def _shard(self, layer: Sublayer) -> Shard:
        # Without attention DP every GPU already has every token, and the branch's all-reduce combines the experts.
        return Shard(layer, self._split, self.precision, exchanges_tokens=self.layout.attn_dp > 1)

    def _stage(self, index: int) -> tuple[float, list[tuple[Sublayer, int]]]:
        """A pipeline stage's weight bytes on each GPU, and its shards."""
        model, stages = self.model, self.layout.pp
        if stages == 1:
            shards, tables = self._sublayers, 1 if model.tied_embeddings else 2
        else:
            depth = len(model.layers)
            layers = model.layers[depth * index // stages : depth * (index + 1) // stages]
            counts = Counter(sublayer for layer in layers for sublayer in layer)
            shards = [(self._shard_of[sublayer], count) for sublayer, count in counts.items()]
            tables = 1 if index in (0, stages - 1) else 0
        weights = sum(count * shard.weight_bytes(self.precision) for shard, count in shards)
        return weights + tables * model.vocabulary_shard(self.layout.tp) * model.hidden * BF16.element_bytes, shards
