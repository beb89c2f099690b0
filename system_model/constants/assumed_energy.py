"""What the power model assumes of every GPU. `calibrate` does not change these."""

CLOCK_SHARES = (1, 0.85, 0.7, 0.5, 0.3)
"""The clocks at which a step is priced, as shares of the full one. A GPU mixes two neighbours, and pauses below all."""
SMEM_PJ_PER_BIT = 1.4
"""Each write and each read, as a B200 was measured to stream from L1. It rises with the MACs, so no fit can tell."""
SMEM_TILE = 256
"""An operand passes through SMEM once for this many rows or columns of the result, as in a pair of SMs."""
SPARSE_MAC_SHARE = 0.75
"""2:4 attention halves the second of its two products."""
MOST_IDLE_SHARE = 0.5
"""A GPU that is rated for less than twice its fitted idle power is taken to be built to idle at this share."""
POWER_SAMPLE_S = 0.05
"""The power trace takes means over this long, which is several steps and far less than the supplies' smoothing."""
STORE_TOP_UP_SLOWDOWN = 4
"""The supplies refill their store this much slower than they follow the load, at which it never oscillates."""
SETTLING_PERIODS = 20
"""A repeating load is run for this many of the supplies' smoothing times, by when the store has settled."""
HOT_MXFP8_ENGINE = "vllm"
"""Only this engine was measured in MXFP8, so only its steps take the fitted `Mxfp8Kernels`."""
