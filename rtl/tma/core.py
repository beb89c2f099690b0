"""The tensor copy unit's address generator."""

from dataclasses import replace

from amaranth.hdl import Module
from amaranth.lib import wiring

from ...common.parameters.tma import TmaParameters
from ..toolkit.part import Part
from ..toolkit.streams import sink, source
from .cache import DescriptorCache
from .layouts import DESCRIPTOR, FETCH, INSTRUCTION, request_layout
from .setup import TileSetup
from .walker import TileWalker


class Tma(Part):
    """Turns each copy instruction into the requests that gather its tile, in order, one a cycle.

    A miss sends the descriptor's address on `fetch`; memory answers on `descriptor`, in the order it was asked.
    """

    def __init__(self, parameters: TmaParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(INSTRUCTION),
            "descriptor": sink(DESCRIPTOR),
            "fetch": source(FETCH),
            "o": source(request_layout(parameters.request_bytes)),
        }
        super().__init__(members, key=replace(parameters, override=True))

    def build(self, m: Module) -> None:
        m.submodules.cache = cache = DescriptorCache(self.parameters.cache_entries, self.parameters.lookahead)
        m.submodules.setup = setup = TileSetup()
        m.submodules.walker = walker = TileWalker(self.parameters.request_bytes)
        for name, inner in (("i", cache.i), ("descriptor", cache.descriptor), ("fetch", cache.fetch), ("o", walker.o)):
            wiring.connect(m, wiring.flipped(getattr(self, name)), inner)
        wiring.connect(m, cache.o, setup.i)
        wiring.connect(m, setup.o, walker.i)
