"""The options that change what a GPU does with a model. Every function finds them as `device.settings`."""

from typing import Annotated

from ...common.options import AMOUNT, Option, OptionGroup
from ...common.parameters.node import LAUNCHES as ON_THE_RTL
from ..constants.fitted_engines import ENGINES

LAUNCHES = (*ON_THE_RTL, "persistent")


class EngineSettings(OptionGroup):
    """What an engine chooses by itself unless it is told otherwise."""

    launch: Annotated[
        str | None,
        Option("How kernels follow each other; persistent is a bound. Default: as the engine does.", choices=LAUNCHES),
    ] = None
    memory_utilization: Annotated[
        float | None,
        Option("The share of each GPU's memory that the engine takes. Default: its own.", (1e-3, 1), metavar="SHARE"),
    ] = None
    memory_reserve_gb: Annotated[
        float | None, Option("What the driver, communication and CUDA graphs take of that. Default: its own.", AMOUNT)
    ] = None


class PowerCap(OptionGroup):
    power_cap_w: Annotated[
        float | None, Option("Each GPU lowers its clock to stay under this. Default: its own limit.", AMOUNT)
    ] = None


class DeviceSettings(EngineSettings, PowerCap):
    engine: Annotated[str, Option("The serving engine.", choices=ENGINES)] = "trtllm"
    sparse_attention: Annotated[bool, Option("Keep two of every four attention scores. Lossy; Rubin only.")] = False
    load_balancing: Annotated[bool, Option("Place the experts on their GPUs by their past loads.")] = False


DEFAULT_SETTINGS = DeviceSettings()
