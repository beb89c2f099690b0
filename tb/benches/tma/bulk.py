"""Long runs of `tma` in front of a slow memory, under the bulk driver."""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat
from amaranth.lib import wiring

from ....common.errors import CheckFailed
from ....common.parameters.tma import TmaParameters
from ....golden.tma import Copy, Descriptor, DescriptorCache
from ....rtl.tma import Tma
from ....rtl.toolkit.part import Part
from ....rtl.toolkit.pipeline import new_signal
from ....rtl.toolkit.streams import transfers
from ...sim.bulk import BulkResult, Traffic, run_bulk
from ...sim.verilog import to_verilog
from .beats import copy_beat, descriptor_beat, stacked


class _BehindSlowMemory(Part):
    """The bulk driver answers nothing, so this holds each descriptor back until its fetch is old enough."""

    def __init__(self, parameters: TmaParameters, memory_cycles: int) -> None:
        self.tma, self.memory_cycles = Tma(parameters), memory_cycles
        super().__init__(self.tma.signature.members, key=(self.tma.key, memory_cycles))

    def build(self, m: Any) -> None:
        m.submodules.tma = tma = self.tma
        for name in ("i", "fetch", "o"):
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(tma, name))
        under_way = new_signal(self.memory_cycles - 1, "under_way")
        due = new_signal(range(tma.parameters.lookahead + 1), "due")
        m.d.sync += under_way.eq(Cat(transfers(tma.fetch), under_way))
        m.d.sync += due.eq(due + under_way[-1] - transfers(tma.descriptor))
        m.d.comb += [
            tma.descriptor.valid.eq(self.descriptor.valid & due.any()),
            tma.descriptor.payload.eq(self.descriptor.payload),
            self.descriptor.ready.eq(tma.descriptor.ready & due.any()),
        ]


class TmaWithMemory:
    """`memory_cycles`, at least 2, pass from a fetch to the offer of its descriptor."""

    def __init__(self, parameters: TmaParameters, memory_cycles: int) -> None:
        self.parameters, self.memory_cycles = parameters, memory_cycles
        self._design = to_verilog(_BehindSlowMemory(parameters, memory_cycles), "tma_with_memory")

    def run(
        self, copies: Sequence[Copy], descriptors: Mapping[int, Descriptor], *, idle: float = 0, stall: float = 0
    ) -> BulkResult:
        """The answers are queued beforehand, so the design must fetch just what the golden cache does."""
        cache = DescriptorCache(self.parameters.cache_entries)
        missed = [copy.descriptor_address for copy in copies if cache.misses(copy)]
        inputs = {
            "i": [stacked(map(copy_beat, copies))],
            "descriptor": [stacked(descriptor_beat(descriptors[address]) for address in missed)],
        }
        traffic = Traffic(idle, stall, quiet_cycles=self.memory_cycles + 200)
        result = run_bulk(self._design, inputs, {}, traffic=traffic)
        if result.outputs["fetch"]["address"].tolist() != missed:
            raise CheckFailed("tma fetched other descriptors than the golden cache")
        if (tiles := int(result.outputs["o"]["last"].sum())) != len(copies):
            raise CheckFailed(f"tma finished {tiles} tiles, not {len(copies)}")
        return result

    def visit_experts(self, experts: int, rounds: int, tile_requests: int, *, override: bool) -> BulkResult:
        """Copy one tile from each expert in turn, `rounds` times over; a row of the tile is one request."""
        row_bytes = self.parameters.request_bytes
        shape = (row_bytes, tile_requests)
        descriptors = {
            128 * n: Descriptor(base=n << 24, rank=2, element_bytes=1, sizes=shape, strides=(row_bytes,), box=shape)
            for n in range(experts)
        }
        copies = [Copy(0, base=own.base) if override else Copy(address) for address, own in descriptors.items()]
        return self.run(copies * rounds, descriptors)
