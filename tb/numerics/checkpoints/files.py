"""The files of a checkpoint as one set of tensors: a single file, the shards of an index, or a folder."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath

import numpy as np

from ....common.arguments import is_path
from ....common.errors import InputError
from ....common.files import PathLike, protect_input, read_json_object
from ..arrays import load_arrays
from .config import Config, read_config
from .names import Beside, Names, natural_name
from .safetensors_file import FileTensor, read_header

_SHARD, _INDEX = ".safetensors", ".index.json"
_NUMBERED = re.compile(r"(?P<stem>.*?)\d+-of-(?P<count>\d+)\.safetensors", re.IGNORECASE)
_MAX_INDEX_BYTES = 256 << 20  # a model of many experts lists some 300,000 tensors


@dataclass(frozen=True)
class ArrayTensor:
    """An array of a numpy file, which looks like a `FileTensor`."""

    name: str
    path: Path
    array: np.ndarray
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> str:
        return self.array.dtype.name

    def read(self, index: int | None = None) -> np.ndarray:
        return self.array if index is None else self.array[index]


Tensor = FileTensor | ArrayTensor


class Checkpoint:
    """A shard is opened only when one of its tensors is wanted, so the others need not be there."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.notes: list[str] = []
        self._tensors_of: Callable[[Path], Mapping[str, Tensor]] = cache(_tensors_of)
        self._holders: dict[str, list[Path]] = {}
        self._indexed: set[Path] = set()
        self._folder: Path | None = self.path.parent
        self._is_one_file = False
        try:
            self._open()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        self.names = sorted(self._holders)

    def _open(self) -> None:
        if self.path.is_dir():
            self._folder = self.path
            self._add_folder()
        elif self.path.suffix.lower() == ".json":
            self._add_index(read_index(self.path))
        else:
            self._is_one_file = True
            self._add_file(self.path)
            if self.path.suffix.lower() == _SHARD:
                self._add_indexes_of_shard()
            else:
                self._folder = None  # a numpy file stands alone

    def _add_file(self, file: Path) -> None:
        for name in self._tensors_of(file):
            self._holders.setdefault(name, []).append(file)

    def _add_index(self, index: Mapping[str, Path]) -> None:
        for name, shard in index.items():
            if shard not in self._holders.setdefault(name, []):
                self._holders[name].append(shard)
        for shard in set(index.values()):
            protect_input(shard)
            self._indexed.add(shard)

    def _add_folder(self) -> None:
        """Mistral's folders hold a model twice under different names, so every index counts, and so do other files."""
        for index in _files_in(self.path, _SHARD + _INDEX):
            self._add_index(read_index(index))
        listed = set(self._holders)
        for file in _files_in(self.path, _SHARD):
            if file in self._indexed:
                continue
            if listed.isdisjoint(self._tensors_of(file)):
                self._add_file(file)
            else:
                self.notes.append(f"{file} is left out, because it repeats tensors that an index finds elsewhere.")
        if not self._holders:
            raise InputError(f"{self.path} is a directory with no tensor in a {_SHARD} file")

    def _add_indexes_of_shard(self) -> None:
        for file in _files_in(self.path.parent, _SHARD + _INDEX):
            protect_input(file)  # before the `try`, so that a clash with an output is not taken for damage
            try:
                index = read_index(file)
            except InputError as error:  # it may belong to another model
                self.notes.append(f"An index is not used: {error}.")
                continue
            if self.path in index.values():
                self._add_index(
                    {name: shard for name, shard in index.items() if name not in self._own or shard == self.path}
                )

    @property
    def _own(self) -> Mapping[str, object]:
        return self._tensors_of(self.path) if self._is_one_file else self._holders

    def weights(self) -> list[str]:
        """The names to offer. A shard offers its own, though it can reach the others through its index."""
        return Names(self._holders).weights(self._own)

    def names_near(self, name: str) -> Names:
        """Those of its module, where all of a weight's tensors are. Sorting out a whole model would take seconds."""
        module = "".join(natural_name(name).rpartition(".")[:2])
        start = bisect_left(self.names, module)
        stop = bisect_right(self.names, module, key=lambda each: each[: len(module)])
        return Names(self.names[start:stop])

    def stray_scales(self, name: str) -> list[str]:
        """The scales that belong to no weight, so that any of them could be this one's."""
        return [each for each in Names(self._holders).stray_scales() if each != name]

    def __contains__(self, name: str) -> bool:
        return name in self._holders

    def __getitem__(self, name: str) -> Tensor:
        first, *others = (self._tensor_in(file, name) for file in self._holders[name])
        for other in others:
            alike = (first.dtype, first.shape) == (other.dtype, other.shape)
            if not alike or first.read().tobytes() != other.read().tobytes():
                raise InputError(f"{first.path} and {other.path} hold different {name}; name one file or one index")
        return first

    def _tensor_in(self, file: Path, name: str) -> Tensor:
        try:
            return self._tensors_of(file)[name]
        except KeyError:
            raise InputError(f"the index puts {name} in {file}, which does not hold it") from None
        except InputError as error:
            raise InputError(f"the index puts {name} in a shard that is of no use: {error}") from error

    @cached_property
    def config(self) -> Config:
        return Config() if self._folder is None else read_config(self._folder)

    def lacks_shards(self, file: Path) -> bool:
        """Whether `file` is numbered as one of several shards, and nothing tells what the others hold."""
        numbered = _NUMBERED.fullmatch(file.name)
        if not numbered or file in self._indexed:
            return False
        files = [file] if self._is_one_file else _files_in(file.parent, f"-of-{numbered['count']}{_SHARD}")
        return sum(each.name.startswith(numbered["stem"]) for each in files) < int(numbered["count"])

    def scale_outside(self, weight: Tensor) -> str | None:
        """`FILE:NAME` of what may be the weight's scale, in a file nearby or left out of the index."""
        return self._outside(weight, lambda beside: beside.scales + beside.ownerless)

    def pre_quant_scale_outside(self, weight: Tensor) -> str | None:
        """Likewise. An index is trusted to list it, which spares a look into every shard for every weight."""
        return None if weight.path in self._indexed else self._outside(weight, lambda beside: beside.pre_quant_scales)

    def _outside(self, weight: Tensor, wanted: Callable[[Beside], list[str]]) -> str | None:
        for file in _files_in(weight.path.parent, _SHARD) if self._folder else ():
            try:
                tensors = self._tensors_of(file)
            except InputError:  # an unrelated file may be damaged
                continue
            if file != weight.path and natural_name(weight.name) in map(natural_name, tensors):
                continue  # another copy of the weight has scales of its own
            if found := wanted(Names({weight.name, *tensors}).beside(weight.name)):
                return f"{file}:{min(found)}"
        return None


