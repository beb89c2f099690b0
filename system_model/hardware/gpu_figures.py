"""All that the cost functions know of a GPU's blocks. A figure of `blocks.json` that changes none of it is unused."""

from typing import NamedTuple

from ...common.kernel_time.figures import CopyEngine, LaunchGaps, SmFigures, VectorEngine
from ...common.sm_interface import GROUP_ROWS
from ...common.vector_interface import SEGMENT_COLUMNS
from .matrix_figures import ELEMENT_BYTES, matrix_engine, share_in_sm
from .measured import LATENCY, MeasuredChip, least_change

SPARSE_ATTENTION_MODES = ("fp8_sparse", "16bit_sparse")
_GAP_PROBE_ROWS = 64
"""The rows of B in the small GEMM whose first step ends each gap of the SM's entry."""


class SoftmaxUnits(NamedTuple):
    slowest: str
    slowest_sparse: str
    exp_cycles: float
    """The exp unit's part of the softmax's latency."""


class Receiver(NamedTuple):
    bytes_per_s: float
    """What the whole GPU takes in from other GPUs: the rate of its receivers, or of its NVLink if that is lower."""
    wake_cycles: float
    handshake_cycles: float | None
    """None if writes count themselves."""


class Descriptors(NamedTuple):
    """How a grouped GEMM gets from one expert's weights to the next."""

    override_cycles: float
    override: bool
    """With it, no further descriptor is needed."""


class GpuFigures(NamedTuple):
    sm: SmFigures
    units: SoftmaxUnits
    receiver: Receiver
    descriptors: Descriptors
    tile_launch: bool
    memory_bytes_per_s: float
    l2_bytes: int
    copy_bytes_per_s: float


def gpu_figures(measured: MeasuredChip) -> GpuFigures:
    modes = (*ELEMENT_BYTES, *SPARSE_ATTENTION_MODES * measured.has("sparse_compressor"))
    vector, units = _vector_engine(measured)
    sm = SmFigures(
        matrix=matrix_engine(measured, modes),
        copy=_copy_engine(measured),
        vector=vector,
        gaps=_gaps(measured),
        smem_bytes=measured.parameter("sm", "smem_kib") * 1024,
        handover_cycles=measured.cycles("sm", "barrier_handover"),
    )
    tile_launch = measured.parameter("tile_scheduler", "tile_launch")
    memory = memory_bytes_per_s(measured), max(1, measured.parameter("sm", "l2_mib") * 2**20)
    return GpuFigures(sm, units, _receiver(measured), _descriptors(measured), tile_launch, *memory, _copies(measured))


def memory_bytes_per_s(measured: MeasuredChip) -> float:
    """Kernels fetch their tiles through each SM's one tma, so those can hold the memory back."""
    return min(measured.chip.reachable_memory_tb_per_s * 1e12, _copies(measured))


def _copies(measured: MeasuredChip) -> float:
    per_cycle = measured.shipped["tma"].rates["bytes_per_cycle"] * _tma_share(measured)
    return per_cycle * measured.chip.sms * measured.clock_hz


def _tma_share(measured: MeasuredChip) -> float:
    return measured.share("tma", "bytes_per_cycle", "requests_per_cycle")


def _wait_cycles(measured: MeasuredChip) -> float:
    return measured.parameter("sm", "smem_cycles")


def _copy_engine(measured: MeasuredChip) -> CopyEngine:
    def through_tma(chip: MeasuredChip) -> float:
        return chip.cycles("tma") + chip.parameter("sm", "l2_cycles")

    arrival_cycles = measured.cycles("sm", "barrier_handover")
    beyond_tma = measured.own_cycles("sm", "load_round_trip", through_tma)
    if 0 <= measured.cycles("sm", "load_round_trip") - arrival_cycles <= _wait_cycles(measured):
        # The probe timed the barrier and not the load, whose latencies are then known only as parameters.
        beyond_tma = min(beyond_tma, measured.parameter("sm", "copy_cycles") + _wait_cycles(measured))
    share = least_change([_tma_share(measured), measured.share("sm", "copy_rows_per_cycle")])
    return CopyEngine(
        rows_per_cycle=measured.shipped["sm"].rates["copy_rows_per_cycle"] * share,
        # The probe issues two copies after a wait.
        issue_cycles=measured.own_cycles("sm", "stage_issue", _wait_cycles) / 2,
        wait_cycles=_wait_cycles(measured),
        round_trip_cycles=beyond_tma + through_tma(measured),
        arrival_cycles=arrival_cycles,
        descriptor_cycles=through_tma(measured) + measured.cycles("tma", "miss_penalty") + _wait_cycles(measured),
        l2_cycles=measured.parameter("sm", "l2_cycles"),
        rows_in_flight=measured.parameter("sm", "copies_in_flight"),
        lookahead=measured.parameter("tma", "lookahead"),
    )


