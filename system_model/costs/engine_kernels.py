"""Whose constants a kernel takes where the engines run different ones. TensorRT-LLM's and SGLang's were timed."""

from ..models.dtypes import BF16, FP8, Dtype
from .device import Device

TRTLLM, SGLANG = "trtllm", "sglang"


def timed_engine(device: Device) -> str:
    """vLLM draws on the same libraries as SGLang, and is taken to be as fast."""
    return TRTLLM if device.settings.engine == TRTLLM else SGLANG


def sparse_kernel(device: Device, kv: Dtype, *, decode: bool) -> tuple[str, Dtype]:
    """The variant of sparse attention, and the dtype that it multiplies in."""
    engine, dtype = timed_engine(device), BF16 if kv == BF16 else FP8
    if dtype == FP8 and not (decode and engine == SGLANG):
        # With TMEM, every engine runs TensorRT-LLM's FP8 kernel. Without it, the keys are expanded for the BF16 one.
        engine, dtype = (TRTLLM, FP8) if device.has_tensor_memory else (engine, BF16)
    return f"{engine}.{dtype.name}", dtype


def head_matmul_dtype(device: Device, stored: Dtype) -> Dtype:
    """TensorRT-LLM keeps MLA's folded weights in FP8 on a GPU without TMEM. Elsewhere they are expanded to BF16."""
    keeps_fp8 = stored.mode == FP8.mode and timed_engine(device) == TRTLLM and not device.has_tensor_memory
    return FP8 if keeps_fp8 else BF16
