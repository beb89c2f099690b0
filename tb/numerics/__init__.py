"""`replay`, `gemm`, `exp` and `attention`: real data through the golden model or the RTL."""