def _gaps(measured: MeasuredChip) -> LaunchGaps:
    def gap(launch: str, decision: str, b_rows: int = 0) -> float:
        """The entry's gap runs on through the consumer's prologue and first load, which the formula has elsewhere."""

        def scheduling(chip: MeasuredChip) -> float:
            added = chip.added_by_latency("tile_scheduler", "tile_latency")
            return max(0, chip.cycles("tile_scheduler", decision) + added)

        def inner(chip: MeasuredChip) -> float:
            copy = _copy_engine(chip)
            loading = copy.descriptor_cycles + copy.round_trip_cycles + (b_rows + GROUP_ROWS) / copy.rows_per_cycle
            return scheduling(chip) + loading

        return measured.own_cycles("sm", f"{launch}_gap", inner) + scheduling(measured)

    by_grid = gap("dependent", "grid_latency")
    by_tile = gap("tile", "tile_latency") if measured.parameter("tile_scheduler", "tile_launch") else by_grid
    launch_cycles = 1 / measured.rate_or_shipped("tile_scheduler", "launches_per_cycle")
    return LaunchGaps(gap("graph", "grid_latency", _GAP_PROBE_ROWS), by_grid, by_tile, launch_cycles)


def _vector_engine(measured: MeasuredChip) -> tuple[VectorEngine, SoftmaxUnits]:
    chip = measured.chip

    def of_sm(name: str) -> float:
        return measured.rate_or_shipped("sm", f"{name}_values_per_cycle")

    def through_units(name: str, rates: dict[str, float], ours: dict[str, float]) -> float:
        in_units = min(rates.values()) / min(ours.values())
        return min(ours.values()) * share_in_sm(measured, in_units, measured.share("sm", f"{name}_values_per_cycle"))

    def exp_rates(each: MeasuredChip) -> dict[str, float]:
        return {"exp": each.rate_or_shipped("exp_unit", "fp32_results_per_cycle") * _count(each, chip.exp_units_per_sm)}

    dense, sparse, sparse_rate = _softmax_rates(measured), None, None
    if measured.has("sparse_compressor"):
        sparse = _sparse_softmax_rates(measured)
        sparse_rate = through_units("sparse_softmax", sparse, _sparse_softmax_rates(measured.as_shipped))
    exp_cycles = measured.cycles("exp_unit")
    engine = VectorEngine(
        plain_rate=of_sm("vector"),
        convert_rate=of_sm("convert"),
        exp_rate=through_units("exp", exp_rates(measured), exp_rates(measured.as_shipped)),
        reciprocal_rate=of_sm("reciprocal"),
        softmax_rate=through_units("softmax", dense, _softmax_rates(measured.as_shipped)),
        sparse_softmax_rate=sparse_rate,
        command_cycles=measured.own_cycles("sm", "vector_command", _probe_values_cycles),
        softmax_cycles=measured.own_cycles("softmax", LATENCY, lambda each: each.cycles("exp_unit")) + exp_cycles,
        compressor_cycles=measured.cycles("sparse_compressor") if sparse else 0,
    )
    return engine, SoftmaxUnits(_slowest(dense), _slowest(sparse or dense), exp_cycles)


def _probe_values_cycles(measured: MeasuredChip) -> float:
    rate = measured.rate_or_shipped("sm", "vector_values_per_cycle")
    return measured.parameter("sm", "lanes") * SEGMENT_COLUMNS / rate


def _count(measured: MeasuredChip, units_per_sm: int | None) -> int:
    return units_per_sm or measured.chip.tensor_cores_per_sm


def softmax_exp_format(measured: MeasuredChip) -> str:
    """The format of softmax's exponentials. A user's unit that lacks it serves softmax in the nearest that it has."""
    wanted, unit = measured.parameter("softmax", "exp_format"), measured.block("exp_unit")
    nearest = [wanted, *(("fp16", "bf16", "fp32") if unit.user_rtl else ())]
    return next((name for name in nearest if f"{name}_results_per_cycle" in unit.rates), wanted)


def _softmax_rates(measured: MeasuredChip) -> dict[str, float]:
    """The scores a cycle that each of an SM's units allows."""
    chip, exp_rate = measured.chip, f"{softmax_exp_format(measured)}_results_per_cycle"
    return {
        "exp": measured.rate("exp_unit", exp_rate) * _count(measured, chip.exp_units_per_sm),
        "softmax": measured.rate("softmax", "scores_per_cycle") * _count(measured, chip.softmax_units_per_sm),
    }


def _sparse_softmax_rates(measured: MeasuredChip) -> dict[str, float]:
    """The units behind the compressor see only the kept half."""
    compressors = _count(measured, measured.chip.compressors_per_sm)
    rates = {unit: 2 * rate for unit, rate in _softmax_rates(measured).items()}
    return rates | {"compression": measured.rate("sparse_compressor", "values_per_cycle") * compressors}


def _slowest(rates: dict[str, float]) -> str:
    return min(rates, key=rates.__getitem__)


def _receiver(measured: MeasuredChip) -> Receiver:
    """Each SM has one."""
    chip, share = measured.chip, measured.share("counted_write", "bytes_per_cycle", "flits_per_cycle")
    bytes_per_s = measured.shipped["counted_write"].rates["bytes_per_cycle"] * share * chip.sms * measured.clock_hz
    wake_cycles = measured.cycles("counted_write") + measured.cycles("tile_scheduler", "wake_latency")
    counted = measured.parameter("counted_write", "counted")
    handshake = None if counted else measured.cycles("counted_write", "handshake_extra")
    return Receiver(min(bytes_per_s, chip.fastest_link_gb_per_s * 1e9), wake_cycles, handshake)


def _descriptors(measured: MeasuredChip) -> Descriptors:
    override = measured.parameter("tma", "override")
    return Descriptors(
        override * measured.own_cycles("tma", "override_latency", lambda chip: chip.cycles("tma")), override
    )
