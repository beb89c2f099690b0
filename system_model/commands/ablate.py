"""`ablate`: what each of Rubin's mechanisms is worth, found by putting Blackwell's back one at a time."""

from dataclasses import dataclass, replace

from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError
from ...common.options import keyword_front
from ..hardware.catalog import load_system
from ..hardware.schema import Gpu
from .estimate import Estimate, estimate_scenario
from .options import EstimateOptions
from .scenario import Scenario

_BLACKWELL = "gb200-nvl72"
_NEGLIGIBLE = 0.01
_BLOCKS_OF = {
    "doubled_k": ("tensor_core",),
    "exp_rate": ("exp_unit", "softmax"),
    "counted_writes": ("counted_write",),
    "tma_override": ("tma",),
    "tile_launch": ("tile_scheduler",),
}
_FIGURE_OF = {"hbm": "memory_tb_per_s", "nvlink": "nvlink_gb_per_s"}


@dataclass(frozen=True)
class Mechanism:
    name: str
    ttft_ratio: float
    tpot_ratio: float | None
    """The time without the mechanism, over the time with it. A request of one output token has no TPOT."""
    note: str


@dataclass(frozen=True)
class Ablation:
    mechanisms: list[Mechanism]
    together: Mechanism
    """All but 2:4 at once. The mechanisms overlap, so this is not the product of their ratios."""
    baseline: Estimate
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""


@keyword_front(EstimateOptions)
def ablate(options: EstimateOptions) -> Ablation:
    """What each of Rubin's mechanisms is worth to this `estimate`. The layout, the SMs and the clock stay."""
    scenario = Scenario.load(options)
    with scenario.noting_refusals(options.isl + options.osl):
        return _ablate(scenario, options)


def _ablate(scenario: Scenario, options: EstimateOptions) -> Ablation:
    if scenario.system.parts.gpu.preset != "rubin":
        raise InputError(f"ablate takes Rubin's mechanisms away, and {scenario.system.name}'s GPU is no Rubin")
    baseline, blackwell = estimate_scenario(scenario, options), load_system(_BLACKWELL).parts.gpu

    def without(name: str, mechanisms: list[str]) -> Mechanism:
        return _compare(name, estimate_scenario(_put_back(scenario, blackwell, mechanisms), options), baseline)

    def with_sparsity(on: bool) -> Estimate:
        return estimate_scenario(replace(scenario, inference=replace(scenario.inference, sparse_attention=on)), options)

    state = "it is on" if baseline.sparse_attention else "it is off in every other row"
    sparsity = _compare("sparse_attention", with_sparsity(False), with_sparsity(True), f"lossy; {state}")
    names = [*_BLOCKS_OF, *_FIGURE_OF]
    mechanisms = [without(name, [name]) for name in names]
    mechanisms.insert(names.index("exp_rate") + 1, sparsity)
    return Ablation(mechanisms, without("all_but_sparse_attention", names), baseline, baseline.unused)


def _put_back(scenario: Scenario, older: Gpu, mechanisms: list[str]) -> Scenario:
    """The scenario with the older GPU's blocks and figures for these mechanisms."""
    blocks = dict(scenario.blocks.blocks) if scenario.blocks else {}
    figures = {}
    for mechanism in mechanisms:
        if mechanism in _FIGURE_OF:
            figures[_FIGURE_OF[mechanism]] = getattr(older, _FIGURE_OF[mechanism])
        else:
            blocks |= {block: _older_block(older, block) for block in _BLOCKS_OF[mechanism]}
    return replace(scenario, system=scenario.system.with_gpu(**figures), blocks=BlocksFile(blocks=blocks))


def _older_block(older: Gpu, block: str) -> BlockTiming:
    """Look-up tables are no part of doubled K, so their decoder stays, in front of the older FP8 core."""
    entry = shipped_blocks(older.preset).blocks[block]
    if block != "tensor_core":
        return entry
    return entry.model_copy(update={"rates": entry.rates | {"lut3_macs_per_cycle": entry.rates["fp8_macs_per_cycle"]}})


def _compare(name: str, without: Estimate, with_it: Estimate, note: str = "") -> Mechanism:
    ttft_ratio = without.ttft_ms / with_it.ttft_ms
    tpot_ratio = without.tpot_ms / with_it.tpot_ms if without.tpot_ms and with_it.tpot_ms else None
    notes = [note] if note else []
    if max(abs(ratio - 1) for ratio in (ttft_ratio, tpot_ratio or 1)) < _NEGLIGIBLE:
        notes.insert(0, "worth nearly nothing here")
    return Mechanism(name, ttft_ratio, tpot_ratio, "; ".join(notes))
