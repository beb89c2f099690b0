"""Finding a model: a `config.json`, a folder with one, a built-in name, or a Hugging Face id."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ...common.errors import InputError, unknown_name
from ...common.files import PathLike, read_json_object
from ...common.hub import HUB_ID, download
from ...common.toml_file import read_toml
from .build import model_from_config
from .model import Model
from .quantisation.scheme import SIDECAR

# A path such as "./deepseek-r1" or "deepseek-r1/" is never a built-in name.
_NAME = re.compile(r"[^\W_]([\w .-]*[^\W_])?(/[^\W_]([\w .-]*[^\W_])?)?")
_AWQ_AND_GPTQ_SIDECARS = ("quantize_config.json", "quant_config.json")


def model_names() -> list[str]:
    return list(_builtins())


def load_model(name: PathLike) -> Model:
    text = str(name)
    if not text.strip():
        raise InputError("the model's name is empty; give a built-in name, a config.json, a folder or a hub id")
    # os.path answers False for a name that is too long or unreadable, where pathlib raises.
    is_folder = os.path.isdir(text)  # noqa: PTH112
    path = Path(text, "config.json") if is_folder else Path(text)
    if os.path.lexists(path):
        return _from_file(path)
    is_name = _NAME.fullmatch(text.strip())
    if is_name and (builtin := _spellings().get(_plain(text))):
        return model_from_config(builtin, _builtin_config(builtin), builtin)
    is_local = is_folder or path.suffix == ".json" or os.path.isdir(text.rpartition("/")[0])  # noqa: PTH112
    if not is_local and HUB_ID.fullmatch(text):
        return _from_hub(text)
    if is_local or path.name != text:
        return _from_file(path)
    raise unknown_name("model", text, model_names())


def _from_file(path: Path) -> Model:
    is_folders = path.name == "config.json"
    name = Path(os.path.abspath(path)).parent.name if is_folders else path.stem  # noqa: PTH100
    sidecar = path.with_name(SIDECAR)
    # A link that leads nowhere, as in a hub cache that was copied without its blobs, is an error too.
    has_sidecar = is_folders and os.path.lexists(sidecar)
    model = model_from_config(name, read_json_object(path), path, read_json_object(sidecar) if has_sidecar else None)
    unread = (_AWQ_AND_GPTQ_SIDECARS if model.checkpoint_dtype is None else ()) if is_folders else (SIDECAR,)
    notes = [f"{file} beside {path.name} was not read." for file in unread if os.path.lexists(path.with_name(file))]
    return replace(model, notes=(*notes, *model.notes)) if notes else model


@cache
def _from_hub(hub_id: str) -> Model:
    config = download(hub_id, "config.json")
    if config is None:
        raise InputError(f"cannot fetch {hub_id}'s config.json from Hugging Face: it has none (404)")
    sidecar = download(hub_id, SIDECAR)
    return model_from_config(hub_id, read_json_object(config), hub_id, read_json_object(sidecar) if sidecar else None)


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
        for spelling in (name, alias, alias.rpartition("/")[2])
    }
