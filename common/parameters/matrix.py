"""Parameters of the multiply-accumulate cell and of the tensor core."""

from dataclasses import dataclass, replace

from ..errors import InputError, require_choice, require_range
from ..formats import FORMATS
from ..profiles import FAMILIES, PROFILES, Datapath
from .generations import by_preset

SPARSE_UNIT_BITS = {"fp4": 8, "fp8": 8, "16bit": 16, "tf32": 16}
"""A metadata nibble keeps two of four units: pairs for FP4, half words for TF32, else elements."""


@dataclass(frozen=True, kw_only=True)
class Nvfp4MacParameters:
    k: int = 128
    scale: str = "both"
    """`ue4m3` (NVFP4), `ue8m0` (MXFP4), or `both`, chosen beat by beat."""
    fused: bool = False

    def __post_init__(self) -> None:
        require_choice("nvfp4_mac.k", self.k, (64, 96, 128))
        require_choice("nvfp4_mac.scale", self.scale, ("both", "ue4m3", "ue8m0"))

    @property
    def datapath(self) -> Datapath:
        arithmetic = PROFILES["blackwell"]["fp4"]
        if self.scale != "both":
            arithmetic = replace(arithmetic, scale_formats=(FORMATS[self.scale],))
        return Datapath(arithmetic=arithmetic, k=self.k, fused=self.fused)


@dataclass(frozen=True, kw_only=True)
class TensorCoreParameters:
    """The K of every family; one build holds the one that `family` and `sparse` pick."""

    rows: int = 8
    cols: int = 8
    profile: str = "blackwell"
    family: str = "fp4"
    sparse: bool = False
    fused: bool = False
    k_fp4: int = 128
    k_fp8: int = 64
    k_16bit: int = 16
    k_tf32: int = 8
    k_fp4_sparse: int = 192
    k_fp8_sparse: int = 128
    k_16bit_sparse: int = 32
    k_tf32_sparse: int = 16

    def __post_init__(self) -> None:
        require_range("tensor_core.rows", self.rows, 1, 32)
        require_range("tensor_core.cols", self.cols, 1, 32)
        require_choice("tensor_core.profile", self.profile, PROFILES)
        require_choice("tensor_core.family", self.family, FAMILIES)
        families = PROFILES[self.profile]
        if self.family not in families:
            raise InputError(
                f"the {self.profile} profile has no {self.family}; "
                f"set tensor_core.family to one of {', '.join(families)}"
            )
        for family, arithmetic in families.items():
            lengths = (64, 96, 128, 192, 256) if family == "fp4" else [arithmetic.block_k * n for n in (1, 2, 4)]
            require_choice(f"tensor_core.k_{family}", getattr(self, f"k_{family}"), lengths)
            sparse_key = f"k_{family}_sparse"
            require_choice(f"tensor_core.{sparse_key}", getattr(self, sparse_key), [2 * k for k in lengths])

    @property
    def variant(self) -> str:
        """The name of this build in `blocks.json` and among the K parameters."""
        return f"{self.family}_sparse" if self.sparse else self.family

    @property
    def k(self) -> int:
        """Elements of B, and logical elements of A, that a cell takes each cycle."""
        return getattr(self, f"k_{self.variant}")

    @property
    def datapath(self) -> Datapath:
        return Datapath(
            arithmetic=PROFILES[self.profile][self.family],
            k=self.k // 2 if self.sparse else self.k,
            fused=self.fused and self.family in ("fp4", "fp8"),
        )

    @property
    def metadata_nibbles(self) -> int:
        row_bits = self.k * self.datapath.arithmetic.element_bits
        return row_bits // (4 * SPARSE_UNIT_BITS[self.family]) if self.sparse else 0

    def variants(self) -> list["TensorCoreParameters"]:
        """Every build that this core's profile allows, dense and sparse."""
        return [replace(self, family=f, sparse=s) for f in PROFILES[self.profile] for s in (False, True)]


NVFP4_MAC = by_preset(Nvfp4MacParameters(), {"blackwell-ultra": {"k": 96}, "blackwell": {"k": 64}, "hopper": None})
TENSOR_CORE = by_preset(
    TensorCoreParameters(),
    {
        "blackwell-ultra": {"k_fp4": 96, "k_fp4_sparse": 128, "k_fp8": 32, "k_fp8_sparse": 64},
        "blackwell": {"k_fp4": 64},
        "hopper": {"cols": 4, "profile": "hopper", "family": "fp8"},
    },
)
