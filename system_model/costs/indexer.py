"""The indexer's two kernels. One scores every earlier key for each query, and the other keeps the best."""

from ..constants.assumed_kernels import INDEX_TILE_ROWS, INDEX_VECTOR_OPERATIONS, TOP_K_PASSES
from ..constants.fitted_kernels import Stream
from ..constants.fitted_layers import DecodeTopK, IndexScores, PagedIndexScores, PrefillTopK
from ..models.dtypes import BF16, FP8, FP32_BYTES
from ..models.layers.latent_attention import Indexer
from .cost import Cost
from .device import Device, cached_cost
from .engine_kernels import timed_engine
from .matmul import overlapped
from .numbers import Number, ceil_div, maximum, minimum
from .streaming import streaming_cost, timed_memory_s


@cached_cost
def index_scores(
    device: Device, sequences: Number, new: Number, past: Number, indexer: Indexer, tokens_per_key: int = 1,
    *, decode: bool,
) -> Cost:  # fmt: skip
    """A sequence's queries share its keys, so a draft adds scores and no reads."""
    kernel, sms = device.fitted(IndexScores), device.sms
    keys, mean_keys = (past + new) / tokens_per_key, (past + (new + 1) / 2) / tokens_per_key
    scores = sequences * new * mean_keys
    moved_bytes = sequences * keys * indexer.key_bytes + scores * FP32_BYTES

    # These are one SM's seconds for one head's score.
    tensor_s = 2 * indexer.head_dim * sms / (device.peak_flops.get(FP8.mode) or device.peak_flops[BF16.mode])
    vector_s = INDEX_VECTOR_OPERATIONS / device.figures.sm.vector.plain_rate * device.cycle_s
    least_score_s = maximum(tensor_s, vector_s)
    score_s = least_score_s + kernel.lost_cycles_per_score * device.cycle_s
    bound = "vector" if (vector_s > tensor_s) is True else "tensor"  # an array of kernels has no one answer
    scores_each = scores * indexer.heads / sms

    if decode:
        memory_s = moved_bytes / (device.peak_memory_bytes_per_s * device.fitted(PagedIndexScores).memory_efficiency)
        timed_s, software_us = overlapped(scores_each * score_s, memory_s), device.fitted(Stream).software_us
    else:
        # One SM takes a tile of queries past all their keys, even those of several sequences.
        tile_queries = maximum(INDEX_TILE_ROWS / indexer.heads, 1)
        tiles, spanned = ceil_div(sequences * new, tile_queries), maximum(minimum(tile_queries / new, sequences), 1)
        visited_keys = spanned * maximum(ceil_div(tiles, sms) * mean_keys, keys)
        burst_s = visited_keys * tile_queries * indexer.heads * score_s
        heated = minimum(tiles / sms, 1) * burst_s / (burst_s + 1e-6 * device.fitted(Stream).burst_us)
        timed_s = maximum(
            burst_s * (1 + (1 / kernel.sustained_share - 1) * heated), timed_memory_s(device, moved_bytes)
        )
        software_us = kernel.software_us
    return streaming_cost(device, bound, scores_each * least_score_s, moved_bytes, timed_s, software_us)


@cached_cost
def top_k(
    device: Device, sequences: Number, new: Number, past: Number, chosen: Number, tokens_per_key: int = 1,
    *, decode: bool,
) -> Cost:  # fmt: skip
    """A query with no more than `chosen` keys keeps them all, without reading their scores."""
    kernel = device.fitted(DecodeTopK if decode else PrefillTopK, timed_engine(device))
    rows = sequences * new
    selecting = minimum(maximum(past + new - chosen * tokens_per_key, 0), new)
    scores = sequences * selecting * (past + new - (selecting - 1) / 2) / tokens_per_key
    cycles = (
        rows * chosen * kernel.cycles_per_index
        + sequences * selecting * kernel.selection_cycles
        + scores * kernel.cycles_per_score
    )
    sms_s = cycles * device.cycle_s / minimum(maximum(rows, 1), device.sms)
    timed_s = maximum(sms_s, timed_memory_s(device, TOP_K_PASSES * scores * FP32_BYTES))
    compare_s = scores / device.figures.sm.vector.plain_rate * device.cycle_s / device.sms
    moved_bytes = (scores + rows * chosen) * FP32_BYTES  # an index is as wide as a score
    return streaming_cost(device, "vector", compare_s, moved_bytes, timed_s, kernel.software_us)
