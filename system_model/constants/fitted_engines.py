"""The constants that are fitted for each serving engine, and for the training engine.

Their limits are narrow. Some are decided by few runs, and wider ones let those runs' faults spread to other models.
"""

from dataclasses import dataclass, replace
from typing import Self

from .fitted import Fitted, fitted

ENGINES = ("trtllm", "vllm", "sglang")


@dataclass(frozen=True)
class Engine(Fitted):
    """An engine's kernel takes the formula's time, and a share of what the kernel that was timed alone takes beyond it.
    An efficiency then lengthens its time at the peak rate. So no values make a kernel faster than the formula."""

    family = "engine"
    scope = "engine"

    prefill_efficiency: float = fitted(0.9, 0.6, 1)
    prefill_expert_efficiency: float = fitted(0.7, 0.1, 1)
    """That of the experts' products. Their weights stream as they do in decode."""
    matmul_efficiency: float = fitted(0.85, 0.7, 1)
    expert_efficiency: float = fitted(0.85, 0.5, 1)
    streaming_efficiency: float = fitted(0.6, 0.15, 1)
    """That of norms, activations and the like, in prefill too."""
    collective_efficiency: float = fitted(0.8, 0.4, 1)
    prefill_collective_efficiency: float = fitted(0.8, 0.3, 1)
    latency_efficiency: float = fitted(0.8, 0.2, 1)
    """The formula's waits are those of an idle GPU and idle links. This is their share of a decode step's."""
    prefill_loss_share: float = fitted(0.8, 0.3, 1)
    matmul_loss_share: float = fitted(0.5, 0.15, 1)
    expert_loss_share: float = fitted(0.5, 0.15, 1)
    attention_loss_share: float = fitted(0.9, 0.7, 1)
    """Those without `prefill` in their names are decode's, for which engines bring kernels of their own."""
    software_share: float = fitted(1, 0.5, 4)
    expert_software_share: float = fitted(0.5, 0.15, 1)
    attention_software_share: float = fitted(0.5, 0.15, 1)
    """The share of software's fixed costs that the engine pays, after fusing some kernels and adding others."""
    small_kernel_us: float = fitted(3, 0.3, 10)
    """No table times a norm or an activation. Each takes this much longer than the formula says."""
    quantiser_us: float = fitted(3, 0.3, 5)
    """An input in FP8 with a scale for each block comes from a kernel of its own, which engines fuse with no other."""
    mx_matmul_us: float = fitted(1, 0.1, 30)
    """No table times MXFP8 matmuls. Each takes this much longer than the block-scaled FP8 one that stands for it."""
    routing_us: float = fitted(15, 0.5, 200)
    """The small kernels that choose and sort a layer's experts."""
    exchange_us: float = fitted(4, 0.1, 50)
    """What each collective loses as its GPUs arrive at different times."""
    host_step_us: float = fitted(200, 50, 1000)
    host_sequence_us: float = fitted(5, 1, 30)
    """Scheduling and sampling that the GPU's work doesn't hide: for a step, and for each token that it samples."""
    eager_kernel_us: float = fitted(60, 3, 120)
    """A step with a prompt in it runs no faster than the host can launch the kernels that no CUDA graph holds."""
    mixed_experts_us: float = fitted(200, 5, 450)
    """What each layer of experts adds when a prompt joins the running requests, and they leave their decode kernels."""
    pooled_share: float = fitted(0.7, 0.05, 1)
    """What it saves of the experts' work for attention-DP ranks with fewer prompts. The rest it spends on padding."""

    def on(self, share: float) -> Self:
        """With all that it adds to the formula's time scaled by an architecture's `Remainder`."""
        scaled = {
            name: 1 / (1 + share * (1 / value - 1)) if name.endswith("_efficiency") else share * value
            for name, value in vars(self).items()
            if name.endswith(("_efficiency", "_us", "loss_share", "software_share"))
        }
        return replace(self, **scaled)


@dataclass(frozen=True)
class Remainder(Fitted):
    """The engines' constants are those of all GPUs together. This is fitted to the same runs."""

    family = "remainder"

    remainder_share: float = fitted(1, 0.7, 1.4)
    """The share of an engine's time beyond the formula that this architecture pays."""


@dataclass(frozen=True)
class Arrivals(Fitted):
    """How a closed loop's requests meet the engine's scheduler."""

    family = "arrivals"
    scope = "engine"

    burst_share: float = fitted(0.1, 0.03, 0.5)
    """The share of requests that arrive together with every other user's, as at the opening of a run."""
    companions: float = fitted(0.3, 0.03, 1)
    """The other prompts that arrive in the same step as one, for each doubling of the users."""
    waited_steps: float = fitted(2, 1, 8)
    """Steps already scheduled when a request arrives, or run before its first token is sent."""
    balancing_steps: float = fitted(30, 1, 50)
    """One rank's prompt stalls all attention-DP ranks, so it waits up to this many steps for the others to have one.
    The limit is TensorRT-LLM's default timeout."""
    rank_scatter: float = fitted(1, 0.05, 3)
    """How unevenly the prompts fall on those ranks, where 1 is at random."""
    request_ms: float = fitted(15, 1, 300)
    """Receiving a request, tokenising it and streaming its first token."""


@dataclass(frozen=True)
class Handover(Fitted):
    """How requests pass from a prefill pool to a decode pool."""

    family = "handover"
    scope = "engine"

    routing_ms: float = fitted(80, 30, 400)
    opening_share: float = fitted(0.1, 0.05, 0.6)
    """The share of requests that arrive together with every other user's."""
    prefill_duty: float = fitted(0.9, 0.7, 1)
    """The share of its time that a prefill worker with a queue spends on full steps."""


@dataclass(frozen=True)
class Drafter(Fitted):
    """How today's drafters do on real prompts, whatever the model."""

    family = "drafter"
    scope = "all"

    acceptance: float = fitted(0.8, 0.3, 1)
    falloff: float = fitted(0.3, 0.01, 3)
    """After n accepted tokens, the next one's chance is acceptance ^ (1 + falloff x n)."""


@dataclass(frozen=True)
class BenchmarkDrafts(Fitted):
    """The serving tables record no acceptance, and their prompts are random tokens. `estimate` does not use this."""

    family = "benchmark_drafts"
    scope = "engine"

    acceptance: float = fitted(0.8, 0.5, 0.98)
    falloff: float = fitted(0.3, 0.01, 1)


@dataclass(frozen=True)
class TrainingEngine(Fitted):
    """What training adds to the kernels and collectives that were timed alone."""

    family = "training"
    scope = "all"

    kernel_efficiency: float = fitted(0.85, 0.3, 1)
    """The share of its rate alone that a matmul or attention keeps in a step, at the same clock."""
    unfused_routing_share: float = fitted(0.3, 0.02, 1)
    """The share of a streaming kernel's rate that unfused sorting and activation of the experts' rows reach."""
    scan_share: float = fitted(0.4, 0.02, 1)
    """The share of a chunked scan's rate that is left when each chunk's state must also be kept."""
    exposed_share: float = fitted(0.3, 0.05, 1)
    """The share of an overlapped transfer that still shows, since it takes SMs and its ends stick out."""
    host_launch_us: float = fitted(40, 2, 500)
    """The host's time for each kernel outside a CUDA graph."""
