"""Hands each cycle's handshakes to the block's checker, and keeps the count of results."""

from typing import Any

from pyuvm import uvm_subscriber

from .agents import Context
from .checker import Mismatch, Observed
from .transaction_log import TransactionLog


class Scoreboard(uvm_subscriber):
    def __init__(self, name: str, parent: Any, context: Context) -> None:
        super().__init__(name, parent)
        self.context = context
        self._log = TransactionLog(context.request, context.spec.name)
        self.reset()

    def reset(self) -> None:
        request = self.context.request
        self._log.add_reset()
        self.checker = request.bench.checker()
        self.checker.ulps = request.tolerance.ulps if request.tolerance else None
        self._arrived: list[Observed] = []

    def write(self, tt: Observed) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        self._arrived.append(tt)

    def settle(self) -> list[Observed]:
        """Judge the last cycle's handshakes and return them, in an order that no simulator can change."""
        ledger, streams = self.context.ledger, self.context.request.streams
        arrived = sorted(self._arrived, key=lambda seen: (not seen.is_input, list(streams).index(seen.stream)))
        self._arrived = []
        for seen in arrived:
            self._log.add(seen, self.checker)
            try:
                ledger.compared += self.checker.observe(seen)
            except Mismatch as error:
                ledger.fail(f"cycle {seen.cycle}: result {ledger.compared} on {streams[seen.stream].prefix} {error}")
        if self.checker.worst_ulps is not None:
            ledger.worst_ulps = max(ledger.worst_ulps or 0, self.checker.worst_ulps)
        if self.checker.worst_error is not None:
            ledger.worst_error = max(ledger.worst_error or 0.0, self.checker.worst_error)
        return arrived
