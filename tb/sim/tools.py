"""Finding, installing and running Icarus, Verilator and Yosys."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...common.arguments import public_command
from ...common.errors import ToolError
from ...common.files import require_room, write_text
from ...common.jobs import Progress, silent
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from .cache import cache_folder, cache_root, digest, discard, is_plain, locked, plain_temporary_root


@dataclass(frozen=True)
class _Requirement:
    program: str
    version_flag: str
    oldest: tuple[int, int]
    conda_spec: str


_REQUIREMENTS = {
    "icarus": _Requirement("iverilog", "-V", (12, 0), "iverilog 13.*"),
    "verilator": _Requirement("verilator", "--version", (5, 36), "verilator 5.052.*"),
    "yosys": _Requirement("yosys", "-V", (0, 50), "yosys 0.69.*"),
}
# Verilator recompiles its runtime for every design, which ccache turns into a copy.
_CONDA_SPECS = [*(r.conda_spec for r in _REQUIREMENTS.values()), "ccache"]
_COMPLAINT = re.compile(
    r"^(?!%Warning| +\d* \|)(?!.*(?:: warning:|see full log|errors?, \d+ warning))"
    r".*(error|fatal:|sorry:|Include file|Unknown module)",
    re.I,
)
_INSTALLED_MARK = ".complete"
_SPARE_ROOT = Path("/var/tmp")


@dataclass(frozen=True)
class Tool:
    """An installed program."""

    path: Path
    version: str

    def environment(self) -> dict[str, str]:
        """The tool's own folder comes first on PATH, so that it finds the compiler that came with it."""
        search_path = os.pathsep.join([str(self.path.parent), os.environ.get("PATH", os.defpath)])
        # An outer make's job server and another Verilator's root would both mislead the build.
        inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS")}
        if self.path.is_relative_to(_prefix()):
            inherited.pop("VERILATOR_ROOT", None)
        return inherited | {"PATH": search_path} | dict.fromkeys(("TMPDIR", "TMP"), str(plain_temporary_root()))

    def run(self, command: Sequence[object], *, cwd: Path, what: str, env: Mapping[str, str] = {}) -> str:
        """Run one of the tool's programs and return what it printed."""
        try:
            done = subprocess.run(
                [str(word) for word in command], cwd=cwd, env=self.environment() | dict(env),
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                text=True, errors="replace", check=False,
            )  # fmt: skip
        except OSError as error:
            raise ToolError(f"{what} needs {command[0]}: {error.strerror}") from error
        require_room(cwd)
        if done.returncode:
            lines = done.stdout.strip().splitlines() or [f"exit status {done.returncode}"]
            cause = next((line for line in lines if _COMPLAINT.search(line)), lines[-1])
            raise ToolError(f"{what} failed: {cause.strip()}")
        return done.stdout


@dataclass(frozen=True)
class SetupResult(Result):
    """The simulators and Yosys that the other functions will use."""

    tools: dict[str, Tool]

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `tools`."""
        return [{"tool": name} | row_of(tool) for name, tool in self.tools.items()]

    def _short_form(self) -> ShortForm:
        return ShortForm("The tools", {}, self.to_rows(), ("tool", "version", "path"))


def _prefix() -> Path:
    """The tools cannot run from a path with a space, so for such a cache they go in a private folder elsewhere."""
    if is_plain(cache_root()):
        return cache_root() / "tools" / digest(*_CONDA_SPECS)
    private = _SPARE_ROOT / f"bit2rack-{os.getuid()}"
    with suppress(OSError):
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return private / digest(cache_root(), *_CONDA_SPECS)
    raise ToolError(
        f"the tools cannot run from {cache_root()}, and {private} is not a folder of yours alone; "
        "set BIT2RACK_CACHE to a path with no space or punctuation"
    )


@cache
def _banner(path: str, flag: str) -> str:
    environment = Tool(Path(path), "").environment()
    try:
        done = subprocess.run([path, flag], env=environment, capture_output=True, text=True, check=False)
    except OSError:
        return ""
    return done.stdout


def _version(path: str, flag: str) -> str:
    found = re.search(r"\d+\.\d+", _banner(path, flag))
    return found.group() if found else ""


def tool_banners() -> list[str]:
    """How each tool that is installed names itself, which tells two builds of one release apart."""
    banners = []
    for name, requirement in _REQUIREMENTS.items():
        with suppress(ToolError):
            banners.append(_banner(str(find_tool(name).path), requirement.version_flag))
    return banners


def find_tool(name: str) -> Tool:
    """Take the tool on PATH if it is new enough, or else the one that `setup` installed."""
    requirement = _REQUIREMENTS[name]
    candidates = [shutil.which(requirement.program)]
    if (_prefix() / _INSTALLED_MARK).exists():
        candidates.append(str(_prefix() / "bin" / requirement.program))
    problem = "is not installed"
    for path in filter(None, candidates):
        if version := _version(path, requirement.version_flag):
            if tuple(map(int, version.split("."))) >= requirement.oldest:
                return Tool(Path(path).absolute(), version)
            problem = f"{version} at {path} is too old"
    raise ToolError(f"{requirement.program} {problem}; run `bit2rack setup`")


@public_command
def setup(*, progress: Progress = silent) -> SetupResult:
    """Install the simulators and Yosys from conda-forge into the cache, unless they are there whole, or on PATH."""
    with locked("tools"):
        prefix = _prefix()
        installed = (prefix / _INSTALLED_MARK).exists()
        with suppress(ToolError):
            if not installed or _is_whole(prefix):
                return SetupResult({name: find_tool(name) for name in _REQUIREMENTS})
        if installed:
            progress(f"the tools in {prefix} are damaged")
            discard(cache_folder("downloads"))  # its files are hard links to the damaged ones
        progress(f"installing {', '.join(_CONDA_SPECS)} into {prefix}")
        discard(prefix)
        asyncio.run(_install(prefix))
        _mark_installed(prefix)
        _banner.cache_clear()
        return SetupResult({name: find_tool(name) for name in _REQUIREMENTS})


def _mark_installed(prefix: Path) -> None:
    """The mark lists the size of each file. Python may rewrite its bytecode, so that is left out."""
    files = [path for path in prefix.rglob("*") if path.suffix != ".pyc" and not path.is_symlink() and path.is_file()]
    sizes = {str(path.relative_to(prefix)): path.stat().st_size for path in files}
    write_text(prefix / _INSTALLED_MARK, json.dumps(sizes))


def _is_whole(prefix: Path) -> bool:
    try:
        sizes = json.loads((prefix / _INSTALLED_MARK).read_text() or "{}")  # release 0.1.0 left the mark empty
        return all((prefix / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


async def _install(prefix: Path) -> None:
    import rattler

    channel = os.environ.get("BIT2RACK_CONDA_CHANNEL", "conda-forge")
    downloads = cache_folder("downloads")
    try:
        records = await rattler.solve(
            [channel],
            _CONDA_SPECS,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())
        raise ToolError(f"could not install the tools from {channel}: {cause}") from error
