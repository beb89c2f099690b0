"""The bench of `sm`."""

from ....common.parameters.sm import SM
from ...env.bench import Bench


class SmBench(Bench):
    name = "sm"
    presets = SM
