"""How `calibrate` weighs the measured rows."""

ROBUST_SCALE = 0.1
"""Beyond this log error a row counts linearly and not squared, so that a few faulty rows cannot pull a fit."""
PRIOR_WEIGHT = 0.05
"""Moving a constant by a factor of e costs as much as one row that is off by this much. That settles the constants
which the rows leave open."""
TTFT_WEIGHT = 0.5
"""TTFT repeats less well than TPOT, so it has less say in the constants that they share."""
THROUGHPUT_WEIGHT = 0.3
"""It mostly repeats what the TPOT of the same run says."""
DISAGGREGATED_TTFT_WEIGHT = 1
"""These few rows are the only ones that time a prefill pool."""
DISAGGREGATED_TPOT_WEIGHT = 1.5
"""These rows time decode steps alone, without prompts among them, and there are a third as many."""
FUSED_EXPERTS_RELEASE = (26, 6)
"""Megatron-Bridge's first release with fused experts inside a CUDA graph, as (year, month)."""
OLD_RELEASE_WEIGHT = 0.5
"""The model aims at today's training software, so the rows of earlier releases count less."""
KERNEL_POWER_WEIGHT = 0.03
"""The driver's reading lags behind a kernel that loops for under a second, and such rows far outnumber the runs."""
UNRECORDED_PROMPT_TOKENS = 512
"""A round length of a chat's or a question's prompt, for runs that record none."""
UNRECORDED_PROMPT_WEIGHT = 0.3
"""Such a run's prompts and cache are a guess, so its watts have less say."""
PLAUSIBLE_POWER_SHARES = (0.02, 2)
"""Watts outside these shares of a GPU's limit are in another unit, or are a whole server's."""
