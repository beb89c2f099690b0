"""The defaults that the functions and the command line share. Importing this costs nothing."""

MODEL = "deepseek-r1"
SYSTEM = "vr-nvl72"
ENGINE = "trtllm"
ISL = 8192
OSL = 1024
CONCURRENCY = 32
ACCEPTANCE = 0.8
CONTEXT = 8192
KV_DTYPE = "bf16"
TRAINING_SEQ = 4096
MAX_BATCH = 512
MAX_TTFT_MS = 2000.0
MAX_TPOT_MS = 50.0
