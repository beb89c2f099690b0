"""One copy of a model laid out on GPUs, and what each of them must hold."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import NamedTuple

from ...common.errors import InputError
from ..costs.device import Device
from ..dtypes import ACTIVATION_BYTES, BF16, Dtype, Precision
from ..models.layers import ROUTED, Model, Split, Sublayer


@dataclass(frozen=True)
class Layout:
    """A worker has tp x attn_dp x pp GPUs. A stage's tp x attn_dp share its experts as moe_tp x ep."""

    tp: int = 1
    pp: int = 1
    attn_dp: int = 1
    ep: int = 1
    moe_tp: int = field(init=False)
    gpus: int = field(init=False)

    def __post_init__(self) -> None:
        if self.stage_gpus % self.ep:
            raise InputError(f"ep = {self.ep} must divide tp x attn_dp = {self.tp} x {self.attn_dp}")
        object.__setattr__(self, "moe_tp", self.stage_gpus // self.ep)
        object.__setattr__(self, "gpus", self.stage_gpus * self.pp)

    @property
    def stage_gpus(self) -> int:
        return self.tp * self.attn_dp

    def __str__(self) -> str:
        ways = {"TP": self.tp, "DP": self.attn_dp, "PP": self.pp, "EP": self.ep}
        names = " ".join(f"{name}{count}" for name, count in ways.items() if count > 1)
        return f"{self.gpus} GPUs ({names})" if names else "1 GPU"


@dataclass(frozen=True)
class Workload:
    isl: int
    osl: int
    concurrency: int
    """Requests in flight on the whole worker; a new one arrives as soon as one ends."""

    def per_rank(self, layout: Layout) -> int:
        """The sequences of the fullest attention-DP rank."""
        return ceil(self.concurrency / layout.attn_dp)


class Memory(NamedTuple):
    """Bytes on one GPU."""

    weights: float
    kv_cache: float
    activations: float


class Part(NamedTuple):
    """One GPU's shard of a sublayer, with what each step would otherwise work out again."""

    shard: Sublayer
    repeats: int
    matmuls: dict[str, tuple[int, int, Dtype]]
    """By name: inputs, outputs, and the weights' dtype."""
    expert_dtype: Dtype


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
        self.shards = [(self._shard_of[sublayer], count) for sublayer, count in model.sublayers.items()]
        self.vocabulary_shard = ceil(model.vocabulary / layout.tp)
        self._stages = [self._stage(index) for index in range(layout.pp)]

    @cached_property
    def parts(self) -> list[Part]:
        return [self._part(shard, count) for shard, count in self.shards]

    @cached_property
    def draft_parts(self) -> list[Part]:
        """The first multi-token prediction module. Without one, a drafter like the model's last layer."""
        layer = self.model.draft_layers[0] if self.model.draft_layers else self.model.layers[-1]
        return [self._part(sublayer.shard(self._split), 1) for sublayer in layer]

    def memory(self, workload: Workload) -> Memory:
        """On the fullest GPU, with room for every sequence to reach its full length."""
        constants = self.device.constants
        sequences, context = workload.per_rank(self.layout), workload.isl + workload.osl
        step_tokens = min(workload.isl, constants.prefill_chunk_tokens) + sequences
        activations = step_tokens * self.model.hidden * ACTIVATION_BYTES * constants.activation_buffers
        stages = []
        for weights, shards in self._stages:
            cache = sum(count * shard.cache_bytes(context, self.precision.kv) for shard, count in shards)
            stages.append(Memory(weights, sequences * cache, activations))
        return max(stages, key=sum)

    def fits(self, workload: Workload) -> bool:
        return sum(self.memory(workload)) <= self.device.usable_memory_bytes

    def _part(self, shard: Sublayer, repeats: int) -> Part:
        matmuls = {
            name: (m.inputs, m.outputs, shard.dtype(name, self.precision)) for name, m in shard.matrices().items()
        }
        return Part(shard, repeats, matmuls, shard.dtype(ROUTED, self.precision))

    def _stage(self, index: int) -> tuple[float, list[tuple[Sublayer, int]]]:
        """A pipeline stage's weight bytes on each GPU, and its shards."""
        model, stages = self.model, self.layout.pp
        if stages == 1:
            shards, tables = self.shards, 1 if model.tied_embeddings else 2
        else:
            depth = len(model.layers)
            layers = model.layers[depth * index // stages : depth * (index + 1) // stages]
            counts = Counter(sublayer for layer in layers for sublayer in layer)
            shards = [(self._shard_of[sublayer], count) for sublayer, count in counts.items()]
            tables = index in (0, stages - 1)
        weights = sum(count * shard.weight_bytes(self.precision) for shard, count in shards)
        return weights + tables * self.vocabulary_shard * model.hidden * BF16.element_bytes, shards
