"""The matrix engine's figures, from three entries: the cell, the array that is built of it, and the SM."""

from collections.abc import Iterable
from math import prod

from ...common.formats import FP32
from ...common.kernel_time.figures import Instruction, MatrixEngine
from ...common.profiles import LUT_FAMILY
from .measured import LATENCY, MeasuredChip, least_change

ELEMENT_BYTES = {"fp4": 0.5, "fp8": 1, "16bit": 2, LUT_FAMILY: 1}
"""The dense modes that models are served in."""
_PROBE_COLUMNS = 128
"""Those of the instruction whose latency the SM's entry gives."""


def matrix_engine(measured: MeasuredChip, modes: Iterable[str]) -> MatrixEngine:
    """It has an instruction for each of the `modes` that the tensor core has a rate for."""
    around_loop = measured.own_cycles("sm", "accumulator_loop", _latency_inside_sm)
    around_latency = measured.own_cycles("sm", LATENCY, lambda chip: _latency_inside_sm(chip) + _probe_cycles(chip))
    instructions = {}
    for mode in modes:
        if (rate := macs_per_cycle(measured, mode)) is not None:
            latency = _core_latency(measured, mode)
            loop = max(latency + around_loop, measured.cycles("tensor_core", f"{mode}_accumulator_loop"))
            element_bytes = ELEMENT_BYTES[mode.removesuffix("_sparse")]
            instructions[mode] = Instruction(_k(measured, mode), element_bytes, rate, loop, latency + around_latency)
    return MatrixEngine(
        instructions=instructions,
        lanes=measured.parameter("sm", "lanes"),
        arrays=_arrays(measured),
        tmem_columns=measured.parameter("sm", "tmem_columns"),
        smem_bytes_per_cycle=measured.rate_or_shipped("sm", "smem_bytes_per_cycle"),
        issue_cycles=measured.parameter("sm", "mma_issue_cycles"),
        link_cycles=measured.parameter("sm", "link_cycles"),
        reuses_b=measured.parameter("sm", "b_collector"),
        releases_a_early=measured.parameter("sm", "early_release"),
    )


def macs_per_cycle(measured: MeasuredChip, mode: str) -> float | None:
    """One SM's, in a mode such as "fp4" or "fp4_sparse". It is None if the tensor core lacks that mode."""
    name, core = f"{mode}_macs_per_cycle", measured.block("tensor_core")
    if name not in core.rates:
        return None
    if (ours := measured.shipped["tensor_core"].rates.get(name)) is None:
        return measured.rate("tensor_core", name) * measured.chip.tensor_cores_per_sm
    of_arrays = [measured.rate("tensor_core", name) / ours]
    if mode.startswith("fp4") and measured.has("nvfp4_mac"):
        of_arrays.append(measured.share("nvfp4_mac", "macs_per_cycle"))

    of_sm = []
    if (dot_products := measured.share("sm", "dot_products_per_cycle")) != 1:
        of_sm.append(dot_products * _k(measured, mode) / _k(measured.as_shipped, mode))
    if mode == _family_of_sm(measured) == _family_of_sm(measured.as_shipped):
        of_sm.append(measured.share("sm", "macs_per_cycle"))
    return (
        ours * measured.chip.tensor_cores_per_sm * share_in_sm(measured, least_change(of_arrays), least_change(of_sm))
    )


def share_in_sm(measured: MeasuredChip, of_unit: float, of_sm: float) -> float:
    """A rate over the shipped one, from that of a unit which each array has and that of the whole SM."""
    arrays = _arrays(measured) / _arrays(measured.as_shipped)
    return of_unit * of_sm if arrays == 1 and 1 in (of_unit, of_sm) else min(of_sm, of_unit * arrays)


def _arrays(measured: MeasuredChip) -> int:
    """A number of arrays that was changed without the SM's rate counts for nothing."""
    dot_products = measured.block("sm").rates.get("dot_products_per_cycle", 0)
    is_measured = 0.5 < dot_products / _cells(measured) <= 1
    return (measured if is_measured else measured.as_shipped).parameter("sm", "arrays")


def _cells(measured: MeasuredChip) -> int:
    return prod(measured.parameter("sm", name) for name in ("arrays", "tensor_core.rows", "tensor_core.cols"))


def _k(measured: MeasuredChip, mode: str) -> int:
    """The rates are used as written, so a K that was changed without them counts for nothing."""
    name = f"{mode}_macs_per_cycle"
    is_as_shipped = measured.block("tensor_core").rates.get(name) == measured.shipped["tensor_core"].rates.get(name)
    chip = measured.as_shipped if is_as_shipped else measured
    return chip.parameter("tensor_core", _k_name(mode))


def _k_name(mode: str) -> str:
    return "k_fp8" if mode == LUT_FAMILY else f"k_{mode}"


def _core_latency(measured: MeasuredChip, mode: str) -> float:
    build = measured.parameter("tensor_core", "family") + "_sparse" * measured.parameter("tensor_core", "sparse")
    latency = measured.cycles("tensor_core", f"{mode}_latency")
    latency += measured.added_by_latency("tensor_core", f"{build}_latency")
    if mode.startswith("fp4") and measured.has("nvfp4_mac"):
        ours = measured.as_shipped
        if in_cell := measured.cycles("nvfp4_mac") - ours.cycles("nvfp4_mac"):
            shipped = ours.cycles("tensor_core", f"{mode}_latency")
            latency = shipped + in_cell if latency == shipped else max(latency, shipped + in_cell)
    return max(0, latency)


def _family_of_sm(measured: MeasuredChip) -> str:
    return measured.parameter("sm", "tensor_core.family")


def _latency_inside_sm(measured: MeasuredChip) -> float:
    return _core_latency(measured, _family_of_sm(measured))


def _probe_cycles(measured: MeasuredChip) -> float:
    """The probe's instruction reads its A, and then multiplies as its B comes in."""
    family, lanes = _family_of_sm(measured), measured.parameter("sm", "lanes")
    k_bytes = measured.parameter("sm", f"tensor_core.{_k_name(family)}") * ELEMENT_BYTES.get(family, FP32.bits / 8)
    row_cycles = k_bytes / measured.rate_or_shipped("sm", "smem_bytes_per_cycle")
    return lanes * row_cycles + _PROBE_COLUMNS * max(row_cycles, lanes / _cells(measured))
