"""The all-to-all of a mixture of experts: tokens go out to their experts' GPUs, and the results come back."""

from math import log2

from ..constants.assumed_kernels import STREAM_SHARE
from ..constants.fitted_collectives import ExchangeKernel, ExchangeRouting
from ..models.dtypes import BF16, Dtype
from .cost import Cost
from .device import Device, cached_cost
from .links import NO_NETWORK, Algorithm, NetworkTransfer, fastest, group_span
from .numbers import Number

ONE_SIDED, TWO_SIDED = "one-sided", "two-sided"


@cached_cost
def expert_dispatch(
    device: Device, tokens_per_rank: Number, hidden: int, per_token: int, gpus: int, dtype: Dtype
) -> Cost:
    """The faster kernel's cost, with its preparation if it needs one. Tokens choose their experts at random."""
    if gpus == 1:
        return Cost(0.0, "nvlink")
    token_bytes = hidden * dtype.input_bytes
    shape = (tokens_per_rank, hidden, token_bytes, _others_reached(per_token, gpus), gpus)
    first = prepare_algorithm(device, tokens_per_rank * per_token, gpus)
    then = exchange_algorithm(device, TWO_SIDED, "dispatch", *shape)
    both = Algorithm(
        then.name, first.launch_s + then.launch_s, first.nvlink_s + then.nvlink_s, then.peak_s, 2, phases=2
    )
    algorithms = (exchange_algorithm(device, ONE_SIDED, "dispatch", *shape), both)
    return fastest(device, algorithms, exchange_between_domains(device, tokens_per_rank * token_bytes, per_token, gpus))


@cached_cost
def expert_combine(device: Device, tokens_per_rank: Number, hidden: int, per_token: int, gpus: int) -> Cost:
    if gpus == 1:
        return Cost(0.0, "nvlink")
    token_bytes = hidden * BF16.element_bytes
    shape = (tokens_per_rank, hidden, token_bytes, _others_reached(per_token, gpus), gpus)
    algorithms = [exchange_algorithm(device, kernel, "combine", *shape) for kernel in (ONE_SIDED, TWO_SIDED)]
    return fastest(device, algorithms, exchange_between_domains(device, tokens_per_rank * token_bytes, per_token, gpus))


def prepare_algorithm(device: Device, choices: Number, gpus: int) -> Algorithm:
    routing = device.fitted(ExchangeRouting)
    launch_s = (routing.launch_us + routing.doubling_us * log2(max(1, gpus / 2))) * 1e-6
    return Algorithm(TWO_SIDED, launch_s, choices * (routing.choice_cycles / device.clock_hz), 0, 1)


def exchange_algorithm(
    device: Device, kernel: str, op: str, tokens: Number, hidden: int, token_bytes: float, copies: float, gpus: int
) -> Algorithm:
    """Each token crosses NVLink `copies` times."""
    exchange = device.fitted(ExchangeKernel, f"{kernel}-{op}")
    crowding = 1 + exchange.crowding_per_gpu * min(gpus, device.domain_gpus)
    link_s = copies * (token_bytes + exchange.header_bytes) / (device.nvlink.bytes_per_s * exchange.link_share)
    packing_s = hidden * exchange.packing_sm_cycles / (device.clock_hz * device.sms)
    # Packing and sending overlap, though not perfectly where they take about as long.
    token_s = crowding * (link_s**3 + packing_s**3) ** (1 / 3)
    launch_s = (exchange.launch_us + exchange.doubling_us * log2(max(1, gpus / 2))) * 1e-6
    return Algorithm(kernel, launch_s, tokens * token_s, tokens * (copies * token_bytes / device.nvlink.bytes_per_s), 1)


def exchange_between_domains(device: Device, size_bytes: Number, per_token: int, gpus: int) -> NetworkTransfer:
    """A token goes once to each other domain that has one of its experts, and spreads there over NVLink."""
    if gpus <= device.domain_gpus:
        return NO_NETWORK
    span = group_span(device, gpus)
    network, copies = span.network, _others_reached(per_token, span.domains)
    peak_s = size_bytes * (copies / network.bytes_per_s)
    return NetworkTransfer(peak_s / STREAM_SHARE, peak_s, network.latency_s, 1)


def _others_reached(choices: int, places: int) -> float:
    """How many places other than its own a token's random choices touch. Each gets one copy."""
    return (places - 1) * (1 - (1 - 1 / places) ** choices)
