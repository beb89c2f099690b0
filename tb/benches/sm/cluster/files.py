"""The files through which the driver takes a node's work and gives back what happened."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .....common.sm_interface import QUEUES
from .....golden.sm.grid.dependencies import TilePlan
from ....sim.payload import Beats, pack_beat, unpack
from ....sim.verilog import Verilog
from ..beats import program_beats
from .launches import Launches

NEVER = -1
"""The cycle of what did not happen."""
RECORD = np.dtype([(name, "<i8") for name in ("sm", "placed", "started", "released", "sent", "done", "activity_beats")])


class NodeOutput(NamedTuple):
    memory: np.ndarray
    records: np.ndarray
    """A `RECORD` for each tile."""
    statuses: Beats
    activities: list[Beats]


def write_node(folder: Path, sm: Verilog, hub: Verilog, plans: Sequence[TilePlan], launches: Launches) -> None:
    beats: dict[str, list[bytes]] = {name: [] for name in (*QUEUES, "flag")}
    table = []
    for plan, gates, flags in zip(plans, launches.gates, launches.flags, strict=True):
        program = plan.program
        commands = program_beats(program.parameters, program.queues, program.barrier_names)
        for queue in QUEUES:
            first, count = len(beats[queue]), len(commands[queue])
            table += [first, first + gates.get(queue, count), first + count]
            beats[queue] += [pack_beat(sm.streams[queue], beat) for beat in commands[queue]]
        table += [len(beats["flag"]), len(beats["flag"]) + len(flags)]
        beats["flag"] += [pack_beat(hub.streams["flag"], beat) for beat in flags]
    for name, of_hub in (("tile", launches.tiles), ("wait", launches.waits)):
        beats[name] = [pack_beat(hub.streams[name], beat) for beat in of_hub]

    folder.mkdir()
    for name, packed in beats.items():
        (folder / f"{name}.beats").write_bytes(b"".join(packed))
    np.array(table, "<u8").tofile(folder / "tiles")
    plans[0].program.host.data.tofile(folder / "memory")


def read_node(folder: Path, sm: Verilog) -> NodeOutput:
    def beats_of(name: str) -> Beats:
        port = sm.streams[name]
        return unpack(port, np.fromfile(folder / f"{name}.beats", np.uint8).reshape(-1, port.record_bytes))

    records, activity = np.fromfile(folder / "records", RECORD), beats_of("activity")
    ends = np.cumsum(records["activity_beats"])
    activities = [
        {name: values[end - count : end] for name, values in activity.items()}
        for end, count in zip(ends, records["activity_beats"], strict=True)
    ]
    return NodeOutput(np.fromfile(folder / "memory", np.uint8), records, beats_of("status"), activities)
