"""A multi-stage GEMM kernel for the SM. docs/verification/gemm.md describes it."""

from .kernel import GemmKernel, gemm_kernel, main_loop
from .plan import GemmPlan, plan_gemm

__all__ = ["GemmKernel", "GemmPlan", "gemm_kernel", "main_loop", "plan_gemm"]
