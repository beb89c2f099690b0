"""The module that makes a stream of a pipeline with only a valid, a clock enable or a fixed latency."""

from collections.abc import Mapping
from pathlib import Path

from jinja2 import StrictUndefined, Template

from ...common.errors import InputError
from ...rtl.toolkit.ports import StreamPort
from ..env.bench import Bench
from .joining import Joins
from .port_map import LONGEST_CYCLES, Pipeline
from .signals import ENABLE
from .wrapper import WRAPPER_TOP, by_name, header

ADAPTER_TOP = "bit2rack_adapter"


def require_adaptable(pipeline: Pipeline, bench: Bench, streams: Mapping[str, StreamPort]) -> None:
    if pipeline.handshake != "ready" and {name: port.is_input for name, port in streams.items()} != {"i": 1, "o": 0}:
        raise InputError(f'{bench.name} is no plain pipeline from s_axis to m_axis, so it needs handshake = "ready"')


def adapter_for(
    pipeline: Pipeline, joins: Joins, bench: Bench, streams: Mapping[str, StreamPort], *, most_in_flight: int | None
) -> str:
    """The queue holds `most_in_flight` results, unless the pipeline needs fewer. With None there is no queue."""
    ports = {name: port for name, port in joins.ours.ports.items() if name != ENABLE}
    has_enable = pipeline.handshake == "enable"
    connections = {name: name for name in ports} | ({ENABLE: "go"} if has_enable else {})
    # A stalled pipeline is still offered its next operand, which it must leave alone.
    offered = "s_axis_tvalid && rested" if has_enable else "s_axis_tvalid && core_takes"
    connections |= {"s_axis_tvalid": offered, "s_axis_tready": "core_ready"}
    connections |= {"m_axis_tvalid": "core_valid", "m_axis_tready": "1'b1"}
    bits = 0
    for signal in streams["o"].signals:
        connections[signal.name] = f"result[{bits} +: {signal.port_bits}]"
        bits += signal.port_bits

    address_bits = 0
    if most_in_flight is not None:
        in_flight = min(most_in_flight, LONGEST_CYCLES) if pipeline.latency is None else pipeline.latency
        address_bits = (1 if has_enable else in_flight + 1).bit_length()
    template = Path(__file__).with_name("adapter.v.jinja").read_text()
    return Template(template, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined).render(
        top=ADAPTER_TOP,
        wrapper=WRAPPER_TOP,
        header=header(ports.values()),
        connections=by_name(connections),
        outputs="{" + ", ".join(signal.name for signal in reversed(streams["o"].signals)) + "}",
        bits=bits,
        address_bits=address_bits,
        has_enable=has_enable,
        has_ready=bool(joins.covered()["s_axis_tready"]),
        latency=pipeline.latency,
        interval=pipeline.interval,
        only_last=pipeline.latency is not None and _answers_only_last(bench),
    )


def _answers_only_last(bench: Bench) -> bool:
    """Whether a result follows only the last beat of a packet, as a tile's does, and not every beat."""
    stimulus = bench.directed()
    beats = stimulus.beats["i"]
    if stimulus.results not in (len(beats), sum(int(beat.get("last", 0)) for beat in beats)):
        raise InputError(f"{bench.name} does not give one result for each beat or packet, so no latency can place them")
    return stimulus.results != len(beats)
