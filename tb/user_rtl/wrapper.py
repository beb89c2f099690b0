"""The module that gives a user's design the block's ports. It holds wires and no register."""

from collections.abc import Iterable, Iterator, Mapping

from .elaboration import Port, Shape
from .joining import Joins
from .signals import Signal

WRAPPER_TOP = "bit2rack_port_map"


def header(ports: Iterable[Signal]) -> str:
    return ",\n".join(f"  {port.direction} wire [{port.bits - 1}:0] {port.port}" for port in ports)


def by_name(values: Mapping[str, str]) -> str:
    return "(" + ",".join(f"\n    .{name}({value})" for name, value in values.items()) + "\n  )"


def wrapper_for(top: str, ports: Mapping[str, Port], parameters: Mapping[str, str], joins: Joins) -> str:
    """Each of the user's ports is a flat vector here, named `its_` and the port."""
    pieces: dict[str, list[tuple[int, int, str]]] = {}

    def drive(wire: str, offset: int, bits: int, value: str) -> None:
        pieces.setdefault(wire, []).append((offset, bits, value))

    for pin, signal in joins.wires:
        mine, sign = pin.offset, "~" * signal.inverted
        for offset, bits in signal.runs(pin.bits):
            if pin.bits > signal.bits:
                drive(f"its_{pin.port}", mine, pin.bits, f"{{{pin.bits}{{{sign}{signal.port}}}}}")
            elif signal.direction == "input":
                drive(f"its_{pin.port}", mine, bits, f"{sign}{signal.port}[{offset} +: {bits}]")
            else:
                drive(signal.port, offset, bits, f"{sign}its_{pin.port}[{mine} +: {bits}]")
            mine += bits
    for pin, signal, codes in joins.encoded:
        *others, (_, last) = codes.items()
        selector = f"{signal.port}[{signal.offset} +: {signal.bits}]"
        choices = "".join(f"{selector} == {ours} ? {pin.bits}'h{code:x} : " for ours, code in others)
        drive(f"its_{pin.port}", pin.offset, pin.bits, f"({choices}{pin.bits}'h{last:x})")
    for pin, value in joins.ties:
        drive(f"its_{pin.port}", pin.offset, pin.bits, f"{pin.bits}'h{value:x}")

    used = {name: port for name, port in ports.items() if port.direction != "inout"}
    body = [f"wire [{port.shape.bits - 1}:0] its_{name};" for name, port in used.items()]
    driven = {f"its_{name}": port.shape.bits for name, port in used.items() if port.direction == "input"}
    driven |= {name: port.bits for name, port in joins.ours.ports.items() if port.direction == "output"}
    body += [f"assign {wire} = {_concatenated(pieces.get(wire, []), bits)};" for wire, bits in driven.items()]
    connections = {}
    for name, port in used.items():
        connections[name] = f"array_{name}" if port.shape.is_unpacked else _typed(f"its_{name}", port)
        body += _unpacked(name, port) if port.shape.is_unpacked else []
    body.append(f"{top} {f'#{by_name(parameters)} ' if parameters else ''}user {by_name(connections)};")
    lines = "".join(f"  {line}\n" for line in body)
    return f"module {WRAPPER_TOP} (\n{header(joins.ours.ports.values())}\n);\n{lines}endmodule\n"


def _concatenated(pieces: list[tuple[int, int, str]], bits: int) -> str:
    """Bits that nothing drives are zero."""
    parts, end = [], 0
    for offset, length, value in [*sorted(pieces), (bits, 0, "")]:
        parts += [f"{offset - end}'h0"] * (offset > end) + [value] * (length > 0)
        end = offset + length
    return f"{{{', '.join(reversed(parts))}}}"


def _typed(value: str, port: Port) -> str:
    return f"{port.shape.enum}'({value})" if port.shape.enum and port.direction == "input" else value


def _unpacked(name: str, port: Port) -> Iterator[str]:
    """An array with the port's own ranges, and its joins to the flat vector."""
    ranges, elements, shape = "", [""], port.shape
    while shape.is_unpacked and shape.element:
        left, right = (shape.indices[0], shape.indices[-1])[:: shape.step]
        ranges += f" [{left}:{right}]"
        elements = [f"{outer}[{index}]" for outer in elements for index in shape.indices]
        shape = shape.element
    yield f"wire {_element_type(shape)} array_{name}{ranges};"
    for number, element in enumerate(elements):
        flat = f"its_{name}[{number * shape.bits} +: {shape.bits}]"
        if port.direction == "input":
            yield f"assign array_{name}{element} = {_typed(flat, Port('input', shape))};"
        else:
            yield f"assign {flat} = array_{name}{element};"


def _element_type(shape: Shape) -> str:
    return shape.enum or f"{'signed ' * shape.is_signed}[{shape.bits - 1}:0]"
