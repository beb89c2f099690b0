"""Where each field lies, in the ports and in a word of a vector file."""

from dataclasses import dataclass

from ...rtl.toolkit.ports import PayloadSignal, StreamPort


def field_lines(signal: PayloadSignal, name: str, start: int = 0) -> list[str]:
    """A line for each field of `signal`, which starts at bit `start` of `name`."""
    rows = []
    ends = [field.offset for field in signal.fields[1:]] + [signal.bits]
    for field, end in zip(signal.fields, ends, strict=True):
        shape = "".join(f"[{length}]" for length in field.shape)
        size = f"{field.element_bits} bits" if field.element_bits > 1 else f"{field.element_bits} bit"
        if shape:
            size += " each"
        rows.append((field.offset, end, f"{field.name}{shape}, {size}"))
    if signal.port_bits > signal.bits:
        rows.append((signal.bits, signal.port_bits, "padding: ignored on inputs, 0 on outputs"))
    return [f"  {f'{name}[{start + end - 1}:{start + low}]':<36} {what}" for low, end, what in rows]


@dataclass(frozen=True)
class Word:
    """A beat in a vector file: `tdata` in the lowest bits, as on the port, then `tid` and `tlast`."""

    port: StreamPort

    @property
    def bits(self) -> int:
        return sum(signal.port_bits for signal in self.port.signals)

    @property
    def starts(self) -> list[tuple[PayloadSignal, int]]:
        signals = self.port.signals
        return [(signal, sum(below.port_bits for below in signals[:n])) for n, signal in enumerate(signals)]

    @property
    def concatenation(self) -> str:
        return "{" + ", ".join(signal.name for signal in reversed(self.port.signals)) + "}"

    def hex_of(self, record: bytes) -> str:
        word = 0
        for signal, start in self.starts:
            word |= int.from_bytes(record[: signal.bytes], "little") << start
            record = record[signal.bytes :]
        return f"{word:0{-(-self.bits // 4)}x}"
