"""Port toggles that neither idle noise nor start-up values can supply."""

from typing import Any

from cocotb.triggers import FallingEdge, RisingEdge
from pyuvm import uvm_component

from ..sim.pins import StreamPins, WireError, read_known
from .agents import Context
from .ledger import Toggled


class ToggleCounter(uvm_component):
    """`valid` and `ready` count from cycle to cycle out of reset, and the payload from one transfer to the next."""

    def __init__(self, name: str, parent: Any, context: Context, pins: StreamPins) -> None:
        super().__init__(name, parent)
        self.context, self.pins = context, pins
        self._previous: dict[str, int] = {}

    async def run_phase(self) -> None:
        dut = self.context.dut
        await RisingEdge(dut.clk)
        while True:
            await FallingEdge(dut.clk)
            if dut.rst.value:
                self._previous.clear()
                continue
            try:
                self._sample()
            except WireError:
                return  # the monitor reports it

    def _sample(self) -> None:
        port = self.pins.port
        values = {port.valid: read_known(self.pins.valid), port.ready: read_known(self.pins.ready)}
        if all(values.values()):
            record = self.pins.read()
            for signal in port.signals:
                values[signal.name], record = int.from_bytes(record[: signal.bytes], "little"), record[signal.bytes :]
        toggles = self.context.ledger.toggles
        for name, value in values.items():
            before = self._previous.get(name, value)
            toggles[name] = toggles.get(name, Toggled()).merged(Toggled(rose=value & ~before, fell=before & ~value))
        self._previous |= values
