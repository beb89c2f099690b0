"""The options that change what a kernel costs. Every cost function finds them as `device.settings`."""

from dataclasses import dataclass
from typing import Annotated

from ...common.options import Option, OptionGroup


@dataclass(frozen=True, kw_only=True)
class KernelSettings(OptionGroup):
    sparse_attention: Annotated[bool, Option("Keep two of every four attention scores. Lossy; Rubin only.")] = False


DEFAULT_SETTINGS = KernelSettings()
