"""Finding a model: a `config.json`, a folder with one, a built-in name, or a Hugging Face id."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ...common.errors import InputError, unknown_name
from ...common.files import PathLike, read_json_object
from ...common.toml_file import read_toml
from .build import model_from_config
from .model import Model

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SIDECAR = "hf_quant_config.json"


def model_names() -> list[str]:
    return list(_builtins())


def load_model(name: PathLike) -> Model:
    text = str(name)
    # os.path answers False for a name that is too long or unreadable, where pathlib raises.
    is_folder = os.path.isdir(text)  # noqa: PTH112
    path = Path(text, "config.json") if is_folder else Path(text)
    if os.path.exists(path):  # noqa: PTH110
        return _from_file(path)
    if builtin := _spellings().get(_plain(text)):
        return model_from_config(builtin, _builtin_config(builtin), builtin)
    is_local = is_folder or path.suffix == ".json" or os.path.isdir(text.rpartition("/")[0])  # noqa: PTH112
    if not is_local and _HUB_ID.fullmatch(text):
        return _from_hub(text)
    if is_local or path.name != text:
        return _from_file(path)
    raise unknown_name("model", text, model_names())


def _from_file(path: Path) -> Model:
    name = path.absolute().parent.name if path.name == "config.json" else path.stem
    sidecar = path.with_name(_SIDECAR)
    has_sidecar = path.name == "config.json" and sidecar.exists()
    return model_from_config(name, read_json_object(path), path, read_json_object(sidecar) if has_sidecar else None)


@cache
def _from_hub(hub_id: str) -> Model:
    config, sidecar = read_json_object(_download(hub_id, "config.json")), None
    with suppress(InputError):  # most checkpoints have none
        sidecar = read_json_object(_download(hub_id, _SIDECAR))
    return model_from_config(hub_id, config, hub_id, sidecar)


def _download(hub_id: str, file: str) -> str:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        advice = "pip install 'bit2rack[hub]'"
        raise InputError(f"{hub_id} is no file or built-in model; to fetch it, {advice}") from error
    try:
        return hf_hub_download(hub_id, file)
    except Exception as error:  # the hub's HTTP client raises its own kinds, which share no base
        reason = " ".join(str(error).split())
        raise InputError(f"cannot fetch {hub_id}'s {file} from Hugging Face: {reason:.300}") from error


@cache
def _builtins() -> dict[str, dict[str, Any]]:
    return read_toml(Path(__file__).with_name("builtin.toml"))["models"]


def _builtin_config(name: str) -> dict[str, Any]:
    entry = _builtins()[name]
    return _builtin_config(entry["like"]) | entry if "like" in entry else entry


def _plain(name: str) -> str:
    return re.sub(r"[\s/_.-]", "", name.lower())


@cache
def _spellings() -> dict[str, str]:
    return {
        _plain(spelling): name
        for name, entry in _builtins().items()
        for alias in entry["aliases"]
        for spelling in (name, alias, alias.partition("/")[2])
    }
