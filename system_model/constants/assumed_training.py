"""What a training step assumes. `calibrate` does not change these."""

WEIGHT_BYTES = 2
"""A parameter is held in BF16, or as two narrower copies, by rows and by columns."""
GRADIENT_BYTES = 2
"""Gradients are accumulated and exchanged in BF16."""
OPTIMISER_BYTES = 12
"""Adam keeps two moments and the master weight, in FP32."""
ATTENTION_BACKWARD_RATIO = 2.5
"""The backward pass runs five matmuls against the forward pass's two, since it computes the scores again."""
ELEMENTWISE_BACKWARD_RATIO = 1.5
"""The backward kernel also reads the saved input: three tensors for the forward one's two."""
RESIDUAL_PASSES = 5
"""The norm reads and writes the residual, and the sum reads two and writes one."""
LOSS_BYTES_PER_LOGIT = 12
"""Logits are read for their maximum and their sum, and replaced by their gradient, partly in FP32."""
LAUNCHES_PER_UNFUSED_EXPERT = 6
"""An expert has two matrices, each with a product and two gradients."""
SEQUENCES_PER_GPU = 8
"""With no global batch given, a step has this many sequences for each GPU, so that pipelines can fill."""
USABLE_MEMORY_SHARE = 0.85
"""The rest of a GPU's memory is left to the driver, communication buffers and fragmentation."""
CHUNKED_SCAN_RATIO = 5
"""Training has scan kernels of its own, which no table times. They are taken to need this many times the roofline's
time, before the fitted `scan_share`."""
TRACED_STEPS = 3
"""The steps that a power trace shows. They are all alike."""
LEAST_TRACED_S = 1
"""A trace of short steps shows more of them, so that it has several samples."""
