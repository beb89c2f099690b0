"""The choices that the searches try. Wider ones would take longer and rarely find a better layout."""

MAX_PLACED_GPUS = 64
"""With no layout given, `estimate` looks no further than the largest power of two in a rack."""

SWEEP_TP = (1, 2, 4, 8, 16)
"""Head counts are powers of two, or multiples of these."""
SWEEP_PP = (1, 2, 4)
"""With short prompts a pipeline only adds latency, so it is tried for the memory that it brings."""
SWEEP_DEEP_PP = (8, 16)
"""A long prompt's chunks keep more stages busy. Beyond this, whole layers would divide too unevenly among them."""
SWEEP_CP = (1, 2, 4, 8, 16)
"""A larger group would hold a million tokens in parts too short to repay their exchange."""
LEAST_TOKENS_PER_SWEPT_CP_GPU = 16384
"""With fewer, attention is too small a part of a step to repay the exchanges."""
RACK_FILLING_STAGES = (12, 18, 24, 36, 48, 72)
"""Experts are also spread over these counts of GPUs, which divide a rack of 72 better than powers of two do."""
SWEEP_STAGE_GPUS = 128
"""The widest pipeline stage is the first power of two beyond a rack."""
BATCH_LADDER = tuple(sorted({n << power for n in (1, 3) for power in range(45)}))
"""The sequences on a rank rise as 1, 2, 3, 4, 6, 8, 12, which spaces a frontier's points evenly in ratio."""
MAX_SWEPT_BATCH = 12288
"""No engine runs more sequences on a rank."""
WORKER_COUNT_BITS = 7
"""A large cluster tries only the counts of decode workers with this many significant bits."""
LEAST_LOAD_GAIN = 0.01
"""A larger load that adds less than this share to the throughput only lengthens a queue."""

TRAINING_TP = (1, 2, 4, 8)
"""TP's collectives come in every layer, so it stays within what a server's NVLink joins."""
TRAINING_VP = (1, 2, 4, 8)
"""Each doubling halves the pipeline's bubble, and doubles its sends."""
TRAINING_MICRO_BATCHES = (1, 2, 4)
"""A sequence has thousands of tokens, so a few already fill the matmuls."""
TRAINING_MAX_STAGES = 64
"""Beyond this, a stage would hold only a layer or two of the deepest models."""
LEAST_TOKENS_PER_CP_RANK = 4096
"""With fewer, context parallelism saves little memory and still sends the whole KV cache."""


RECOMPUTE = ("none", "selective", "full")
"""Each saves more memory and takes more time than the one before, so the first that fits is taken."""
