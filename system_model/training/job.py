"""A training job, and how it is laid out on GPUs."""

from dataclasses import dataclass, field
from functools import cached_property
from math import ceil

from ...common.errors import InputError, look_up
from ..costs.device import Device
from ..models.dtypes import BF16, DTYPES, Dtype
from ..models.layers.experts import MixtureOfExperts
from ..models.model import Model
from ..models.sublayer import Split, Sublayer

_DTYPES = {name: DTYPES[name] for name in ("bf16", "fp8", "fp8_block", "mxfp8", "nvfp4")}


def training_dtype(device: Device, name: str) -> Dtype:
    """Weight-only formats are for serving, and have no gradients."""
    dtype = look_up("training dtype", name.lower(), _DTYPES)
    if dtype.mode not in device.peak_flops:
        raise InputError(f"{device.name} cannot compute in {dtype.name}")
    return dtype


@dataclass(frozen=True)
class Layout:
    """GPUs are numbered by TP, then CP, then DP, then stage. Each stage's GPUs are regrouped by EP for the experts."""

    gpus: int
    tp: int = 1
    pp: int = 1
    cp: int = 1
    ep: int = 1
    vp: int = 1
    """The chunks of layers that each pipeline stage interleaves."""
    fsdp: int = 1
    """The GPUs that share one copy of the weights, and gather each layer as it is needed."""
    micro_batch: int = 1
    recompute: str = "none"
    dp: int = field(init=False)

    def __post_init__(self) -> None:
        if self.gpus % (self.tp * self.pp * self.cp):
            raise InputError(f"tp x pp x cp = {self.tp} x {self.pp} x {self.cp} does not divide {self.gpus:,} GPUs")
        object.__setattr__(self, "dp", self.stage_gpus // (self.tp * self.cp))
        if self.stage_gpus % self.ep:
            raise InputError(f"ep = {self.ep} does not divide the {self.stage_gpus:,} GPUs of a pipeline stage")
        if self.dp * self.cp % self.fsdp:
            raise InputError(f"fsdp = {self.fsdp} does not divide dp x cp = {self.dp} x {self.cp}")
        if self.vp > 1 and self.pp == 1:
            raise InputError(f"vp = {self.vp} interleaves a pipeline, so pp must be at least 2")

    @property
    def stage_gpus(self) -> int:
        return self.gpus // self.pp

    @property
    def expert_copies(self) -> int:
        return self.stage_gpus // self.ep

    def __str__(self) -> str:
        names = ("tp", "cp", "dp", "pp", "vp", "ep", "fsdp")
        degrees = " ".join(f"{name.upper()}{getattr(self, name)}" for name in names if getattr(self, name) > 1)
        return f"{self.gpus:,} GPUs ({degrees})" if degrees else "1 GPU"


@dataclass(frozen=True)
class Job:
    model: Model
    device: Device
    dtype: Dtype
    global_batch: int
    seq: int
    layout: Layout
    fused_experts_released: bool = True
    """False for software from before experts ran as fused kernels inside a CUDA graph."""

    def __post_init__(self) -> None:
        layout, model = self.layout, self.model
        # The embedding and the output head may each have a chunk to themselves.
        if layout.pp > len(model.layers) or layout.vp > ceil((len(model.layers) + 2) / layout.pp):
            raise InputError(f"pp x vp = {layout.pp} x {layout.vp} exceeds the model's {len(model.layers)} layers")
        if layout.ep > 1 and not model.has_experts:
            raise InputError(f"ep = {layout.ep} needs experts, and {model.name} has none")
        if self.seq % layout.cp:
            raise InputError(f"cp = {layout.cp} does not divide a sequence of {self.seq:,} tokens")

    @property
    def split(self) -> Split:
        return Split(tp=self.layout.tp, ep=self.layout.ep)

    @cached_property
    def shards(self) -> list[tuple[Sublayer, int]]:
        return [(sublayer.shard(self.split), count) for sublayer, count in self.model.sublayers.items()]

    @property
    def micro_batches(self) -> int:
        """The micro-batches that the busiest data-parallel rank runs in a step."""
        return ceil(self.global_batch / (self.layout.dp * self.layout.micro_batch))

    @property
    def divides_batch(self) -> bool:
        return self.global_batch % (self.layout.dp * self.layout.micro_batch) == 0

    @property
    def tokens(self) -> int:
        """The tokens of one micro-batch in one TP group."""
        return self.layout.micro_batch * self.seq // self.layout.cp

    @property
    def vocabulary_shard(self) -> int:
        return self.model.vocabulary_shard(self.layout.tp)

    @property
    def stage_share(self) -> float:
        """The share of the layers that the fullest stage holds."""
        return ceil(len(self.model.layers) / self.layout.pp) / len(self.model.layers)

    @cached_property
    def params(self) -> tuple[float, float]:
        """The dense and the routed parameters that one GPU of the fullest stage computes with."""
        routed = sum(count * shard.routed_params() for shard, count in self.shards)
        dense = sum(count * shard.params() for shard, count in self.shards) - routed
        tables = 2 if self.layout.pp == 1 and not self.model.tied_embeddings else 1
        return dense * self.stage_share + tables * self.vocabulary_shard * self.model.hidden, routed * self.stage_share

    @property
    def optimised_params(self) -> float:
        """The GPUs that hold the same weights split their optimiser state between them."""
        dense, routed = self.params
        return dense / (self.layout.dp * self.layout.cp) + routed / self.layout.expert_copies

    @property
    def expert_fsdp(self) -> int:
        return min(self.layout.fsdp, self.layout.expert_copies)

    @cached_property
    def fuses_experts(self) -> bool:
        """The fused kernels read their row counts on the GPU, and need gated experts and a block-scaled matmul."""
        gated = all(layer.gated for layer in self.model.sublayers if isinstance(layer, MixtureOfExperts))
        block_scaled = self.device.architecture != "hopper" and self.dtype.mode != BF16.mode
        return self.fused_experts_released and gated and block_scaled
