"""The constants of indexed attention's and the recurrent layers' kernels, fitted for each architecture.

The defaults are near Blackwell's fitted values. Cycles are those of one SM.
"""

from dataclasses import dataclass

from .fitted import Fitted, fitted


@dataclass(frozen=True)
class IndexScores(Fitted):
    """The kernel that scores a prompt's keys. Decode's has the same loop."""

    family = "index_scores"
    software_us: float = fitted(3, 0.1, 40)
    lost_cycles_per_score: float = fitted(0.017, 1e-4, 0.5)
    """What the loop takes beyond the formula for one head's score, which it reads out, clips, weighs and adds."""
    sustained_share: float = fitted(0.8, 0.4, 1)
    """Its rate at the power limit with every SM busy, over its rate in a burst."""


@dataclass(frozen=True)
class PagedIndexScores(Fitted):
    """The kernel that scores keys in decode, which cuts each context among the SMs."""

    family = "index_scores_decode"
    memory_efficiency: float = fitted(0.8, 0.2, 1)


@dataclass(frozen=True)
class TopK(Fitted):
    """Keeping a query's best keys, by engine. One SM takes a whole row of scores."""

    software_us: float = fitted(3, 0.1, 100)
    """It includes what the engine's other small kernels in the indexer take beyond their formulas."""
    cycles_per_index: float = fitted(0.5, 0.01, 20)
    """Writing one chosen key's place in the cache."""
    selection_cycles: float = fitted(3000, 10, 200_000)
    """The histograms and the last sort, for a row that has more keys than are kept."""
    cycles_per_score: float = fitted(0.4, 0.01, 10)


@dataclass(frozen=True)
class PrefillTopK(TopK):
    family = "top_k_prefill"


@dataclass(frozen=True)
class DecodeTopK(TopK):
    family = "top_k_decode"


@dataclass(frozen=True)
class SparseKernel(Fitted):
    """Attention over gathered keys, by engine and KV dtype."""

    software_us: float = fitted(8, 0.1, 100)
    loop_share: float = fitted(0.7, 0.1, 1)
    """The share of the formula's pace that its loop keeps."""
    gather_bytes_per_cycle: float = fitted(25, 2, 256)
    """What one SM fetches of scattered keys."""
    split_keys: float = fitted(256, 16, 8192)
    """The fewest keys that are worth an SM of their own."""
    empty_slot_share: float = fitted(0.3, 0.01, 1)
    """What an unused place in a query's list of keys costs, over a used one."""


@dataclass(frozen=True)
class SparsePrefill(SparseKernel):
    family = "sparse_prefill"
    query_cycles_per_element: float = fitted(0.1, 1e-3, 10)
    """Rotating, joining and converting queries, and writing the output."""


@dataclass(frozen=True)
class SparseDecode(SparseKernel):
    family = "sparse_decode"
    first_wave_us: float = fitted(8, 0.01, 100)
    """Starting cold and merging the split lists, when there is a part for every SM."""


@dataclass(frozen=True)
class HeadMatmulKernel(Fitted):
    """The small matmuls, one for each head, that fold MLA's expansion into the query and the output, by dtype."""

    family = "head_matmul"
    software_us: float = fitted(2, 0.1, 40)
    cycles_per_input: float = fitted(0.02, 1e-4, 10)
    """Rearranging an element of the input, and quantising it if the kernel multiplies in FP8."""
    cycles_per_output: float = fitted(0.02, 1e-4, 10)


@dataclass(frozen=True)
class ScaleKernel(Fitted):
    """Finding a whole matrix's FP8 scale, or applying it. Serving steps fuse both into other kernels."""

    family = "scale"
    software_us: float = fitted(3, 0.01, 30)
    memory_passes: float = fitted(1.2, 1, 10)
    """Its traffic over the least at the peak bandwidth."""
    cycles_per_element: float = fitted(0.05, 1e-3, 2)


@dataclass(frozen=True)
class ConvolutionPrefill(Fitted):
    """The short causal convolution in front of a scan, by engine. A row is one channel of one sequence."""

    family = "convolution_prefill"
    software_us: float = fitted(4, 0.1, 40)
    row_cycles: float = fitted(10, 0.01, 2000)
    """The least that a row takes, however short it is."""
    cycles_per_element: float = fitted(0.3, 1e-3, 10)
    serial_cycles_per_token: float = fitted(0.1, 1e-3, 50)
    """The last rows run on alone, a token after another."""


@dataclass(frozen=True)
class Update(Fitted):
    """A decode kernel that reads each sequence's state, advances it and writes it."""

    software_us: float = fitted(2.5, 0.1, 40)
    cycles_per_element: float = fitted(0.25, 1e-3, 10)
    """For each element of the state and each new token."""


@dataclass(frozen=True)
class ConvolutionDecode(Update):
    family = "convolution_decode"


@dataclass(frozen=True)
class ScanDecode(Update):
    family = "scan_decode"


@dataclass(frozen=True)
class ScanPrefill(Fitted):
    """The chain of kernels that scans a prompt in chunks, by the rule that updates the state.

    A chunk's cycles are for each element of one head's state.
    """

    family = "scan_prefill"
    software_us: float = fitted(15, 0.1, 200)
    chunk_cycles_per_element: float = fitted(1.3, 0.01, 50)
    """The work within a chunk, which spreads over all the SMs."""
    empty_chunk_share: float = fitted(0.7, 0.05, 1)
    """What a chunk of one token costs, over a full one."""
    passing_cycles_per_element: float = fitted(0.3, 0.01, 50)
    """Passing the state on from a chunk to the next."""
    serial_cycles: float = fitted(3000, 10, 50_000)
    """The least time of that step, for which a sequence's next chunk waits."""
    first_chunk_cycles: float = fitted(8000, 10, 500_000)
    """The time that one full chunk takes to go through the chain."""
