"""Joining a user's ports to a block's, with every check by name, direction and width."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from ...common.errors import InputError, unknown_name
from ..env.bench import Bench
from ..env.narrowing import NarrowableBench
from .elaboration import Port
from .port_map import Encoded, Pipeline, PortMap
from .signals import ENABLE, BlockSignals, Pin, Signal

OPEN = "open"
_ALWAYS_OPTIONAL = ("clk", "rst")  # a combinational design needs neither
_IN_VALID, _IN_READY, _OUT_VALID, _OUT_READY = "s_axis_tvalid", "s_axis_tready", "m_axis_tvalid", "m_axis_tready"


@dataclass
class Joins:
    ours: BlockSignals
    wires: list[tuple[Pin, Signal]] = field(default_factory=list)
    encoded: list[tuple[Pin, Signal, dict[int, int]]] = field(default_factory=list)
    """Each with the design's code for each of the block's."""
    ties: list[tuple[Pin, int]] = field(default_factory=list)

    def covered(self) -> dict[str, int]:
        """The mask of each of the block's ports that the design meets."""
        masks = dict.fromkeys(self.ours.ports, 0)
        for pin, signal in self.wires:
            masks[signal.port] |= signal.mask(pin.bits)
        for _, signal, _ in self.encoded:
            masks[signal.port] |= signal.mask(signal.bits)
        return masks

    def exercised(self) -> dict[str, int]:
        """The same, less padding and the bits that no supported format uses."""
        masks, used = self.covered(), {each.port: 0 for each in self.ours.fields.values()}
        for each in self.ours.fields.values():
            used[each.port] |= each.mask(each.compact_bits)
        return {port: mask & used.get(port, mask) for port, mask in masks.items()}

    @property
    def is_direct(self) -> bool:
        """Whether the design has the block's own ports already."""
        same = {pin.name: signal for pin, signal in self.wires if not pin.shape.is_unpacked} == self.ours.ports
        same = same and all(pin.bits == signal.bits for pin, signal in self.wires)
        return same and len(self.wires) == len(self.ours.ports) and not (self.encoded or self.ties)


def join(top: str, ports: Mapping[str, Port], port_map: PortMap, ours: BlockSignals, bench: Bench) -> Joins:
    try:
        named = [(Pin.find(name, ports), target) for name, target in port_map.ports.items()]
    except InputError as error:
        raise InputError(f"the port map does not fit {top}: {error}") from None
    unnamed = [name for name in ports if all(pin.port != name for pin, _ in named)]
    named += [(Pin.find(name, ports), name) for name in unnamed if name in ours.ports]

    joins, claimed = Joins(ours), dict.fromkeys(ports, 0)
    for pin, target in named:
        what = f"port {pin.name} of {top}"
        if claimed[pin.port] & pin.mask:
            raise InputError(f"the port map joins some bits of {what} twice")
        claimed[pin.port] |= pin.mask
        if isinstance(target, int):
            joins.ties.append((pin, _constant(what, pin, target)))
        elif isinstance(target, Encoded):
            joins.encoded.append(_encoded(what, pin, target, ours, bench))
        elif target != OPEN:
            joins.wires.append((pin, _fitting(what, pin, target, ours)))
        elif pin.direction == "input":
            raise InputError(f"{what} is an input, and cannot be left open; tie it to a number")

    _require_one_driver(top, joins)
    _require_all_joined(top, joins, port_map.pipeline, bench, [name for name in ports if not claimed[name]])
    for name, port in ports.items():
        if port.direction == "input" and (pin := _undriven(Pin.find(name, ports), claimed[name])):
            raise InputError(f"nothing drives input {pin.name} of {top}; join it or tie it off with --port-map")
    return joins


def _undriven(pin: Pin, claimed: int) -> Pin | None:
    if not pin.mask & claimed:
        return pin
    return next(filter(None, (_undriven(part, claimed) for part in pin.parts() if part.mask & ~claimed)), None)


def _constant(what: str, pin: Pin, value: int) -> int:
    if pin.direction != "input":
        raise InputError(f"{what} is an {pin.direction}, and only an input can be tied to a number")
    if not 0 <= value < 1 << pin.bits:
        raise InputError(f"{what} has {pin.bits} bits, which cannot hold {value}")
    return value


