"""Timing collectives on the fabric."""

import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth.lib import wiring

from .....common.errors import CheckFailed, InputError, require_range
from .....common.parameters.counted_write import CountedWriteParameters
from .....rtl.counted_write import CountedWrite
from .....rtl.toolkit.part import Part
from ....sim.cocotb_run import run_cocotb
from ....sim.verilog import to_verilog
from .collectives import Collective
from .network import Links, Network

RESULTS_FILE = "fabric.pickle"
_LINKS, _PARAMETERS = Links(), CountedWriteParameters()


@dataclass(frozen=True)
class FabricResult:
    cycles: int
    """The cycles from the first flit sent to the last node woken."""
    overtakes: int


class Receivers(Part):
    """Several receivers that are not connected to each other. Stream `x` of receiver n is `x_n`."""

    def __init__(self, receivers: Sequence[CountedWrite]) -> None:
        self._receivers = receivers
        members = {
            f"{name}_{n}": member for n, part in enumerate(receivers) for name, member in part.signature.members.items()
        }
        super().__init__(members, key=tuple((type(part).__qualname__, part.key) for part in receivers))

    def build(self, m: Any) -> None:
        for n, part in enumerate(self._receivers):
            m.submodules[f"node{n}"] = part
            for name in part.signature.members:
                wiring.connect(m, wiring.flipped(getattr(self, f"{name}_{n}")), getattr(part, name))


def run_fabric(
    runs: Sequence[tuple[Collective, bool]],
    links: Links = _LINKS,
    *,
    parameters: CountedWriteParameters = _PARAMETERS,
    receiver: type[CountedWrite] = CountedWrite,
    simulator: str = "icarus",
    seed: int = 0,
) -> list[FabricResult]:
    """Run each collective from reset, counted or the old way. Every node's data is checked as it wakes."""
    sizes = {len(collective.memories) for collective, _ in runs}
    if len(sizes) != 1:
        raise InputError(f"one fabric runs collectives of one size, not of {sorted(sizes)} nodes")
    (nodes,) = sizes
    require_range("a fabric's nodes", nodes, 2, min(parameters.senders, parameters.credits + 1))
    design = to_verilog(Receivers([receiver(parameters) for _ in range(nodes)]), "fabric")
    networks = [Network(parameters, links, collective, counted, seed) for collective, counted in runs]
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        folder, request = Path(temporary), (list(design.streams.values()), networks)
        outcome = run_cocotb(simulator, design, f"{__package__}.simulation", request, folder, seed=seed)
        if problem := outcome.fault_of("collectives"):
            raise CheckFailed(f"the fabric failed on {simulator}: {problem}")
        return pickle.loads((folder / RESULTS_FILE).read_bytes())
