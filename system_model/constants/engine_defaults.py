"""What each serving engine does with a GPU's memory unless it is told otherwise.

The shares and the policies are read from vLLM 0.35 and SGLang 1.0. TensorRT-LLM's are its documented defaults.
"""

VLLM_MEMORY_SHARE = 0.92
"""`gpu_memory_utilization`: the share of the device for the weights, the activations, the reserve and the cache."""
TRTLLM_FREE_MEMORY_SHARE = 0.9
"""`free_gpu_memory_fraction`: the cache's share of what is free once all else has been placed."""
SGLANG_HEADROOM_GIB = 14
"""What `mem_fraction_static` leaves for activations and graphs on a small GPU, whose prefill chunk is 8,192 tokens."""
SGLANG_LARGE_HEADROOM_GIB = 26
"""The same on a large GPU, whose chunk is twice as long. Either varies by a GiB with the layout, which is left out."""
SGLANG_LARGE_GPU_GIB = 160
"""From this size on, SGLang takes a GPU for a large one."""

RESERVE_GIB = {"trtllm": (2, 4), "vllm": (2, 8), "sglang": (2, 3)}
"""What the driver, communication buffers and CUDA graphs take, for a worker of one GPU and for one of several.

vLLM's two and SGLang's second are each fitted to one logged cache size on H100. The others are assumed."""

PREEMPTION = {"trtllm": "none", "vllm": "recompute", "sglang": "recompute"}
"""TensorRT-LLM's `guaranteed_no_evict` admits only what can finish. The others drop the newest request's cache."""
DECODE_POOL_PREEMPTION = PREEMPTION | {"sglang": "swap"}
"""A decode worker of SGLang cannot prefill, so it moves a retracted request's cache to the host."""

PREFILL_GRAPH_TOKENS = {"trtllm": (0, 0), "vllm": (512, 8192), "sglang": (8192, 16384)}
"""A prefill step of up to this many tokens is replayed as pieces of a CUDA graph, between which the host launches only
attention: on Hopper, and on later GPUs. TensorRT-LLM does that only if it is asked to."""

GATHERED_EXPERT_GPUS = {"trtllm": 1, "vllm": 8, "sglang": 8}
"""Up to this many GPUs that share the experts gather all tokens, and scatter the sums. That is how vLLM and SGLang run
without an all-to-all library. Any wider deployment is taken to be set up with one."""

GRAPH_LAUNCHED = {("vllm", "hopper")}
"""The engines and architectures on which most kernels of a step wait for the one before to end. All others launch
most of theirs early. This is read from vLLM 0.36, SGLang 1.0 and FlashInfer 0.7;
docs/architecture/rack/timeline.md has more."""
