"""From a user's `--set` to the SM that runs a format, and the settings that cannot change what it does."""

from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from pathlib import Path

from ...common.errors import InputError
from ...common.files import PathLike
from ...common.parameters.attention import ExpUnitParameters, SparseParameters
from ...common.parameters.sm import SmParameters
from ...common.parameters.tma import TmaParameters
from ...common.presets import Design, Setting
from ...common.profiles import Mode
from ...common.sm_interface import GROUP_ROWS
from ...golden.sm.gemm import GemmPlan
from .gemm_notes import core_keys_read
from .products import core_for

BLOCKS = ("sm", "tensor_core", "tma", "exp_unit", "softmax", "sparse_compressor")
"""The blocks that an SM is made of."""
MEMORY_SETTINGS = frozenset(
    {f"tma.{each.name}" for each in fields(TmaParameters)}
    | {f"sm.{key}" for key in ("copies_in_flight", "copy_issue_cycles", "copy_cycles", "l2_cycles", "hbm_cycles")}
    | {"sm.l2_mib"}
)
"""Those that only time copies."""
TIMING_SETTINGS = MEMORY_SETTINGS | {
    *(f"sm.{each.name}" for each in fields(SmParameters) if each.name.endswith("_cycles")),
    *("sm.exact", "sm.arrays", "tensor_core.rows", "tensor_core.cols"),
    *("sm.vector_lanes", "sm.reciprocal_lanes", "exp_unit.lanes", "exp_unit.packed", "sparse_compressor.lanes"),
}
"""Those that the golden model does not read."""
_VECTOR_SETTINGS = (
    *("sm.vector_lanes", "sm.reciprocal_lanes", "softmax.tile", "softmax.exp_format", "softmax.sum_bits"),
    *(f"exp_unit.{each.name}" for each in fields(ExpUnitParameters)),
    *(f"sparse_compressor.{each.name}" for each in fields(SparseParameters)),
)
_NARROW = {
    "arrays": 1,
    "vector_lanes": 2,
    "reciprocal_lanes": 1,
    "tensor_core.rows": 2,
    "tensor_core.cols": 2,
    "exp_unit.lanes": 1,
    "sparse_compressor.lanes": 8,
}


def require_sm_settings(design: Design) -> None:
    for name in design.overrides:
        if name.partition(".")[0] not in BLOCKS:
            raise InputError(f"the SM is made of {', '.join(BLOCKS)}, so {name} would change nothing")


def require_product_settings(design: Design) -> None:
    """For a bare matrix product on the SM."""
    require_sm_settings(design)
    if design.parameters("tensor_core").sparse:
        raise InputError("this kernel multiplies dense matrices; leave out tensor_core.sparse=true")


def require_timeline(timeline: PathLike | None, block: str, on: str, output: PathLike | None) -> None:
    if timeline is None:
        return
    if block != "sm":
        raise InputError("--timeline belongs to the SM's kernel; add --block sm")
    if on == "golden":
        raise InputError("the golden model counts no cycles, so --timeline needs --on verilator or --on icarus")
    if output is not None and Path(timeline).resolve() == Path(output).resolve():
        raise InputError(f"the result and the timeline cannot both be written to {output}")


def sm_for(design: Design, mode: Mode, *, full_size: bool, **defaults: bool) -> SmParameters:
    """The build of the design's SM that computes `mode`. A narrow one has one small array unless the user says more."""
    core = core_for(design, mode, full_size=full_size)
    sm = replace(design.parameters("sm", **defaults, **{} if full_size else {"arrays": 1}), tensor_core=core)
    # A bare product needs no vector arithmetic, and the simulator builds and runs faster without it.
    sm = replace(sm, vector_lanes=0)
    sm.require_buildable()
    return sm


def kernel_sm(design: Design, *, narrow: bool, sparse: bool = False) -> SmParameters:
    """The design's SM for kernels in 16 bits, with its vector engine.

    A narrow one compiles quickly and gives the same bits as the real width. The user's own settings come first.
    """
    if (family := design.overrides.get("tensor_core.family", "16bit")) != "16bit":
        raise InputError(f"this kernel needs tensor_core.family=16bit, not {family}")
    defaults: dict[str, Setting] = {"tensor_core.family": "16bit", "tensor_core.sparse": sparse} | (
        _NARROW if narrow else {}
    )
    if narrow:
        defaults["lanes"] = GROUP_ROWS * int(design.overrides.get("sm.arrays", 1))
    sm = design.parameters("sm", **defaults)
    sm.require_buildable()
    return sm


def starts_in_hbm(sm: SmParameters, operand_bytes: int) -> bool:
    return operand_bytes >= sm.l2_mib * 2**20


def unread_settings(sm: SmParameters, plan: GemmPlan | None = None, *, cold: bool = False) -> set[str]:
    """`plan` is that of the kernel, if the program is one."""
    read = core_keys_read(sm.tensor_core)
    unread = {f"tensor_core.{each.name}" for each in fields(sm.tensor_core) if each.name not in read}
    applies = {
        "tma.request_bytes": False,
        "tma.override": False,
        **dict.fromkeys(_VECTOR_SETTINGS, sm.vector_lanes),
        # A slice's softmax has a row for each lane, and is sparse if it has a compressor.
        "softmax.rows": False,
        "softmax.sparse": False,
        "sm.link_cycles": sm.pair,
        "sm.hbm_cycles": cold,
        "sm.b_collector": plan and plan.bands > 1 and replace(sm, b_collector=True).reuses_b,
        "sm.early_release": plan and replace(plan, parameters=replace(sm, early_release=True)).releases_a_early,
    }
    return unread | {name for name, is_read in applies.items() if not is_read}


def unread_notes(given: Collection[str], unread: Collection[str], where: str) -> Iterator[str]:
    if names := [name for name in given if name in unread]:
        yield f"These settings have no effect {where}: {', '.join(names)}."
