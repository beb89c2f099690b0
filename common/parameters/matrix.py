"""Parameters of the multiply-accumulate cell and of the tensor core."""

from dataclasses import dataclass, replace
from functools import lru_cache

from ..errors import InputError, require_choice, require_range
from ..formats import FP4_SCALES, UE4M3, UE8M0, Format
from ..profiles import FAMILIES, FP4_GROUP, LUT_FAMILY, PROFILES, RUBIN, Arithmetic, Datapath
from .generations import by_preset

SCALE_CHOICES = {"both": (UE4M3, UE8M0), "all": FP4_SCALES} | {fmt.name: (fmt,) for fmt in FP4_SCALES}
"""The scale formats that a build for FP4 can have. With several, a beat's `scale_format` indexes them."""
FUSING_FAMILIES = ("fp4", "fp8", LUT_FAMILY)
"""The families whose K Rubin doubles, to which the hypothesis `fused` applies."""
_FP4_STORED_PER_NIBBLE = {"pairs": 4, "elements": 2}
_SHORT_KS = (2, 4, 8, 16, 32)
"""Other people's dot products are often shorter than one of NVIDIA's rounding blocks."""


def _fp4_scales(choice: str, k: int, setting: str = "") -> tuple[Format, ...]:
    """A build has only the scale formats whose block fits into its K."""
    scales = tuple(fmt for fmt in SCALE_CHOICES[choice] if fmt.elements_per_scale <= k)
    if not scales:
        raise InputError(f"{setting}={choice} has a scale for every 32 elements, which is more than a K of {k}")
    return scales


@dataclass(frozen=True, kw_only=True)
class Nvfp4MacParameters:
    k: int = 128
    scale: str = "both"
    """One scale format, `both` of NVFP4's and MXFP4's, or `all` of Rubin's."""
    fused: bool = False

    def __post_init__(self) -> None:
        require_choice("nvfp4_mac.k", self.k, (16, 32, 64, 96, 128))
        require_choice("nvfp4_mac.scale", self.scale, SCALE_CHOICES)
        _fp4_scales(self.scale, self.k, "nvfp4_mac.scale")

    @property
    def datapath(self) -> Datapath:
        arithmetic = replace(PROFILES["blackwell"]["fp4"], scale_formats=_fp4_scales(self.scale, self.k))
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
    lut_decoder: bool = True
    """Whether the core has the family `lut3`: its dense FP8 build, behind a decoder of look-up tables."""
    fp4_sparsity: str = "elements"
    """Sparse FP4 keeps two of four `elements`, as Rubin does, or of four `pairs`, as Blackwell does."""
    fp4_scale: str = "both"
    """As `nvfp4_mac.scale`."""

    def __post_init__(self) -> None:
        require_range("tensor_core.rows", self.rows, 1, 32)
        require_range("tensor_core.cols", self.cols, 1, 32)
        require_choice("tensor_core.profile", self.profile, PROFILES)
        require_choice("tensor_core.family", self.family, (*FAMILIES, LUT_FAMILY))
        require_choice("tensor_core.fp4_sparsity", self.fp4_sparsity, _FP4_STORED_PER_NIBBLE)
        require_choice("tensor_core.fp4_scale", self.fp4_scale, SCALE_CHOICES)
        if self.family == LUT_FAMILY and self.profile == "blackwell" and not self.lut_decoder:
            raise InputError(f"only Rubin has {LUT_FAMILY}; tensor_core.lut_decoder=true adds its decoder to this core")
        if self.family == LUT_FAMILY and self.sparse:
            raise InputError(f"{LUT_FAMILY} has no sparse build; leave out tensor_core.sparse=true")
        if self.family not in self.families:
            raise InputError(
                f"the {self.profile} profile has no {self.family}; "
                f"set tensor_core.family to one of {', '.join(self.families)}"
            )
        for family, arithmetic in PROFILES[self.profile].items():
            lengths = (64, 96, 128, 192, 256) if family == "fp4" else [arithmetic.block_k * n for n in (1, 2, 4)]
            short = [k for k in _SHORT_KS if (FP4_GROUP if family == "fp4" else 0) <= k < arithmetic.block_k]
            require_choice(f"tensor_core.k_{family}", getattr(self, f"k_{family}"), [*short, *lengths])
            sparse_key = f"k_{family}_sparse"
            require_choice(f"tensor_core.{sparse_key}", getattr(self, sparse_key), [2 * k for k in lengths])
        _fp4_scales(self.fp4_scale, self.k_fp4, "tensor_core.fp4_scale")

    @property
    def families(self) -> dict[str, Arithmetic]:
        """The profile's arithmetic, with those of Rubin's additions that these parameters ask for."""
        families = dict(PROFILES[self.profile])
        if self.profile == "blackwell":
            families["fp4"] = replace(
                families["fp4"],
                scale_formats=SCALE_CHOICES[self.fp4_scale],
                stored_per_nibble=_FP4_STORED_PER_NIBBLE[self.fp4_sparsity],
            )
            if self.lut_decoder:
                families[LUT_FAMILY] = RUBIN[LUT_FAMILY]
        return families

    @property
    def variant(self) -> str:
        """The name of this build in `blocks.json`."""
        return f"{self.family}_sparse" if self.sparse else self.family

    @property
    def k_name(self) -> str:
        """The parameter that holds this build's K."""
        return "k_fp8" if self.family == LUT_FAMILY else f"k_{self.variant}"

    @property
    def k(self) -> int:
        """Elements of B, and logical elements of A, that a cell takes each cycle."""
        return getattr(self, self.k_name)

    @property
    @lru_cache(maxsize=64)  # noqa: B019 - the golden SM asks for every command, and parameters are small
    def datapath(self) -> Datapath:
        arithmetic, k = self.families[self.family], self.k // 2 if self.sparse else self.k
        scales = tuple(fmt for fmt in arithmetic.scale_formats if fmt is None or fmt.elements_per_scale <= k)
        return Datapath(
            arithmetic=replace(arithmetic, scale_formats=scales),
            k=k,
            fused=self.fused and self.family in FUSING_FAMILIES,
        )

    @property
    def metadata_nibbles(self) -> int:
        return self.datapath.k // self.datapath.arithmetic.stored_per_nibble if self.sparse else 0

    def variants(self) -> list["TensorCoreParameters"]:
        """Every build that this core's profile allows, dense and sparse."""
        builds: list[TensorCoreParameters] = [
            replace(self, family=f, sparse=s) for f in PROFILES[self.profile] for s in (False, True)
        ]
        if LUT_FAMILY in self.families:
            builds.append(replace(self, family=LUT_FAMILY, sparse=False))
        return builds


NVFP4_MAC = by_preset(Nvfp4MacParameters(), {"blackwell-ultra": {"k": 96}, "blackwell": {"k": 64}, "hopper": None})
TENSOR_CORE = by_preset(
    TensorCoreParameters(),
    {
        "blackwell-ultra": {
            "k_fp4": 96,
            "k_fp4_sparse": 128,
            "k_fp8": 32,
            "k_fp8_sparse": 64,
            "lut_decoder": False,
            "fp4_sparsity": "pairs",
        },
        "blackwell": {"k_fp4": 64},
        "hopper": {"cols": 4, "profile": "hopper", "family": "fp8"},
    },
)
