"""A module of Yosys's Verilog, taken apart. Yosys writes one cell to a statement and hardly nests an expression."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from .widths import Expression, bits_of, explicit

NAME = re.compile(r"(?<![\w'.$])[A-Za-z_]\w*")
"""Neither a constant's digits, an instance's port nor a system function."""
UNNAMED = re.compile(r"_\d+_|\w+_wide_")

_DECLARATION = re.compile(r"  (input|output|wire|reg) (?:signed )?(?:\[(\d+):0\] )?(\w+);\n")
_MEMORY = re.compile(r"  reg (?:\[\d+:0\] )?(\w+) \[\d+:\d+\];\n")
_ASSIGNMENT = re.compile(r"  assign (.+?) = (.+);\n")
_REGISTER = re.compile(r"  always @\(posedge clk\)\n    (\S+|\{.*\}) <= (.+);\n")
_INSTANCE = re.compile(r"  (\w+) (\w+) \(\n((?:    \..*\n)*)  \);\n")
_STATEMENT = re.compile(r"  \S.*\n(?:    .*\n)*(?:  (?:end\w*|\);)\n)?")


@dataclass
class Instance:
    module: str
    name: str
    connections: dict[str, str]


@dataclass
class Module:
    directions: dict[str, str] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)
    registers: set[str] = field(default_factory=set)
    memories: dict[str, str] = field(default_factory=dict)
    assignments: dict[str, Expression] = field(default_factory=dict)
    updates: dict[str, str] = field(default_factory=dict)
    """The next value of each register."""
    instances: list[Instance] = field(default_factory=list)
    verbatim: list[str] = field(default_factory=list)
    """Memory ports, and whatever else another version of Yosys may write."""

    @classmethod
    def parse(cls, body: str) -> "Module":
        module, assigned = cls(), []
        for statement in _STATEMENT.findall(_from_bit_0(body)):
            if found := _DECLARATION.fullmatch(statement):
                kind, highest, name = found.groups()
                module.widths[name] = int(highest or 0) + 1
                if kind == "reg":
                    module.registers.add(name)
                elif kind != "wire":
                    module.directions[name] = kind
            elif found := _MEMORY.fullmatch(statement):
                module.memories[found[1]] = statement
            elif (found := _ASSIGNMENT.fullmatch(statement)) and found[2].partition("[")[0] not in module.memories:
                assigned.append(found.groups())
            elif (found := _REGISTER.fullmatch(statement)) and found[1].partition("[")[0] not in module.memories:
                module.updates[found[1]] = found[2]
            elif found := _INSTANCE.fullmatch(statement):
                module.instances.append(Instance(found[1], found[2], dict(re.findall(r"\.(\w+)\((.*)\)", found[3]))))
            else:
                module.verbatim.append(statement)
        for target, text in assigned:
            module._assign(target, text)
        return module

    def _assign(self, target: str, text: str) -> None:
        bits = bits_of(target, self.widths)
        expression = explicit(text, bits, self.widths)
        if expression.bits > bits:  # Verilog cannot slice an expression
            wide = f"_{len(self.assignments)}_wide_"
            self.widths[wide], self.assignments[wide] = expression.bits, expression
            expression = Expression(f"{wide}[{bits - 1}:0]" if bits > 1 else f"{wide}[0]", bits)
        self.assignments[target] = expression

    def flows(self) -> Iterator[tuple[str, str]]:
        """Each statement: the name of what it feeds, and the text that feeds it."""
        for target, text in [*self.updates.items(), *((t, e.text) for t, e in self.assignments.items())]:
            yield NAME.findall(target)[0], text
        for instance in self.instances:
            yield from ((f"{instance.name}_{port}", text) for port, text in instance.connections.items())
        yield from (("memory", text) for text in self.verbatim)

    def mentions(self) -> Counter[str]:
        """How often each name appears, but for its declaration and as the target of an assignment."""
        return Counter(NAME.findall(" ".join(text for _, text in self.flows())))

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Apply `change` to all that is read or connected, wherever operands have their exact width."""
        self.updates = {target: change(text) for target, text in self.updates.items()}
        for target, old in self.assignments.items():
            if old.exact:
                self.assignments[target] = Expression(change(old.text), old.bits, signed=old.signed)
        for instance in self.instances:
            instance.connections = {port: change(text) for port, text in instance.connections.items()}


def _from_bit_0(body: str) -> str:
    """A piece of a net that Yosys split keeps its old bit numbers."""
    declaration = r"\[(\d+):([1-9]\d*)\] (\w+);"
    lowest = {name: int(low) for _, low, name in re.findall(declaration, body)}
    if not lowest:
        return body

    def renumbered(found: re.Match[str]) -> str:
        return f"{found[1]}[{':'.join(str(int(bit) - lowest[found[1]]) for bit in found[2].split(':'))}]"

    body = re.sub(declaration, lambda found: f"[{int(found[1]) - int(found[2])}:0] {found[3]};", body)
    return re.sub(rf"\b({'|'.join(lowest)})\[([\d:]+)\]", renumbered, body)
