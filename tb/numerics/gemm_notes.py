"""What `gemm` says about the inputs that it did not use as they were given."""

from collections.abc import Iterator

from ...common.parameters.matrix import FUSING_FAMILIES, TensorCoreParameters
from ...common.presets import Design
from ...golden.quantise.tensors import Quantised
from .gemm_formats import Scheme, format_that_takes
from .gemm_operands import Matrix
from .user_core import UserCore

_SIZES = ("rows", "cols")


def operand_notes(side: str, matrix: Matrix, used: Quantised, scheme: Scheme, format: str) -> Iterator[str]:
    yield from matrix.notes
    if matrix.pre_quant_scale is not None:
        yield f"{side}'s pre_quant_scale multiplies the other operand before that is quantised."
    if (stored := matrix.stored) is None:
        return
    what = f"{side} ({matrix.layout})" if matrix.layout else side
    if used is stored:
        yield f"{what} goes in with its stored codes and scales, so the error leaves out what it lost earlier."
        return
    if scheme.takes(stored):
        yield f"{what} is already in this format, but the other options need other scales, so it is quantised again."
        return
    own = format_that_takes(stored)
    yield f"{what} is already quantised, and is quantised again for {format}." + (
        f" Its own format is {own}." if own else ""
    )


def core_keys_read(core: TensorCoreParameters) -> set[str]:
    """The parameters that decide this dense build."""
    read = {"profile", "family", "sparse", core.k_name, *_SIZES}
    if core.family in FUSING_FAMILIES:
        read.add("fused")
    if core.family == "fp4":
        read.add("fp4_scale")
    if core.datapath.arithmetic.looks_up_b:
        read.add("lut_decoder")
    return read


def core_notes(design: Design, core: TensorCoreParameters, on: str, *, full_size: bool) -> Iterator[str]:
    given, read = design.overrides_of("tensor_core"), core_keys_read(core)
    if unread := [f"tensor_core.{key}" for key in given if key not in read]:
        yield f"These settings have no effect on the {core.family} core: {', '.join(unread)}."
    sizing = [f"tensor_core.{key}" for key in _SIZES if key in given] + ["--full-size"] * full_size
    if on == "golden" and sizing:
        yield f"The golden model has no array, so these have no effect: {', '.join(sizing)}."


def user_core_notes(mine: UserCore, a: Quantised, b: Quantised, *, full_size: bool) -> Iterator[str]:
    top = mine.rtl.top
    yield f"The products ran on your own design, {top}."
    yield from mine.notes
    if mine.runs_step_by_step:
        yield f"{top} has no accumulators, so each K step is a pass over all outputs, whose d is the next pass's c."
    for side, x in (("a", a.operand), ("b", b.operand)):
        outside = int((~mine.bench.allows(side, x.codes, x.format)).sum()) if mine.bench.support.narrows_values else 0
        if x.scales is not None and x.scale_format and mine.bench.support.narrows_values:
            outside += int((~mine.bench.allows(f"scales_{side}", x.scales, x.scale_format)).sum())
        if outside:
            yield f"{outside:,} values of {side.upper()} are outside what {top} supports, and went in all the same."
    if full_size:
        yield f"--full-size has no effect: {top} always runs at its own size."
