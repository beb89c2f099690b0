"""A checkpoint's files, in a folder or on Hugging Face. Each is fetched only once those before it have passed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ....common.errors import InputError
from ....common.files import PathLike, read_text
from ....common.hub import HUB_ID, INSTALL_HUB, download
from ..checkpoints.files import Checkpoint, read_index

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_MAX_TOKENIZER_BYTES = 256 << 20


@contextmanager
def tokenizer_errors(problem: str) -> Iterator[None]:
    """The library raises a plain `Exception`, or where its Rust code panics, a kind that is not even that."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise InputError(f"{problem}: {error!s:.200}") from error


class ModelFiles:
    def __init__(self, model: PathLike) -> None:
        self.name = name = str(model)
        # os.path answers False for a name that is too long or unreadable, where pathlib raises.
        is_folder, is_file = os.path.isdir(name), os.path.isfile(name)  # noqa: PTH112, PTH113
        self._folder = Path(name) if is_folder else None
        if is_file and Path(name).name == "config.json":
            self._folder = Path(name).parent
        elif is_file:
            raise InputError(f"{name} is a file; give the checkpoint's folder, which also holds its config.json")
        elif not is_folder and (not HUB_ID.fullmatch(name) or os.path.isdir(name.partition("/")[0])):  # noqa: PTH112
            raise InputError(f"{name!r:.200} is no folder, and no Hugging Face id such as HuggingFaceTB/SmolLM2-135M")

    def find(self, file: str) -> Path | None:
        if self._folder is None:
            fetched = download(self.name, file)
            return Path(fetched) if fetched else None
        return self._folder / file if os.path.lexists(self._folder / file) else None

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise InputError(f"{self.name} has no {file}")

    def tokenizer(self) -> "Tokenizer":
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise InputError(f"run-model needs the tokenizers package; {INSTALL_HUB}") from error
        path = self.require("tokenizer.json")
        text = read_text(path, max_bytes=_MAX_TOKENIZER_BYTES)
        with tokenizer_errors(f"{path} is not a tokenizer"):
            tokenizer = Tokenizer.from_str(text)
        # A file that was saved after training may ask for these, and they would change the prompt.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def checkpoint(self) -> Checkpoint:
        """As in transformers, a single file comes before an index of shards."""
        if whole := self.find(_WEIGHTS):
            return Checkpoint(whole)
        if index := self.find(_INDEX):
            for shard in sorted(set(read_index(index).values())) if self._folder is None else ():
                self.require(shard.relative_to(index.parent).as_posix())
            return Checkpoint(index)
        raise InputError(f"{self.name} has no {_WEIGHTS} and no {_INDEX}; run-model reads only safetensors")
