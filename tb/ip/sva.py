"""What the stream assertions of a block are connected to."""

from dataclasses import dataclass

from ...rtl.toolkit.ports import PayloadSignal, StreamPort

SVA_TEMPLATES = {
    "_stream_checker.sv": "sva/stream_checker.sv",
    "_checker.sv": "sva/checker.sv",
    "_bind.sv": "sva/bind.sv",
}
"""The template for each file, by the end of its name, in the order in which they compile."""


@dataclass(frozen=True)
class WatchedStream:
    """A stream's payload and padding, as SystemVerilog expressions over the block's ports."""

    port: StreamPort

    @property
    def signals(self) -> list[PayloadSignal]:
        return [signal for signal in self.port.signals if signal.bits]

    @property
    def payload(self) -> str:
        return _joined([s.name if s.bits == s.port_bits else f"{s.name}[{s.bits - 1}:0]" for s in self.signals])

    @property
    def padding(self) -> str:
        return _joined([f"{s.name}[{s.port_bits - 1}:{s.bits}]" for s in self.signals if s.port_bits > s.bits])

    @property
    def padding_bits(self) -> int:
        return sum(signal.port_bits - signal.bits for signal in self.signals)


def _joined(parts: list[str]) -> str:
    """Verilog has no empty vector, so a constant stands in for one."""
    if len(parts) > 1:
        return "{" + ", ".join(reversed(parts)) + "}"
    return parts[0] if parts else "1'b0"