def _fitting(what: str, pin: Pin, target: str, ours: BlockSignals) -> Signal:
    signal = ours.find(what, target)
    if pin.direction != signal.direction:
        raise InputError(f"{what} is an {pin.direction}, but the block's {target} is an {signal.direction}")
    fans_out = signal.port in (ENABLE, _IN_VALID)  # to an enable for each stage, or a strobe for each lane
    if pin.bits not in (signal.bits, signal.compact_bits) and not fans_out:
        compact = signal.compact_bits not in (0, signal.bits)
        needed = f", or {signal.compact_bits} in the formats that it supports" if compact else ""
        raise InputError(f"{what} has {pin.bits} bits, but with these parameters {target} has {signal.bits}{needed}")
    return signal


def _encoded(
    what: str, pin: Pin, target: Encoded, ours: BlockSignals, bench: Bench
) -> tuple[Pin, Signal, dict[int, int]]:
    signal = ours.find(what, target.signal)
    if not isinstance(bench, NarrowableBench) or signal.field not in bench.selectors() or signal.inverted:
        raise InputError(f"{what} has codes, but {target.signal} selects no format and no mode")
    names = bench.selectors()[signal.field].names
    for name in target.codes.keys() - set(names):
        raise InputError(f"{what} has a code for an {unknown_name('choice', name, names)}")
    if missing := [name for name in bench.chosen_names(signal.field) if name not in target.codes]:
        raise InputError(f"{what} has no code for {missing[0]}; give one, or leave it out under [supports]")
    return pin, signal, {names.index(name): _constant(what, pin, code) for name, code in target.codes.items()}


def _require_one_driver(top: str, joins: Joins) -> None:
    outputs = [(pin, signal) for pin, signal in joins.wires if signal.direction == "output"]
    for number, (pin, signal) in enumerate(outputs):
        for first, its in outputs[:number]:
            if its.port == signal.port and its.mask(first.bits) & signal.mask(pin.bits):
                raise InputError(f"ports {first.name} and {pin.name} of {top} both drive the same bits of {its.port}")


def _require_all_joined(top: str, joins: Joins, pipeline: Pipeline, bench: Bench, unjoined: list[str]) -> None:
    ours, covered = joins.ours, joins.covered()
    optional, barred = list(_ALWAYS_OPTIONAL), []
    if pipeline.handshake != "ready":
        optional += [_IN_READY, _OUT_READY]
        barred.append(_OUT_READY)
    if pipeline.latency is not None:
        optional += [_IN_VALID, _OUT_VALID]
        barred.append(_OUT_VALID)
    for name in barred:
        if covered[name]:
            choice = "no latency" if name == _OUT_VALID else 'handshake = "ready"'
            raise InputError(f"{top} has a port for {name}, so [pipeline] needs {choice}")

    needed = [field for field in ours.fields.values() if field.used_bits]
    unneeded = {field.port for field in ours.fields.values()} - {field.port for field in needed}
    missing = [name for name in ours.ports if not covered[name] and name not in (*optional, *unneeded)]
    missing += [name for name, each in ours.fields.items() if each.mask(each.compact_bits) & ~covered[each.port]]
    if missing:
        close = get_close_matches(missing[0], unjoined, n=1)
        hint = f"is {close[0]} meant? Rename it, or join it" if close else "add one, or join one of another name"
        raise InputError(
            f"{top} has no port for {missing[0]}; {hint} with --port-map{_way_out(missing[0], joins, bench)}"
        )


def _way_out(name: str, joins: Joins, bench: Bench) -> str:
    """How the port map can say that the design has no such port."""
    if name in (_IN_VALID, _IN_READY, _OUT_VALID, _OUT_READY):
        return ". If it has no such handshake, set `handshake` under [pipeline]"
    if not isinstance(bench, NarrowableBench):
        return ""
    fields = [each.field for label, each in joins.ours.fields.items() if name in (label, each.port)]
    for label, feature in bench.features.items():
        if set(fields) <= set(feature.fields):
            return f'. If it has none, add "{label}" to `lacks` under [supports]'
    key = {"scales_a": "scale_format", "scales_b": "scale_format"}.get(fields[0] or "", fields[0]) if fields else None
    if len(fields) == 1 and key in bench.selectors():
        shared = ", or set mixed_formats = false" if key == "b_format" else ""
        return f". If it has none, list a single one of its `{bench.selectors()[key].key}` under [supports]{shared}"
    return ""
