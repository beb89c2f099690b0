"""The options that change what a kernel costs. Every cost function finds them as `device.settings`."""

from typing import Annotated

from ...common.options import Option, OptionGroup


class KernelSettings(OptionGroup):
    sparse_attention: Annotated[bool, Option("Keep two of every four attention scores. Lossy; Rubin only.")] = False


DEFAULT_SETTINGS = KernelSettings()