def _tensors_of(file: Path) -> Mapping[str, Tensor]:
    if file.suffix.lower() == _SHARD:
        return read_header(file)
    return {name: ArrayTensor(name, file, array) for name, array in load_arrays(file).items()}


def _files_in(folder: Path, ending: str) -> Iterable[Path]:
    """Hidden files are left out, since macOS puts a `._NAME` beside each file on other systems' disks."""
    return sorted(file for file in folder.glob("[!.]*") if file.name.lower().endswith(ending))


def read_index(path: Path) -> dict[str, Path]:
    """The shard of each tensor. Only the names are checked, because Hugging Face's cache links each file to a blob."""
    shards = read_json_object(path, max_bytes=_MAX_INDEX_BYTES).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{path} is not an index of shards: it needs a weight_map from tensors to files")
    files: dict[str, Path] = {}
    for name, shard in shards.items():
        if not isinstance(shard, str) or not is_path(shard) or not shard.lower().endswith(_SHARD):
            raise InputError(f"{path} puts {name!r:.80} in {shard!r:.80}, which is no {_SHARD} file")
        if shard not in files:
            place = PureWindowsPath(shard)  # it knows both kinds of slash
            if place.anchor or ".." in place.parts:
                raise InputError(f"{path} puts {name!r:.80} in {shard!r:.80}, which is outside its folder")
            files[shard] = path.parent.joinpath(*place.parts)
    return {name: files[shard] for name, shard in shards.items()}
