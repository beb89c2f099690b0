"""Where the readers of a pass's operations disagree, and by which name.

Each reader has a policy here. The shipped calibration was fitted with these differences, so removing one changes
results and needs a new fit.

Three more differences lie between an operation's kernels, which give its time, and its FLOPs and bytes:
- `Experts` times the busiest GPU under `independent_load`, and counts the mean one under `uniform_load`.
- `Scan` counts two multiply-adds for each element of the state. Its kernels add the delta rule's and each chunk's.
- `LatentCoreAttention` counts a prefill with an indexer as expanded, and times it as absorbed.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from ..costs.operations.base import Kind, Repeated, unknown_operation
from ..costs.operations.compute import SideStream
from ..models.dtypes import BF16


@dataclass(frozen=True)
class Policy:
    reader: str
    counted: Collection[Kind]
    ignored: Collection[Kind]
    """Every kind is in one of these two, so that a new one is never taken for no work."""
    left_out: Collection[str] = ()
    """The names of operations that are skipped although their kind counts."""

    def select(self, operations: Iterable[Repeated]) -> Iterator[Repeated]:
        for operation, repeats in operations:
            if type(operation) is SideStream:
                yield from self.select([(each, repeats) for each in operation.operations])
            elif operation.kind in self.counted:
                if operation.name not in self.left_out:
                    yield operation, repeats
            elif operation.kind not in self.ignored:
                raise unknown_operation(operation, self.reader)


TIME_LEAVES_OUT = frozenset({"kv_up_as_defined"})
"""A step's time and energy count every other operation. The other readers count this one, and leave out
`kv_up_as_run`."""
GENERAL_MATMULS = frozenset({"router", "output_head"})
"""Engines run these with a library's general kernels, so their time is that of the kernel timed alone."""

TRAINING = Policy(
    "training",
    counted={"matmul", "attention", "experts", "collective"},
    # Training fuses less than serving does, so it sizes its elementwise kernels from the matmuls around them.
    ignored={"elementwise"},
    left_out={"kv_up_as_run", "qk_sums", "latent_sum"},
)
TRAINING_SEQUENCE_PARALLEL = frozenset({"router"})
"""In training, the GPUs of a TP group share these matmuls' rows. In serving, each GPU repeats them all."""
TRAINING_EXCHANGE_DTYPE = BF16
"""Training sends tokens to their experts unquantised."""

MODEL_FLOPS = Policy(
    "MFU",
    counted={"matmul", "attention", "experts"},
    ignored={"collective", "elementwise"},
    left_out={"kv_up_as_run", "router", "indexer"},
)
"""MFU also counts each bias of a routed expert as a multiply-add, which no other reader does."""
