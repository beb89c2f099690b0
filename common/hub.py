"""Files of a model on Hugging Face, through its own client and cache."""

import re
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from .errors import InputError

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
INSTALL_HUB = "pip install 'bit2rack[hub]'"


def download(hub_id: str, file: str) -> str | None:
    """None only if the hub has said that there is no such file. Any other failure leaves that unknown."""
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise InputError(f"{hub_id} is not on this machine; to fetch it, {INSTALL_HUB}") from error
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
