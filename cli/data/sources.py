"""Where each set comes from, whose it is, and the hashes that it must have."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...common.toml_file import read_toml

GITHUB_FILES = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Source:
    set: str
    credit: str
    licence: str
    origin: str

    def notice(self, changes: str) -> bytes:
        return f"{self.credit}.\nLicence: {self.licence}\nFrom: {self.origin}\n\n{changes}\n".encode()


class Pin(NamedTuple):
    remote_path: str
    """Below GitHub's address, or a mirror's."""
    path: str
    """Below the user's folder."""
    size_bytes: int
    sha256: str


@dataclass(frozen=True)
class Repository:
    set: str
    name: str
    commit: str
    credit: str
    licence: str
    remote_folder: str
    folder: str
    files: dict[str, tuple[int, str]]
    renamed: dict[str, str] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        origin = f"https://github.com/{self.name}/tree/{self.commit}/{self.remote_folder}"
        return Source(self.set, self.credit, self.licence, origin)

    @property
    def pins(self) -> list[Pin]:
        remote = f"{self.name}/{self.commit}/{self.remote_folder}"
        return [
            Pin(f"{remote}/{name}", f"{self.folder}/{self.renamed.get(name, name)}", *size_and_hash)
            for name, size_and_hash in self.files.items()
        ]

    @property
    def notice_path(self) -> str:
        return f"{self.folder}/NOTICE-{self.name.partition('/')[2]}.txt"

    @property
    def notice(self) -> bytes:
        renamed = "".join(f"\n{new} is {old}." for old, new in self.renamed.items())
        return self.source.notice(f"The files' contents are unchanged. The repository has the licence's text.{renamed}")


def repositories() -> list[Repository]:
    return [Repository(**entry) for entry in read_toml(Path(__file__).with_name("pins.toml"))["repositories"]]


class Wheel(NamedTuple):
    project: str
    version: str
    platform: str
    python: str
    sha256: str


# aiconfigurator's own wheel holds only code. Only data are read from this one, so it serves on any machine.
AICONFIGURATOR = Wheel(
    "aiconfigurator-core",
    "0.12.0",
    "manylinux_2_28_x86_64",
    "3.11",
    "aadc4aad0a00bf8a61c477c62bef43de479849c3aa0b1c3078068e08309eccc4",
)
_IN_WHEEL = f"the Python package {AICONFIGURATOR.project} {AICONFIGURATOR.version}"
TIMINGS = Source(
    "measured",
    "Kernel timings and serving runs from NVIDIA's aiconfigurator; the runs are mostly SemiAnalysis's InferenceX",
    "Apache-2.0",
    _IN_WHEEL,
)
MODEL_CONFIGS = Source(
    "measured",
    "Hugging Face configs by each model's makers, as NVIDIA's aiconfigurator carries them",
    "each model's own",
    _IN_WHEEL,
)
