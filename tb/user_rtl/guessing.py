"""Guessing what a design's ports are for, from their names and widths."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...common.errors import InputError
from ...common.presets import Design, Setting, overrides_for
from ...rtl.toolkit.ports import stream_ports
from ..env.bench import Bench
from ..env.narrowing import Contract, NarrowableBench, used_bits
from ..env.support import Support
from .elaboration import Port, Shape
from .signals import BlockSignals, Pin, Signal

# A one-bit port with a word that fits the pattern is taken for the first signal if an input, or else for the second.
_CONTROLS = {
    r"a?clk|clock|ck": ("clk", None),
    r"n?a?(rst|reset)[nb]?": ("rst", None),
    r"t?valid|vld|val": ("s_axis_tvalid", "m_axis_tvalid"),
    r"start|done": ("s_axis_tvalid", "m_axis_tvalid"),
    r"t?ready|rdy": ("m_axis_tready", "s_axis_tready"),
    r"t?last|eop|end": ("s_axis_tlast", "m_axis_tlast"),
    r"en|enable|ce|clken": ("enable", None),
    r"stall": ("!enable", None),
}
_ACTIVE_LOW = r"n|ni|b|l|n(rst|reset)|a?(rst|reset)[nb]"
_TEST_PORTS = r"scan|test|dft|bist|debug|dbg"
_OTHER_NAMES = {
    "a": "row x lhs opa", "b": "col y w weight weights rhs opb", "c": "acc addend bias psum", "d": "res result sum",
    "scales_a": "sa scale sf", "scales_b": "sb scale sf", "metadata": "meta index indices idx", "masked": "mask",
    "maximum": "max", "format": "fmt type", "a_format": "fmt format type src s", "result_format": "dst d",
    "scale_format": "mx", "id": "tag tid",
}  # fmt: skip
_WIDEST_SELECTOR_BITS = 4


def words_of(name: str) -> list[str]:
    return re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def leaves(ports: Mapping[str, Port]) -> list[Pin]:
    """The ports, with each struct's members in its place."""

    def inside(pin: Pin) -> list[Pin]:
        return [leaf for part in reversed(pin.parts()) for leaf in inside(part)] if pin.shape.members else [pin]

    return [leaf for name, port in ports.items() if port.direction != "inout" for leaf in inside(Pin.find(name, ports))]


def grouped(pins: list[Pin]) -> tuple[list[Pin], dict[str, list[Pin]]]:
    """Chisel flattens an array into `a_0`, `a_1` and so on. Each such run becomes one pin, whose parts are listed."""
    runs: dict[str, list[Pin]] = defaultdict(list)
    for pin in pins:
        numbered = re.fullmatch(r"(.*?[^\d_])_?(\d+)(_[io])?", pin.name)
        stem = numbered[1] if numbered and int(numbered[2]) == len(runs[numbered[1]]) else None
        runs[stem or pin.name].append(pin)
    whole, groups = [], {}
    for stem, run in runs.items():
        if len(run) > 1 and len({(pin.direction, pin.bits) for pin in run}) == 1:
            shape = Shape(run[0].bits * len(run), indices=range(len(run)), element=run[0].shape)
            whole.append(Pin(stem, stem, run[0].direction, 0, shape))
            groups[stem] = run
        else:
            whole += run
    return whole, groups


def has_word(pin: Pin, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words_of(pin.name))


def is_for_test(pin: Pin) -> bool:
    return has_word(pin, _TEST_PORTS)


def controls_of(pins: list[Pin]) -> dict[str, str]:
    """The signal of each port that looks like a clock, a reset or a handshake. Only the first of a kind gets it."""
    found: dict[str, str] = {}
    for pin in (pin for pin in pins if pin.bits == 1 and not is_for_test(pin)):
        # `clk_en` is an enable, so the later patterns come first.
        fitting = [signals for pattern, signals in reversed(_CONTROLS.items()) if has_word(pin, pattern)]
        signal = fitting[0][pin.direction == "output"] if fitting else None
        if signal and signal.lstrip("!") not in (each.lstrip("!") for each in found.values()):
            found[pin.name] = "!" * (signal == "rst" and has_word(pin, _ACTIVE_LOW)) + signal
    return found


