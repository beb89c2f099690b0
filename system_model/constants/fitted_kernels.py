"""The constants of kernels, which `calibrate` fits for each architecture."""

from dataclasses import dataclass

from .fitted import Fitted, fitted


@dataclass(frozen=True)
class Stream(Fitted):
    """What holds for a dense kernel of any dtype."""

    family = "stream"
    software_us: float = fitted(1, 0.01, 10)
    """What the driver and a kernel's own setup add to the formula's fixed time."""
    ramp_us: float = fitted(2, 0.01, 20)
    """What a long stream loses while memory's queues fill and drain."""
    ramp_mb: float = fitted(20, 1, 500)
    """A stream of this size loses half of that; shorter ones mostly stay in the cache."""
    burst_us: float = fitted(500, 20, 5000)
    """How long the tensor cores run before the power limit lowers the clock."""
    sustained_share: float = fitted(0.9, 0.5, 1)
    """Their rate after that, over their rate in a burst."""


@dataclass(frozen=True)
class TiledKernel(Fitted):
    """What a library's matmul loses against the formula."""

    loop_share: float = fitted(0.85, 0.05, 1)
    """The share of the formula's pace that its main loop keeps."""
    epilogue_cycles_per_output: float = fitted(0.03, 0.001, 2)
    """Its further work on each result, which the next tile does not hide."""
    serial_cycles_per_input: float = fitted(1.5, 0.01, 30)
    """Its least time for each element of K, where it splits K among fewer SMs than it could."""
    memory_share: float = fitted(0.85, 0.1, 1)


@dataclass(frozen=True)
class GemmKernel(TiledKernel):
    family = "gemm"


@dataclass(frozen=True)
class Quantiser(Fitted):
    """The kernels that turn a BF16 input into a matmul's type, and find its scales."""

    family = "quantise"
    launch_us: float = fitted(3, 0.2, 30)
    memory_passes: float = fitted(1.5, 1, 10)
    """Their traffic over one read and one write at the peak bandwidth."""
    cycles_per_element: float = fitted(0.05, 0.001, 2)
    """The cycles that one SM takes for an element."""


@dataclass(frozen=True)
class ExpertKernel(TiledKernel):
    family = "experts"
    software_us: float = fitted(15, 0.1, 200)
    """What the whole chain of kernels takes beyond the formula's fixed time for the four that it needs."""
    row_passes: float = fitted(1.5, 0.05, 30)
    """Gathering, activating and summing this GPU's rows, over one read and write of each at the peak bandwidth."""
    token_passes: float = fitted(1, 0.05, 30)
    """The same for every token of the group, which is quantised and given an output wherever it is routed."""
    sort_cycles_per_pick: float = fitted(1, 0.01, 100)
    """Sorting the router's choices by expert, which does not spread over the SMs."""
    setup_cycles_per_expert: float = fitted(20, 0.1, 2000)
    """Finding each resident expert's rows and describing its matmuls, even if it gets no token."""


@dataclass(frozen=True)
class ScoreLoop(Fitted):
    """The inner loop of both prefill kernels, by KV dtype."""

    family = "attention_loop"
    lost_cycles_per_element: float = fitted(0.003, 1e-5, 0.2)
    """What a tile's loop takes beyond the formula, for each element of keys and values that it meets."""


@dataclass(frozen=True)
class PrefillKernel(Fitted):
    """What surrounds the loop, by kind of attention and KV dtype."""

    family = "attention_prefill"
    software_us: float = fitted(8, 0.1, 40)
    tile_cycles: float = fitted(3000, 10, 50_000)
    """What a tile's prologue and epilogue add to the formula's."""
    query_cycles_per_element: float = fitted(0.1, 1e-3, 2)
    """Rotating and converting queries, and writing the output."""
    cache_cycles_per_element: float = fitted(0.1, 1e-3, 2)
    """Rotating, converting and storing new keys and values."""
    tail_share: float = fitted(0.5, 0.01, 1)
    """The last wave runs on for this share of the longest tile after the SMs begin to fall idle."""


@dataclass(frozen=True)
class WindowMask(Fitted):
    family = "attention_window"
    masking_factor: float = fitted(1.2, 1, 4)
    """How much longer the loop takes in the kernel that masks both edges."""


@dataclass(frozen=True)
class DecodeKernel(Fitted):
    """The decode kernel, with a variant for each kind of attention and KV dtype."""

    family = "attention_decode"
    software_us: float = fitted(7, 0.1, 40)
    memory_efficiency: float = fitted(0.88, 0.3, 1)
    narrow_bytes_per_cycle: float = fitted(25, 2, 256)
    """What one SM streams of the cache in the narrow kernel."""
    narrow_cycles_per_score: float = fitted(0.1, 1e-3, 10)
    tile_cycles: float = fitted(1000, 10, 50_000)
    query_cycles_per_element: float = fitted(0.2, 1e-3, 10)
    split_keys: float = fitted(256, 16, 8192)
    """The fewest keys that are worth an SM of their own."""
    first_wave_us: float = fitted(1, 0.01, 40)
    """Starting cold and merging split contexts, when there is a tile for every SM."""


@dataclass(frozen=True)
class DecodeLoop(Fitted):
    """What both kinds of attention share in decode, by KV dtype."""

    family = "attention_decode_loop"
    loop_share: float = fitted(0.7, 0.2, 1)
    """The share of the formula's pace that the kernel for larger groups keeps."""
    l2_resident_share: float = fitted(0.8, 0.1, 2)
    """The size of cache, over that of L2, half of which stays there when one kernel is run again and again."""


@dataclass(frozen=True)
class HeadByHead(Fitted):
    """The decode kernel of groups too large for a tile, in which each query head reads the cache alone."""

    family = "attention_head_by_head"
    head_cycles: float = fitted(2000, 10, 50_000)
    cycles_per_element: float = fitted(0.05, 1e-3, 2)
