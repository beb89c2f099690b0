"""The cycle counts that the rack model took from the RTL."""

from ....common.block_schemas import is_built_in
from ....common.blocks_file import BlockTiming, shipped_blocks
from ....common.presets import BUILT_IN_BLOCKS
from ....system_model.hardware.given_figures import replacement_notes
from ..content import Section, Table, spoken, without_folders
from ..study import Study

_SIZINGS = {"another_size": ", at another size than the preset's", "one_cell": ", for every cell of the FP4 array"}


def build(study: Study) -> Section:
    preset = study.hardware.parts.gpu.preset
    entries = study.blocks.blocks if study.blocks else {}
    given = {name: timing for name, timing in entries.items() if is_built_in(name, timing.parameters)}
    used = {name: given.get(name, timing) for name, timing in shipped_blocks(preset).blocks.items()}
    rows = [
        (name, f"{each.latency_cycles:,}", f"{each.initiation_interval_cycles:g}", _rates(each), _basis(each))
        for name, each in used.items()
    ]
    latencies = [each.latency_cycles for each in used.values()]
    header = ("block", "latency, cycles", "interval, cycles", "sustained, per cycle", "basis")
    settings = study.blocks.overrides if study.blocks else {}
    # A setting of a user's own block changes nothing on this page.
    overrides = [f"Measured with {k}={v}." for k, v in settings.items() if k.partition(".")[0] in BUILT_IN_BLOCKS]
    return Section(
        f"The {len(used)} blocks of the {preset} preset take from {min(latencies)} to {max(latencies):,} cycles",
        "Counted in RTL simulation. The pipelines are this project's own, since NVIDIA publishes only rates.",
        tables=[Table("Timings", header, rows, (1, 2))],
        notes=[
            *(replacement_notes(study.hardware, study.blocks) or ["These are the measurements that bit2rack ships."]),
            *map(without_folders, overrides),
        ],
    )


def _rates(timing: BlockTiming) -> str:
    named = ((spoken(name.removesuffix("_per_cycle")), rate) for name, rate in timing.rates.items())
    return "; ".join(f"{name}: {rate:,g}" for name, rate in named)


def _basis(timing: BlockTiming) -> str:
    smaller = ", ".join(f"{key}={value}" for key, value in (timing.scaled_from or {}).items())
    basis = f"scaled from {smaller}" if smaller else "measured"
    return basis + _SIZINGS.get(timing.sizing or "", "")
