"""One copy of a model laid out on GPUs, and what each of them must hold."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from math import ceil
from operator import mul

from ...common.errors import InputError
from ..constants.assumed_serving import ACTIVATION_BUFFERS
from ..costs.device import Device
from ..models.dtypes import ACTIVATION_BYTES, BF16, Precision
from ..models.layers.experts import MixtureOfExperts
from ..models.model import Model
from ..models.sublayer import ROUTED, Split, Sublayer
from ..workloads.workload import Workload
from .context_parallel import held_cache_bytes
from .layout import Layout
from .memory import Memory, fill_memory
from .settings import PLAIN_WORKER, WorkerSettings
from .shard import Shard


class Worker:
    """Checks the layout and shards the model once; any number of steps can then be priced."""

    def __init__(
        self,
        model: Model,
        device: Device,
        precision: Precision,
        layout: Layout,
        settings: WorkerSettings = PLAIN_WORKER,
    ) -> None:
        if layout.pp > len(model.layers):
            raise InputError(f"pp = {layout.pp} exceeds the model's {len(model.layers)} layers")
        if layout.ep > 1 and not model.has_experts:
            raise InputError(f"ep = {layout.ep} needs experts, and {model.name} has none")
        self.model, self.device, self.precision, self.layout, self.settings = model, device, precision, layout, settings
        self.chunk_tokens = settings.chunk_for(layout.cp)
        """The most prompt tokens in one attention-DP rank's step."""
        self._split = Split(layout.tp, layout.moe_tp, layout.ep)
        self._sublayers = [(self._cut(sublayer), count) for sublayer, count in model.sublayers.items()]
        self.head_dtype = precision.run_dtype(model.stored_head)
        self._stages = self._fill_stages()
        self._bytes_by_context: dict[int, tuple[Memory, float]] = {}

    @cached_property
    def shards(self) -> list[tuple[Shard, int]]:
        """Each distinct sublayer, and how many the model has of it."""
        return [(self._shard(layer), count) for layer, count in self._sublayers]

    @cached_property
    def draft_shards(self) -> list[tuple[Shard, int]]:
        """The first multi-token prediction module. Without one, a drafter like the model's last layer."""
        layer = self.model.draft_layers[0] if self.model.draft_layers else self.model.layers[-1]
        return [(self._shard(self._cut(sublayer)), 1) for sublayer in layer]

    @property
    def redundant_experts(self) -> int:
        """The copies in each layer, once every GPU holds equally many experts."""
        layers = (layer for layer, _ in self._sublayers if isinstance(layer, MixtureOfExperts))
        return max((layer.resident_experts * self.layout.ep - layer.experts for layer in layers), default=0)

    @cached_property
    def cut_scale_blocks(self) -> str:
        """A sentence on the first matrix whose slices would cut its scale blocks, or "" if there is none."""
        for whole, (shard, _) in zip(self.model.sublayers, self._sublayers, strict=True):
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

    @property
    def notes(self) -> Iterator[str]:
        """What to know of this layout."""
        layout, asked, copies = self.layout, self.settings.redundant_experts, self.redundant_experts
        if self.cut_scale_blocks:
            yield self.cut_scale_blocks
        if copies != asked and layout.ep > 1:
            yield (
                f"On {layout}, each layer has {copies} redundant experts rather than {asked}, "
                "so that all GPUs hold equally many."
            )
        elif copies != asked and self.model.has_experts:
            yield f"redundant_experts has no effect on {layout}, which has no expert parallelism."
        if not self.device.settings.load_balancing:
            if copies:
                yield (
                    f"On {layout}, the redundant experts turn the load balancer on. "
                    "load_balancing gives it to layouts without them too."
                )
        elif copies:
            yield f"load_balancing has no effect on {layout}, whose redundant experts already turn the balancer on."
        elif layout.ep == 1 and self.model.has_experts:
            yield f"load_balancing has no effect on {layout}, which has no expert parallelism."

    def memory(self, workload: Workload) -> Memory:
        """The fullest GPU's memory, with room for every sequence to reach its full length."""
        filled, sequence_bytes = self._fullest_stage(workload.full_context)
        running_bytes = ceil(workload.concurrency / self.layout.attn_dp) * sequence_bytes
        return filled._replace(kv_cache=max(running_bytes, self.sequence_bytes(workload.longest)))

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
        if workload.tail and self.room(workload.longest) < 1:
            return False
        return ceil(workload.concurrency / self.layout.attn_dp) <= self.room(workload.full_context)

    def _fullest_stage(self, context: int) -> tuple[Memory, float]:
        """The stage with room for the fewest sequences. A search asks for the same contexts at every load."""
        if context not in self._bytes_by_context:
            kv, cp = self.precision.kv, self.layout.cp
            each = [held_cache_bytes(layer, context, kv, cp) for layer in self._held_layers]
            stages = [(filled, sum(map(mul, counts, each))) for filled, counts in self._stages]
            self._bytes_by_context[context] = min(stages, key=lambda stage: _room(*stage))
        return self._bytes_by_context[context]

    def _cut(self, layer: Sublayer) -> Sublayer:
        """What the fullest GPU holds of a layer. Without EP it has a part of every expert, and so no use for copies."""
        split, copies = self._split, self.settings.redundant_experts
        if not (copies and split.ep > 1 and isinstance(layer, MixtureOfExperts)):
            return layer.shard(split)
        slots = layer.experts + copies
        if split.ep > slots:
            raise InputError(f"ep = {split.ep} exceeds the model's {layer.experts} experts and their {copies} copies")
        if slots > split.ep * layer.experts:
            raise InputError(
                f"redundant_experts = {copies} would give each of ep = {split.ep} GPUs more than the model's "
                f"{layer.experts} experts"
            )
        shard = layer.shard(split._replace(ep=min(split.ep, layer.experts)))
        return replace(shard, resident_experts=ceil(slots / split.ep))

    def _shard(self, layer: Sublayer) -> Shard:
        # With TP alone every GPU already has every token, and the branch's all-reduce combines the experts.
        return Shard(layer, self._split, self.precision, exchanges_tokens=self.layout.stage_gpus > self.layout.tp)

    @cached_property
    def _held_layers(self) -> list[Sublayer]:
        """Each distinct sublayer, and then the drafter's."""
        drafter = self.draft_shards if self.settings.drafts else []
        return [layer for layer, _ in self._sublayers] + [shard.layer for shard, _ in drafter]

    def _fill_stages(self) -> list[tuple[Memory, list[int]]]:
        """For each pipeline stage, the filled memory of its GPUs, and how many it has of each of `_held_layers`."""
        model, layout = self.model, self.layout
        weights_of_each = [layer.weight_bytes(self.precision) for layer in self._held_layers]
        table = model.vocabulary_shard(layout.tp) * model.hidden
        # An engine sizes its cache after a trial of its largest step, whatever the prompts will be.
        activations = self.chunk_tokens / layout.cp * model.hidden * ACTIVATION_BYTES * ACTIVATION_BUFFERS
        stages = []
        for index, own in enumerate(_stage_counts(model, layout.pp)):
            is_last = index == layout.pp - 1
            counts = [*own, *[int(is_last)] * (len(weights_of_each) - len(own))]
            weights = sum(map(mul, counts, weights_of_each))
            if index == 0:
                weights += table * BF16.element_bytes
            if is_last and (layout.pp > 1 or not model.tied_embeddings):
                weights += table * self.head_dtype.element_bytes
            if is_last and self.settings.drafts:  # it joins a hidden state to an embedding, and borrows both tables
                weights += 2 * model.hidden * model.hidden * BF16.element_bytes
            stages.append((fill_memory(self.device, layout.gpus, weights, activations), counts))
        return stages


def _stage_counts(model: Model, stages: int) -> list[list[int]]:
    """How many of each of the model's distinct sublayers each pipeline stage has."""
    kinds, depth = model.sublayer_indices, len(model.layers)
    counters = (
        Counter(chain(*kinds[depth * index // stages : depth * (index + 1) // stages])) for index in range(stages)
    )
    return [[counter[kind] for kind in range(len(model.sublayers))] for counter in counters]


def _room(filled: Memory, sequence_bytes: float) -> float:
    return filled.kv_cache / max(sequence_bytes, 1)
