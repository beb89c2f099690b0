"""Parameters of the blocks on the attention path. A field named after a block holds that block's parameters."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import InputError, require_choice, require_range
from .generations import by_preset
from .matrix import TensorCoreParameters

COMPRESSIBLE_FORMATS = ("fp32", "fp16", "bf16", "e4m3", "e5m2", "e2m3", "e3m2")
COMPRESSION_MODES = ("max", "maxabs", "min", "minabs")
EXP_FORMATS = ("fp32", "fp16", "bf16")


@dataclass(frozen=True, kw_only=True)
class SparseParameters:
    """The compressor and the decompressor have the same parameters."""

    lanes: int = 32
    """Dense values a beat."""
    format: str = "fp32"

    def __post_init__(self) -> None:
        if self.lanes not in range(4, 129, 4):
            raise InputError(f"lanes must be a multiple of 4 from 4 to 128, not {self.lanes}")
        require_choice("format", self.format, COMPRESSIBLE_FORMATS)


@dataclass(frozen=True, kw_only=True)
class ExpUnitParameters:
    lanes: int = 8
    packed: bool = True
    """A lane gives two 16-bit results a cycle, not one."""
    table: str = ""
    """The path of a coefficient table; empty for the project's own."""

    def __post_init__(self) -> None:
        require_choice("exp_unit.lanes", self.lanes, (1, 2, 4, 8, 16, 32))
        if self.table:  # simulators run in folders of their own
            object.__setattr__(self, "table", str(Path(self.table).absolute()))


@dataclass(frozen=True, kw_only=True)
class SoftmaxParameters:
    tile: int = 16
    """Scores a beat."""
    rows: int = 2
    """Rows that may be in progress at once."""
    sparse: bool = False
    """The scores come from the compressor, and their metadata travels with them."""
    exp_format: str = "fp16"
    sum_bits: int = 32
    """Whole bits of the running sum. A row whose sum outgrows them gives NaN; with 32, none can."""
    exp_unit: ExpUnitParameters = field(default_factory=ExpUnitParameters)

    def __post_init__(self) -> None:
        require_choice("softmax.tile", self.tile, (4, 8, 16, 32, 64))
        require_choice("softmax.rows", self.rows, (1, 2, 4, 8, 16, 32, 64, 128))
        require_choice("softmax.exp_format", self.exp_format, ("fp32", "fp16"))
        require_range("softmax.sum_bits", self.sum_bits, self.tile.bit_length(), 32)


@dataclass(frozen=True, kw_only=True)
class AttentionParameters:
    rows: int = 2
    cols: int = 2
    head_dim: int = 64
    max_keys: int = 512
    sparse: bool = False
    format: str = "bf16"
    """The format of Q and K. Probabilities and V are always BF16."""
    profile: str = "blackwell"
    softmax: SoftmaxParameters = field(default_factory=SoftmaxParameters)

    def __post_init__(self) -> None:
        require_choice("attention.rows", self.rows, (1, 2, 4, 8))
        require_choice("attention.cols", self.cols, (1, 2, 4, 8))
        require_choice("attention.format", self.format, ("bf16", "e4m3"))
        require_choice("attention.profile", self.profile, ("hopper", "blackwell"))
        require_range("attention.max_keys", self.max_keys, 1, 1 << 17)
        step = self.score_core.k
        if self.head_dim not in range(step, 257, step):
            raise InputError(f"attention.head_dim must be a multiple of {step} up to 256, not {self.head_dim}")

    @property
    def score_core(self) -> TensorCoreParameters:
        """The core that computes Q x K, at one rounding block a cycle."""
        family = "16bit" if self.format == "bf16" else "fp8"
        return TensorCoreParameters(rows=self.rows, cols=self.cols, profile=self.profile, family=family, k_fp8=32)

    @property
    def value_core(self) -> TensorCoreParameters:
        return replace(self.score_core, family="16bit", sparse=self.sparse)

    @property
    def tile_keys(self) -> int:
        """Keys that one instruction of the second product spans."""
        return self.value_core.k

    @property
    def own_softmax(self) -> SoftmaxParameters:
        """Its tile is that instruction's, since the accumulator can be rescaled only between instructions."""
        tile = self.value_core.datapath.k
        sum_bits = (2 * max(tile, self.max_keys) - 1).bit_length()  # an exp table's 2^0 may be over 1
        return replace(self.softmax, tile=tile, rows=self.rows, sparse=self.sparse, sum_bits=sum_bits)

    @property
    def most_tiles(self) -> int:
        return -(-self.max_keys // self.tile_keys)


SPARSE = by_preset(SparseParameters(), {"blackwell-ultra": None})
EXP_UNIT = by_preset(ExpUnitParameters(), {"blackwell-ultra": {"packed": False}, "blackwell": {"lanes": 4}})
SOFTMAX = by_preset(SoftmaxParameters(), {"blackwell-ultra": {"exp_format": "fp32"}})
ATTENTION = by_preset(AttentionParameters(), {"hopper": {"profile": "hopper"}})
