"""The constants of collectives, which `calibrate` fits for each architecture."""

from dataclasses import dataclass

from .assumed_kernels import STREAM_SHARE
from .fitted import Fitted, fitted


@dataclass(frozen=True)
class Nccl(Fitted):
    """An eager protocol, whose flags ride with the data, and a bulk one that must first fill a pipeline.

    The variants are "all_reduce", "gather" (also reduce-scatter, its mirror image) and "alltoall".
    """

    family = "nccl"
    launch_us: float = fitted(4, 0.1, 50)
    step_us: float = fitted(0.4, 0.01, 10)
    """A GPU's own time to pass a message on, or to address one more peer."""
    eager_share: float = fitted(0.35, 0.02, 1)
    bulk_share: float = fitted(0.8, 0.1, 1)
    bulk_start_us: float = fitted(10, 0.1, 100)
    bulk_step_us: float = fitted(2, 0.01, 30)
    half_rate_gpus: float = fitted(1, 0.01, 8)
    """A small group opens too few channels to fill the link; one of this size would get half the rate."""


@dataclass(frozen=True)
class SwitchReduction(Fitted):
    family = "switch_reduction"
    launch_us: float = fitted(25, 1, 200)
    link_share: float = fitted(0.6, 0.1, 1)
    fill_per_gpu_us: float = fitted(5, 0.1, 30)


@dataclass(frozen=True)
class ScaleOut(Fitted):
    family = "scale_out"
    rails: float = fitted(10, 8, 72)
    """How many of a domain's network ports one collective keeps busy."""
    bulk_step_us: float = fitted(1.6, 0.05, 30)
    eager_share: float = fitted(0.3, 0.05, STREAM_SHARE)


@dataclass(frozen=True)
class FusedAllReduce(Fitted):
    """A serving stack's own kernels, which write straight into their peers' memory."""

    family = "fused_allreduce"
    launch_us: float = fitted(1, 0.02, 20)
    doubling_us: float = fitted(0.3, 0.01, 5)
    """Added each time the group doubles, since the slowest of more GPUs is later."""
    one_shot_share: float = fitted(0.7, 0.1, 1)
    half_rate_gpus: float = fitted(0.5, 0.01, 8)
    two_shot_launch_us: float = fitted(12, 0.1, 60)
    two_shot_share: float = fitted(0.55, 0.1, 1)


@dataclass(frozen=True)
class ExchangeKernel(Fitted):
    """A variant is a kernel and its direction, such as "one-sided-dispatch"."""

    family = "expert_exchange"
    launch_us: float = fitted(10, 0.1, 60)
    doubling_us: float = fitted(1, 0.01, 10)
    """Added each time the group doubles."""
    link_share: float = fitted(0.75, 0.1, 1)
    header_bytes: float = fitted(200, 1, 8000)
    """What each copy of a token costs beyond its payload."""
    crowding_per_gpu: float = fitted(0.003, 1e-5, 0.05)
    """The time that senders lose to meeting at one receiver, as a share."""
    packing_sm_cycles: float = fitted(1, 0.01, 30)
    """The cycles to pack, convert or sum one element of a token."""


@dataclass(frozen=True)
class ExchangeRouting(Fitted):
    """The two-sided kernels first tell each GPU what it will receive."""

    family = "expert_routing"
    launch_us: float = fitted(9, 0.1, 60)
    doubling_us: float = fitted(0.6, 0.01, 10)
    choice_cycles: float = fitted(2, 0.01, 50)
    """The cycles to count one token's choice of one expert. That is a scan, which more SMs do not shorten."""
