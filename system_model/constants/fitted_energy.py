"""The constants that turn a GPU's work into watts, which `calibrate` fits to measured power."""

from dataclasses import dataclass

from .fitted import Fitted, fitted


@dataclass(frozen=True)
class Energy(Fitted):
    """All are at the full clock and voltage. An SM here has the area of the preset's own."""

    family = "energy"

    idle_w_per_sm: float = fitted(1.3, 0.3, 3)
    """The whole package at rest, with its memory and links, over its SMs."""
    static_pj_per_sm_cycle: float = fitted(500, 20, 3000)
    """What clocks, schedulers and polling add while a kernel keeps the SMs at work."""
    logic_scale: float = fitted(1, 0.5, 2)
    """The energy of a real MAC or exponential, over that of the RTL's mapped netlist. With much more, long GEMMs could
    not keep their measured rates within the power limit."""
    memory_pj_per_bit: float = fitted(10, 5, 25)
    """From the HBM devices, which alone take about 4, to L2."""
    link_pj_per_bit: float = fitted(20, 2, 60)
    """Sending a bit, and receiving another."""


@dataclass(frozen=True)
class Mxfp8Kernels(Fitted):
    """On Blackwell, vLLM's steps in MXFP8 draw hundreds of watts more, even for one user. The cause is not known."""

    family = "mxfp8_kernels"

    added_pj_per_sm_cycle: float = fitted(300, 1, 3000)
