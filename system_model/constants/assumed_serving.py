"""What serving assumes of an engine and of the rack around it. `calibrate` does not change these."""

PREFILL_CHUNK_TOKENS = 8192
"""The most prompt tokens in one rank's step. No measured aggregated run has a longer prompt."""
ACTIVATION_BUFFERS = 16
"""A round count of the BF16 tensors of tokens x hidden size that are live at a step's peak."""

PAGE_TOKENS = 64
"""The KV cache is handed out in pages of this many tokens, which divides a prefix block."""
HOST_KV_SHARE = 0.5
"""The share of the CPUs' memory that may hold spilled KV cache; the host needs the rest."""
ROUTER_SEQUENCE_TOKENS = 512
"""To the router, a sequence that a rank holds weighs as much as this many prompt tokens."""
HIGHEST_POOL_LOAD = 0.6
"""A pool keeps up if the mean demand takes at most this share of it; the rest is for bursts."""
GPUS_PER_PREFILL_GPU = 3
"""With two pools and neither size given, one GPU in this many prefills, since decoding usually needs the most."""
CONTEXT_RATIO = 1.02
"""Mean contexts within this ratio of each other share a price, which keeps a long simulation quick."""
MOST_MERGED_STEPS = 128
"""Decode steps that change nothing but the context are simulated as one, up to this many."""

PCIE_GB_PER_S = 128
"""Sixteen lanes of PCIe 6, each way, for a system whose file describes no PCIe link."""
CORES_PER_GPU = 32
"""A round count of the cores that run tool calls, for a system whose file describes no CPU."""
