"""The options that change what a GPU does with a model. Every function finds them as `device.settings`."""

from typing import Annotated

from ...common.options import AMOUNT, Option, OptionGroup
from ..constants.fitted_engines import ENGINES


class MemorySettings(OptionGroup):
    memory_utilization: Annotated[
        float | None,
        Option("The share of each GPU's memory that the engine takes. Default: its own.", (1e-3, 1), metavar="SHARE"),
    ] = None
    memory_reserve_gb: Annotated[
        float | None, Option("What the driver, communication and CUDA graphs take of that. Default: its own.", AMOUNT)
    ] = None


class DeviceSettings(MemorySettings):
    engine: Annotated[str, Option("The serving engine.", choices=ENGINES)] = "trtllm"
    sparse_attention: Annotated[bool, Option("Keep two of every four attention scores. Lossy; Rubin only.")] = False


DEFAULT_SETTINGS = DeviceSettings()
