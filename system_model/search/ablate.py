"""`ablate`: what each of Rubin's mechanisms is worth, found by putting Blackwell's back one at a time."""

from dataclasses import dataclass, replace
from typing import Any

from ...common.blocks_file import BlocksFile, BlockTiming, given_blocks, shipped_blocks
from ...common.errors import InputError
from .. import defaults
from ..api import estimate
from ..hardware.catalog import load_system
from ..hardware.schema import System
from ..inference.summary import Estimate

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
    tpot_ratio: float
    """The time without the mechanism, over the time with it."""
    note: str


@dataclass(frozen=True)
class Ablation:
    mechanisms: list[Mechanism]
    together: Mechanism
    """All but 2:4 at once. The mechanisms overlap, so this is not the product of their ratios."""
    baseline: Estimate


def ablate(**options: Any) -> Ablation:
    """Takes the options of `estimate`. The layout, the SMs and the clock stay as they are."""
    system = options.get("system", defaults.SYSTEM)
    hardware = system if isinstance(system, System) else load_system(system)
    if hardware.parts.gpu.preset != "rubin":
        raise InputError(f"ablate takes Rubin's mechanisms away, and {hardware.name}'s GPU is no Rubin")
    given = given_blocks(options.get("blocks"))
    baseline = estimate(**options)
    older_gpu = load_system(_BLACKWELL).parts.gpu
    older_blocks = shipped_blocks(older_gpu.preset).blocks

    def without(name: str, *mechanisms: str) -> Mechanism:
        blocks: dict[str, BlockTiming] = dict(given.blocks) if given else {}
        blocks |= {block: older_blocks[block] for each in mechanisms for block in _BLOCKS_OF.get(each, ())}
        figures = {_FIGURE_OF[each]: getattr(older_gpu, _FIGURE_OF[each]) for each in mechanisms if each in _FIGURE_OF}
        parts = hardware.parts.model_copy(update={"gpu": hardware.parts.gpu.model_copy(update=figures)})
        changes = {"system": replace(hardware, parts=parts), "blocks": BlocksFile(blocks=blocks)}
        return _compare(name, estimate(**options | changes), baseline)

    others = {name: value for name, value in options.items() if name != "sparse_attention"}
    dense, sparse = (estimate(**others, sparse_attention=on) for on in (False, True))
    state = "it is on" if baseline.sparse_attention else "it is off in every other row"
    sparsity = _compare("sparse_attention", dense, sparse, f"lossy; {state}")
    mechanisms = [without(name, name) for name in (*_BLOCKS_OF, *_FIGURE_OF)]
    mechanisms.insert(2, sparsity)
    return Ablation(mechanisms, without("all_but_sparse_attention", *_BLOCKS_OF, *_FIGURE_OF), baseline)


def _compare(name: str, without: Estimate, with_it: Estimate, note: str = "") -> Mechanism:
    ratios = (without.ttft_ms / with_it.ttft_ms, without.tpot_ms / with_it.tpot_ms)
    worthless = max(abs(ratio - 1) for ratio in ratios) < _NEGLIGIBLE
    return Mechanism(name, *ratios, "; ".join(filter(None, ["worth nearly nothing here" * worthless, note])))
