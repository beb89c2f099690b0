"""Parameters of the streaming multiprocessor. docs/reference/blocks/sm.md gives the evidence for each latency."""

from dataclasses import dataclass, field, replace

from ..errors import InputError, require_choice, require_range
from ..profiles import Datapath
from ..sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, MAX_N, TMEM_WORD_COLUMNS
from ..vector_interface import SEGMENT_COLUMNS
from .attention import EXP_UNIT, SOFTMAX, SPARSE, SoftmaxParameters, SparseParameters
from .generations import PRESET_NAMES, by_preset
from .matrix import TENSOR_CORE, TensorCoreParameters
from .tma import TMA, TmaParameters

SM_FAMILIES = ("fp4", "fp8", "16bit")
"""The families of the tensor core that an SM can be built for."""
ARRIVAL_CYCLES = 1
"""The time that a barrier takes to count an arrival."""
_ARRAY_SIDES = (1, 2, 4, 8)
_SEGMENT_SHARES = (1, 2, 4, 8, 16, 32)
_LONGEST_CYCLES = 4096


@dataclass(frozen=True, kw_only=True)
class SmParameters:
    tensor_core: TensorCoreParameters = field(default_factory=TensorCoreParameters)
    tma: TmaParameters = field(default_factory=TmaParameters)
    softmax: SoftmaxParameters = field(default_factory=SoftmaxParameters)
    sparse_compressor: SparseParameters | None = field(default_factory=SparseParameters)
    """None on a GPU that has no compressor."""

    exact: bool = True
    """False gives the timing build, whose arrays pass the accumulator through and whose vector units give zeros."""
    pair: bool = False
    """Build two SMs, joined by the link over which they share B."""
    arrays: int = 4
    lanes: int = 128
    """The rows of tensor memory, which is the largest M of an instruction on one SM."""
    smem_kib: int = 328
    tmem_columns: int = 576
    """Hopper has no tensor memory, and there the same memory stands for the register file."""
    barriers: int = 64
    b_collector: bool = True
    """Whether an instruction in 8 bits or fewer can reuse the B of the one before."""
    early_release: bool = True
    """Whether a commit can signal as soon as A has been read."""
    copies_in_flight: int = 1024
    """The reads, and also the writes, that may wait for memory at once."""
    vector_lanes: int = 32
    """The FP32 lanes beside each array. With none, the vector engine only moves tiles."""
    reciprocal_lanes: int = 4
    """The lanes beside each array that give a reciprocal or an inverse square root."""

    smem_cycles: int = 29
    """From issuing a matrix instruction to its first operand, and the time that a wait takes to test its barrier."""
    tmem_cycles: int = 29
    """From issuing a command of the vector engine to its first data."""
    barrier_cycles: int = 78
    """From one queue's arrival to the end of another's wait."""
    commit_cycles: int = 15
    """From an instruction's last result to its commit's arrival."""
    link_cycles: int = 34
    """The time that B takes from one SM of a pair to the other."""
    mma_issue_cycles: int = 18
    """The least time between two matrix instructions."""
    copy_issue_cycles: int = 45
    """The time for which a copy holds its queue."""
    copy_cycles: int = 94
    """From a copy's last bytes to their arrival at its barrier."""

    l2_cycles: int = 290
    """The latency of the memory that a bench plays, for a line that L2 holds. It is no part of the RTL."""
    hbm_cycles: int = 660
    """The same for a line that L2 must fetch."""
    l2_mib: int = 63
    """Operands this large or larger start in HBM, and smaller ones in L2."""

    def __post_init__(self) -> None:
        require_choice("sm.arrays", self.arrays, (1, 2, 4, 8, 16))
        require_choice("sm.lanes", self.lanes, (8, 16, 32, 64, 128))
        require_choice("sm.vector_lanes", self.vector_lanes, (0, *_SEGMENT_SHARES))
        require_choice("sm.reciprocal_lanes", self.reciprocal_lanes, _SEGMENT_SHARES)
        require_range("sm.smem_kib", self.smem_kib, 2, 1023)
        require_range("sm.tmem_columns", self.tmem_columns, 32, 2048)
        require_range("sm.barriers", self.barriers, 2, 255)
        require_range("sm.copies_in_flight", self.copies_in_flight, 4, _LONGEST_CYCLES)
        require_range("sm.l2_mib", self.l2_mib, 0)
        for name in ("smem", "tmem", "commit", "link", "mma_issue", "copy_issue", "copy", "l2", "hbm"):
            require_range(f"sm.{name}_cycles", getattr(self, f"{name}_cycles"), 1, _LONGEST_CYCLES)
        if not self.smem_cycles + ARRIVAL_CYCLES < self.barrier_cycles <= _LONGEST_CYCLES:
            raise InputError(
                f"sm.barrier_cycles includes sm.smem_cycles, so it must be from "
                f"{self.smem_cycles + ARRIVAL_CYCLES + 1} to {_LONGEST_CYCLES}, not {self.barrier_cycles}"
            )
        if self.tmem_columns % (2 * TMEM_WORD_COLUMNS):
            raise InputError(f"sm.tmem_columns must be a multiple of {2 * TMEM_WORD_COLUMNS}, not {self.tmem_columns}")
        if self.lanes < GROUP_ROWS * self.arrays:
            raise InputError(
                f"each array needs {GROUP_ROWS} lanes, so sm.lanes={self.lanes} "
                f"needs sm.arrays={self.lanes // GROUP_ROWS} or fewer, not {self.arrays}"
            )

    @property
    def refusal(self) -> str | None:
        """Why no SM can be built around this tensor core. Such a core is still valid by itself."""
        core = self.tensor_core
        if core.family not in SM_FAMILIES or (core.sparse and core.family != "16bit"):
            return f"an SM runs the dense families {', '.join(SM_FAMILIES)}, and sparse 16bit, not {core.variant}"
        for name, side in (("rows", core.rows), ("cols", core.cols)):
            if side not in _ARRAY_SIDES:
                return f"an SM's tensor_core.{name} is 1, 2, 4 or 8, not {side}; sm.arrays makes a wider SM"
        if (k := self.datapath.k) < (block_k := self.datapath.arithmetic.block_k):
            return f"an SM's instruction takes a whole rounding block of {block_k}, and this core's K is {k}"
        if self.k_bytes % CHUNK_BYTES:
            return f"an SM reads K in steps of {CHUNK_BYTES} bytes, and this core's instruction takes {self.k_bytes}"
        if self.vector_lanes and self.softmax.tile > SEGMENT_COLUMNS:
            return f"an SM's softmax.tile is at most {SEGMENT_COLUMNS}, not {self.softmax.tile}"
        if self.compressor and self.compressor.format != "fp32":
            return f"an SM's sparse_compressor.format is fp32, not {self.compressor.format}"
        if self.compressor and self.compressor.lanes not in _SEGMENT_SHARES:
            return f"an SM's sparse_compressor.lanes is 4, 8, 16 or 32, not {self.compressor.lanes}"
        return None

    def require_buildable(self) -> None:
        if self.refusal:
            raise InputError(self.refusal)

    def in_family(self, family: str) -> "SmParameters":
        sparse = self.tensor_core.sparse and family == "16bit"
        return replace(self, tensor_core=replace(self.tensor_core, family=family, sparse=sparse))

    @property
    def datapath(self) -> Datapath:
        return self.tensor_core.datapath

    @property
    def sms(self) -> int:
        return 2 if self.pair else 1

    @property
    def smem_bytes(self) -> int:
        return self.smem_kib * 1024

    @property
    def k_bytes(self) -> int:
        """The bytes that one instruction takes from each row of A and of B."""
        return self.datapath.k * self.datapath.arithmetic.element_bits // 8

    @property
    def k_chunks(self) -> int:
        return self.k_bytes // CHUNK_BYTES

    def a_bytes(self, *, sparse: bool) -> int:
        """A sparse row ends with a chunk that holds its metadata."""
        return self.k_bytes + CHUNK_BYTES * sparse

    def b_bytes(self, *, sparse: bool) -> int:
        return self.k_bytes * (1 + sparse)

    @property
    def transposes_b(self) -> bool:
        """A chunk from each row of a group is a square only in 16 bits."""
        return self.tensor_core.family == "16bit"

    @property
    def compressor(self) -> SparseParameters | None:
        """The compressor of each slice of the vector engine. Only arrays that take sparse rows have a use for one."""
        return self.sparse_compressor if self.vector_lanes and self.tensor_core.sparse else None

    @property
    def own_softmax(self) -> SoftmaxParameters:
        """The softmax of each slice, which keeps a row for each of its lanes."""
        return replace(self.softmax, rows=self.lanes // self.arrays, sparse=self.compressor is not None)

    @property
    def max_n(self) -> int:
        return min(MAX_N, self.tmem_columns)

    @property
    def reuses_b(self) -> bool:
        return self.b_collector and self.tensor_core.family != "16bit"

    @property
    def dot_products_per_cycle(self) -> int:
        return self.arrays * self.tensor_core.rows * self.tensor_core.cols

    @property
    def copy_unit(self) -> TmaParameters:
        """The SM's own `tma`, whose requests are as wide as its bus."""
        return replace(self.tma, request_bytes=LINE_BYTES)


_OWN = by_preset(
    SmParameters(),
    {
        "blackwell-ultra": {"smem_kib": 228, "tmem_columns": 512, "b_collector": False, "early_release": False},
        "hopper": {"lanes": 64, "tmem_columns": 1024, "mma_issue_cycles": 13, "l2_mib": 25},
    },
)
SM = {
    name: replace(
        _OWN[name],
        tensor_core=TENSOR_CORE[name],
        tma=TMA[name],
        softmax=replace(SOFTMAX[name], exp_unit=EXP_UNIT[name]),
        sparse_compressor=SPARSE.get(name),
    )
    for name in PRESET_NAMES
}
