"""The blocks that a command can name: built in, installed by another package, or in a user's file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Annotated

from ..common.arguments import Accepts, is_path
from ..common.errors import InputError, look_up, unknown_name
from ..common.files import PathLike
from ..common.jobs import Progress
from ..common.presets import BUILT_IN_BLOCKS, DEFAULT_PRESET, Design, Overrides
from .benches import stream_proofs
from .env.bench import Bench
from .env.proof import Proof
from .user_rtl.python_code import UserCode
from .user_rtl.user_blocks import bench_in, require_whole_block

ENTRY_POINT_GROUP = "bit2rack.blocks"
STREAM_TOOLKIT = "streams"
"""What `prove` and the test plans call the stream toolkit, which has proofs but is no block."""

_BlockArgument = Annotated[PathLike, Accepts("a block, by its name or by its .py file", is_path)]
BlockArguments = _BlockArgument | Iterable[_BlockArgument]
"""Each is the name of a block, or the Python file that defines one."""

BENCHES: dict[str, type[Bench]] = {
    name: bench_in(import_module(f".benches.{name}.bench", __package__)) for name in BUILT_IN_BLOCKS
}
_RESERVED = [STREAM_TOOLKIT, *(name for name in BENCHES if name != "sm")]
"""Users could name a block `sm` before ours existed, so theirs takes its place."""
PROOFS: dict[str, Sequence[Proof]] = {
    STREAM_TOOLKIT: stream_proofs.PROOFS,
    **{name: bench.proofs for name, bench in BENCHES.items() if bench.proofs},
}


def bench_for(design: Design, block: str, *, full_size: bool = False) -> Bench:
    """The bench of a built-in block."""
    return look_up("block", block, BENCHES).of(design, full_size=full_size)


@dataclass(frozen=True)
class Selection:
    """The blocks of one command."""

    benches: dict[str, type[Bench]]
    arguments: dict[str, str]
    """What names each block on a command line. It is empty if the command named none, and so takes them all."""

    def design(self, preset: str = DEFAULT_PRESET, overrides: Overrides = ()) -> Design:
        more = {name: bench.presets for name, bench in self.benches.items() if not bench.is_built_in()}
        return Design.of(preset, overrides, more)

    def benches_of(self, design: Design) -> list[type[Bench]]:
        """A block that was named stays even if the preset lacks it, so that it is refused by name."""
        if self.arguments:
            return list(self.benches.values())
        left_out = self.left_out(design)
        return [bench for name, bench in self.benches.items() if name in design.blocks and name not in left_out]

    def left_out(self, design: Design) -> dict[str, str]:
        """Why each block that the design rules out cannot be built. One that was named is refused instead."""
        unnamed = [name for name in self.benches if not self.arguments and name in design.blocks]
        return {name: reason for name in unnamed if (reason := self.benches[name].why_not_built(design))}

    def setting_notes(self, design: Design, *, with_peer: bool = True) -> list[str]:
        """Name the overrides that do nothing for a block. Some do only `with_peer`, where a bench runs."""
        notes = []
        for bench in self.benches_of(design):
            idle = [*bench.unfollowed_settings, *(() if with_peer else bench.peer_settings)]
            if names := [name for name in idle if name in design.overrides]:
                notes.append(f"These settings have no effect on the RTL of {bench.name}: {', '.join(names)}.")
        return notes

    def argument(self, block: str) -> str:
        return self.arguments.get(block, block)

    @property
    def only(self) -> type[Bench]:
        (bench,) = self.benches.values()
        return bench

    def is_built_in(self, block: str) -> bool:
        return self.benches[block].is_built_in()

    def check_job_options(self, scheduler: str | None, resume: bool, progress: Progress) -> None:
        """Both options rest on a hash of all the code and data behind a result, and we have that only for our own."""
        if names := ", ".join(name for name in self.benches if not self.is_built_in(name)):
            if scheduler is not None:
                raise InputError(f"--scheduler runs only built-in blocks: its workers may have other code for {names}")
            if resume:
                progress(f"--resume keeps only the results of built-in blocks, so all of {names} is run again")


@contextmanager
def selected(blocks: BlockArguments, *, also: Sequence[str] = ()) -> Iterator[Selection]:
    """The blocks named, or with none named, all that are built in or installed. A user's are valid only inside.

    `also` are the names, other than those of blocks, that the command takes.
    """
    arguments = listed(blocks)
    installed = _installed(arguments)
    benches: dict[str, type[Bench]] = {}
    named: dict[str, str] = {}
    with UserCode() as code:
        for argument in arguments or dict.fromkeys([*BENCHES, *installed]):
            if argument in also:
                continue
            if argument.endswith(".py") or os.sep in argument:
                bench = _from_file(code, argument, taken=[*_RESERVED, *installed])
            elif argument in installed:
                bench = _from_entry_point(code, installed[argument])
            elif argument in BENCHES:
                bench = BENCHES[argument]
            else:
                raise unknown_name("block", argument, [*BENCHES, *installed, *also])
            if benches.setdefault(bench.name, bench) is not bench:
                raise InputError(f"{named[bench.name]} and {argument} both define a block named {bench.name}")
            named[bench.name] = argument
        yield Selection(benches, named if arguments else {})


def listed(blocks: BlockArguments) -> list[str]:
    """One argument or several, without repeats."""
    arguments = list(blocks) if isinstance(blocks, Iterable) and not isinstance(blocks, str) else [blocks]
    return list(dict.fromkeys(os.fspath(argument) for argument in arguments))


def _installed(asked: Sequence[str]) -> dict[str, EntryPoint]:
    """Nothing is imported yet, so a broken package stops only the commands that ask for its name or for all blocks."""
    found: dict[str, EntryPoint] = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        if entry.name in _RESERVED:
            owner = "a built-in block"
        elif found.setdefault(entry.name, entry) != entry:
            owner = _origin(found[entry.name])
        else:
            continue
        if entry.name in asked or not asked:
            raise InputError(f"{_origin(entry)}: the name {entry.name} is taken by {owner}")
    return found


def _origin(entry: EntryPoint) -> str:
    return f"the entry point `{entry.name} = {entry.value}`"


def _from_file(code: UserCode, path: str, taken: Sequence[str]) -> type[Bench]:
    module = code.import_file(Path(path))
    with _naming(path):
        bench = bench_in(module)
        if bench.name in taken:
            kind = "a built-in" if bench.name in _RESERVED else "an installed"
            raise InputError(f"the name {bench.name} is taken by {kind} block")
        return require_whole_block(bench)


def _from_entry_point(code: UserCode, entry: EntryPoint) -> type[Bench]:
    if not entry.pattern.match(entry.value):
        raise InputError(f"{_origin(entry)}: write it as MODULE:CLASS")
    module = code.import_installed(entry.module, _origin(entry))
    with _naming(_origin(entry)):
        classes = {name: each for name, each in vars(module).items() if isinstance(each, type) and name[0] != "_"}
        bench = require_whole_block(look_up("class", entry.attr, classes) if entry.attr else bench_in(module))
        if bench.name != entry.name:
            raise InputError(f"its block is named {bench.name}, and the two names must be the same")
        return bench


@contextmanager
def _naming(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error
