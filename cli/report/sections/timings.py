"""The cycle counts that the rack model took from the RTL."""

from ....common.blocks_file import BlockTiming
from ....common.presets import BUILT_IN_BLOCKS
from ....system_model.commands.scenario import Scenario
from ....system_model.hardware.changes import blocks_of
from ..content import Section, Table, spoken, without_folders
from ..study import Study

_SIZINGS = {"another_size": ", at another size than the preset's", "one_cell": ", for every cell of the FP4 array"}


def build(study: Study) -> Section:
    scenario, preset, used = study.scenario, study.preset, study.timings
    rows = [
        (
            name,
            f"{each.latency_cycles:,}",
            f"{each.initiation_interval_cycles:g}",
            _rates(each),
            _basis(name, each, scenario),
        )
        for name, each in used.items()
    ]
    latencies = [each.latency_cycles for each in used.values()]
    header = ("block", "latency, cycles", "interval, cycles", "sustained, per cycle", "basis")
    settings = scenario.blocks.overrides if scenario.blocks else {}
    # A setting of a user's own block changes nothing on this page.
    overrides = [f"Measured with {k}={v}." for k, v in settings.items() if k.partition(".")[0] in BUILT_IN_BLOCKS]
    shipped = f"{'The others' if study.changed_blocks else 'These'} are the measurements that bit2rack ships."
    return Section(
        f"The {len(used)} blocks of the {preset} preset take from {min(latencies)} to {max(latencies):,} cycles",
        "Counted in RTL simulation. The pipelines are this project's own, since NVIDIA publishes only rates.",
        tables=[Table("Timings", header, rows, (1, 2))],
        notes=[*(study.blocks_notes or [shipped]), *map(without_folders, overrides)],
    )


def _rates(timing: BlockTiming) -> str:
    named = ((spoken(name.removesuffix("_per_cycle")), rate) for name, rate in timing.rates.items())
    return "; ".join(f"{name}: {rate:,g}" for name, rate in named)


def _basis(block: str, timing: BlockTiming, scenario: Scenario) -> str:
    if block in blocks_of(scenario.missing):
        return "Blackwell's, by --without"
    if assumed := [key for name, key in scenario.assumed if name == block]:
        return f"assumed: {', '.join(assumed)}"
    smaller = ", ".join(f"{key}={value}" for key, value in (timing.scaled_from or {}).items())
    basis = f"scaled from {smaller}" if smaller else "measured"
    return basis + _SIZINGS.get(timing.sizing or "", "")