@dataclass(frozen=True)
class Fit:
    """One build of the block, and the field that each of the design's ports seems to be."""

    settings: dict[str, Setting]
    bench: Bench
    ours: BlockSignals
    fields: dict[str, str]
    score: tuple[Any, ...]


def best_fit(kind: type[Bench], design: Design, pins: list[Pin], hints: str) -> Fit:
    """`hints` is text in which the design may name its formats."""
    fits = [_fit(settings, bench, pins, hints) for settings, bench in _builds(kind, design)]
    return max(fits, key=lambda fit: fit.score)


def _builds(kind: type[Bench], design: Design) -> Iterator[tuple[dict[str, Setting], Bench]]:
    """The build that the options choose comes first, and so wins a tie."""
    given = design.overrides_of(kind.name)
    yield given, kind.of(design, full_size=True)
    for settings in kind.usual_builds if issubclass(kind, NarrowableBench) else ():
        with suppress(InputError):
            settings = {**settings, **given}
            bench = kind.of(Design.of(design.preset, overrides_for(kind.name, settings)), full_size=True)
            assert isinstance(bench, NarrowableBench)
            yield settings, bench
            for name in next(each.names for each in bench.selectors().values() if each.key == "formats"):
                yield settings, bench.under(Contract(support=Support(formats=(name,))))


def _fit(settings: dict[str, Setting], bench: Bench, pins: list[Pin], hints: str) -> Fit:
    ours = BlockSignals.of(stream_ports(bench.block()).values(), used_bits(bench))
    selectors = bench.selectors() if isinstance(bench, NarrowableBench) else {}
    whole = {name: each for name, each in ours.ports.items() if name.endswith("tdata")}
    pairs = []
    for order, pin in enumerate(pins):
        for place, (label, signal) in enumerate((ours.fields | whole).items()):
            likeness = _likeness(pin, signal)
            if signal.field in selectors:
                names = "|".join(selectors[signal.field].names)
                fits = pin.bits <= _WIDEST_SELECTOR_BITS and (likeness or has_word(pin, names)) and signal.used_bits
            else:
                fits = pin.bits in (signal.bits, signal.compact_bits) and (likeness or pin.bits > _WIDEST_SELECTOR_BITS)
            if fits and pin.direction == signal.direction:
                pairs.append((-likeness, order, place, pin, label, signal))

    fields: dict[str, str] = {}
    taken, bits, likeness, same_elements, idle_bits = dict.fromkeys(ours.ports, 0), 0, 0, 0, 0
    for unlike, _, _, pin, label, signal in sorted(pairs, key=lambda pair: pair[:3]):
        if pin.name not in fields and not taken[signal.port] & signal.mask(signal.bits):
            fields[pin.name] = label
            taken[signal.port] |= signal.mask(signal.bits)
            bits, likeness = bits + pin.bits, likeness - unlike
            idle_bits += max(0, pin.bits - signal.compact_bits) * (signal.field not in selectors)
            same_elements += bool(pin.shape.element and pin.shape.element.bits == signal.used_bits > 1)
    operands = bench.operand_formats() if isinstance(bench, NarrowableBench) else {}
    is_named = any(fmt.name in hints for fmt in next(iter(operands.values()), ()))
    unmatched = sum(bool(each.mask(each.compact_bits) & ~taken[each.port]) for each in ours.fields.values())
    return Fit(settings, bench, ours, fields, (bits, likeness, is_named, -idle_bits, same_elements, -unmatched))


def _likeness(pin: Pin, signal: Signal) -> int:
    if signal.field is None:
        return int(has_word(pin, "tdata"))
    own, others = signal.field.split("_"), _OTHER_NAMES.get(signal.field, "").split()
    words = set(words_of(pin.name))
    return 2 * (len(words & set(own)) == len(own)) + len(words & {*own[-1:], *others})
