"""Finding a model: a `config.json`, a folder with one, a built-in name, or a Hugging Face id."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ...common.errors import InputError, unknown_name
from ...common.files import PathLike, read_json_object
from ...common.toml_file import read_toml
from .build import model_from_config
from .model import Model
from .quantisation.scheme import SIDECAR

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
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
    if not is_local and _HUB_ID.fullmatch(text):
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
    config = _download(hub_id, "config.json")
    if config is None:
        raise InputError(f"cannot fetch {hub_id}'s config.json from Hugging Face: it has none (404)")
    sidecar = _download(hub_id, SIDECAR)
    return model_from_config(hub_id, read_json_object(config), hub_id, read_json_object(sidecar) if sidecar else None)


def _download(hub_id: str, file: str) -> str | None:
    """None only if the hub has said that there is no such file. Any other failure leaves that unknown."""
    try:
        import huggingface_hub as hub
    except ImportError as error:
        advice = "pip install 'bit2rack[hub]'"
        raise InputError(f"{hub_id} is no file or built-in model; to fetch it, {advice}") from error
    try:
        return hub.hf_hub_download(hub_id, file)
    except Exception as error:  # the hub's HTTP client raises its own kinds, which share no base
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == HTTPStatus.NOT_FOUND or _known_to_be_missing(hub, hub_id, file):
            return None
        reason = " ".join(str(error).split())
        raise InputError(f"cannot fetch {hub_id}'s {file} from Hugging Face: {reason:.300}") from error


def _known_to_be_missing(hub: Any, hub_id: str, file: str) -> bool:
    """The hub's cache remembers an earlier 404, so a model that was fetched once also loads offline."""
    with suppress(ValueError):  # an id that the hub would not accept
        return not isinstance(hub.try_to_load_from_cache(hub_id, file), str | None)
    return False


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
