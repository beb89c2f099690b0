"""A builder of programs: it hands out barriers and memory, and collects the commands of each queue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...common.arguments import checked
from ...common.errors import InputError, WrongType, look_up, require_choice, require_range
from ...common.parameters.sm import SmParameters
from ...common.sm_interface import GROUP_ROWS, PITCHES, QUEUES, TMEM_WORD_COLUMNS
from .commands import Arrive, Command, Commit, Queues, Tile, Wait
from .fields import is_whole, shown
from .host_memory import HostMemory, Tensor, round_up
from .rules import MAX_ARRIVALS


@dataclass(frozen=True)
class Barrier:
    """A barrier whose phases each need `arrivals` arrivals."""

    index: int
    arrivals: int

    def wait(self, phase: int) -> Wait:
        """Wait until this phase, counted from 0, is complete. Phase -1 is complete from the start."""
        if not is_whole(phase):
            raise WrongType(f"phase must be an integer, not {shown(phase)}")
        return Wait(self.index, phase % 2)

    def arrive(self, expect_bytes: int = 0) -> Arrive:
        """The command that arrives, and makes the phase also wait for `expect_bytes` from copies."""
        return Arrive(self.index, self.arrivals, expect_bytes)

    def commit(self, *, early: bool = False) -> Commit:
        """The command that arrives once the earlier matrix commands are complete or, if `early`, have read their A."""
        return Commit(self.index, self.arrivals, early)


class Program:
    """The commands and the global memory of one run. In a pair, what is handed out is the same on both SMs."""

    @checked
    def __init__(self, parameters: SmParameters, memory: HostMemory | None = None) -> None:
        parameters.require_buildable()
        self.parameters = parameters
        self.queues: list[Queues] = [{name: [] for name in QUEUES} for _ in range(parameters.sms)]
        self.barrier_names: list[str] = []
        self.host = memory or HostMemory()
        """Its global memory, which other programs may share."""
        self._smem_bytes = self._tmem_columns = 0

    @property
    def memory(self) -> np.ndarray:
        """The bytes of global memory at the start, from address 0 on. They are for reading only."""
        view = self.host.data
        view.flags.writeable = False
        return view

    def add(self, queue: str, *commands: Command, sm: int = 0) -> None:
        """Append commands to the queue of this name. In a pair, `sm` is 0 or 1."""
        # A long program calls this very often, so it does without `checked`.
        if not isinstance(queue, str):
            raise WrongType(f"queue must be one of {', '.join(QUEUES)}, not {shown(queue)}")
        if not is_whole(sm) or not 0 <= sm < len(self.queues):
            choices = "0 or 1" if self.parameters.pair else "0 unless the parameters have sm.pair=true"
            raise InputError(f"sm must be {choices}, not {shown(sm)}")
        for command in commands:
            if not isinstance(command, Command):
                raise WrongType(f"each argument after the queue must be one command, not {shown(command)}")
        look_up("queue", queue, self.queues[sm]).extend(commands)

    @checked
    def barrier(self, name: str, arrivals: int = 1) -> Barrier:
        """Take one of the SM's barriers. Its name shows in errors and in the timeline."""
        require_range("arrivals", arrivals, 1, MAX_ARRIVALS)
        if len(self.barrier_names) == self.parameters.barriers:
            raise InputError(f"the program needs more than this SM's {self.parameters.barriers} barriers")
        self.barrier_names.append(name)
        return Barrier(len(self.barrier_names) - 1, arrivals)

    @checked
    def tile(self, rows: int, row_bytes: int, pitch: int) -> Tile:
        """Room in shared memory for `rows` rows, in as many blocks of `pitch` bytes a row as they need."""
        require_choice("a tile's pitch", pitch, PITCHES)
        require_range("rows", rows, 0)
        require_range("row_bytes", row_bytes, 0)
        address = round_up(self._smem_bytes, GROUP_ROWS * pitch)
        end = address + round_up(rows, GROUP_ROWS) * round_up(row_bytes, pitch)
        if end > self.parameters.smem_bytes:
            raise InputError(f"the program needs more than this SM's {self.parameters.smem_kib} KiB of shared memory")
        self._smem_bytes = end
        return Tile(address, pitch)

    @checked
    def columns(self, count: int) -> int:
        """Room in tensor memory. Returns its first column."""
        require_range("count", count, 0)
        first, end = self._tmem_columns, self._tmem_columns + round_up(count, TMEM_WORD_COLUMNS)
        if end > self.parameters.tmem_columns:
            raise InputError(f"the program needs more than this SM's {self.parameters.tmem_columns} TMEM columns")
        self._tmem_columns = end
        return first

    @checked
    def tensor(self, matrix: np.ndarray, box: Iterable[int]) -> Tensor:
        """Put a matrix in global memory, with a descriptor for boxes of that many rows and columns."""
        if len(box := tuple(box)) != 2:
            raise InputError(f"box must be two numbers, its rows and its columns, not {box}")
        return self.host.tensor(self.host.matrix(matrix), (box[0], box[1]))

    @checked
    def place(self, data: bytes | bytearray) -> int:
        """Put bytes in global memory, at the start of a line. Returns their address."""
        return self.host.place(data)


def host_of(programs: Sequence[Program]) -> HostMemory:
    """The global memory of programs that are to run together."""
    if not programs:
        raise InputError("there is no program to run")
    if any(program.host is not programs[0].host for program in programs):
        raise InputError("programs that run together must be built on one HostMemory")
    return programs[0].host
