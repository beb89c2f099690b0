"""Rewriting Yosys's netlist as Verilog-2005 with ANSI ports, whole expressions, plain names and comments."""

import re
import textwrap
from collections.abc import Iterable, Mapping

from .module import NAME, UNNAMED, Module

_COLUMNS = 120
_LONGEST_FOLDED = 72  # characters; a longer expression keeps a wire of its own
_ESCAPED = re.compile(r"\\(\S+) ")


def readable(netlist: str, top: str, comments: Mapping[str, str]) -> str:
    bodies = re.findall(r"^module (\w+)\([^;]*;\n(.*?)^endmodule", netlist, re.MULTILINE | re.DOTALL)
    modules = {name: Module.parse(_unescaped(body)) for name, body in bodies}
    texts: dict[str, str] = {}

    def write(name: str) -> None:
        module = modules[name]
        for instance in module.instances:
            if instance.module not in texts:
                write(instance.module)
            ports = _in_order(modules[instance.module].directions)
            instance.connections = {port: instance.connections[port] for port in ports}
        if name != top:
            _drop_unread_inputs(module)
        _fold(module)
        texts[name] = _comment(comments.get(name, name)) + _text(name, module, _better_names(module, modules))

    write(top)
    return "".join(f"\n{texts[name]}" for name in [top, *sorted(texts.keys() - {top})])


def _unescaped(body: str) -> str:
    r"""`\fifo.level ` becomes `fifo_level`. Amaranth's `$7` becomes `__n7`, which `_better_names` then drops."""
    taken, names = set(NAME.findall(_ESCAPED.sub("", body))), {}
    for name in dict.fromkeys(_ESCAPED.findall(body)):
        plain = re.sub(r"\W+", "_", re.sub(r"\$(\d+)", r"__n\1", name)).strip("_")
        # A name that was escaped though it is plain is a keyword.
        names[name] = _fresh(f"{plain}_" if plain == name else plain if plain[0].isalpha() else f"n{plain}", taken)
    return _ESCAPED.sub(lambda found: names[found[1]], body)


def _fresh(wanted: str, taken: set[str]) -> str:
    name, count = wanted, 1
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    taken.add(name)
    return name


def _drop_unread_inputs(module: Module) -> None:
    """Every part is given `clk` and `rst`, though many are combinational."""
    read = {*module.mentions(), *(["clk"] if module.updates else [])}
    for port, direction in list(module.directions.items()):
        if direction == "input" and port not in read:
            del module.directions[port], module.widths[port]


def _fold(module: Module) -> None:
    """Put each unnamed wire that is read once, whole, in the place where it is read."""
    mentions = module.mentions()
    pinned = set(re.findall(r"(\w+)\[", " ".join(text for _, text in module.flows())))
    pinned.update(
        NAME.findall(" ".join(module.verbatim + [e.text for e in module.assignments.values() if not e.exact]))
    )
    # Two signed results side by side would make their operator signed.
    foldable = {
        name: each.text
        for name, each in module.assignments.items()
        if UNNAMED.fullmatch(name) and mentions[name] == 1 and name not in pinned and each.exact and not each.signed
    }
    folded, expanded = set(), {}

    def expand(text: str) -> str:
        def replace(found: re.Match[str]) -> str:
            name = found[0]
            if name not in foldable or len(inner := expand(foldable[name])) > _LONGEST_FOLDED:
                return name
            folded.add(name)
            before, after = text[: found.start()], text[found.end() :].lstrip()
            is_atom = re.fullmatch(r"[\w']+(\[[\d:]+\])?", inner)
            is_unary = re.fullmatch(r"[~!]\w+(\[[\d:]+\])?", inner) and before[-1:] in ("", " ")
            stands_alone = before[-2:].strip()[-1:] in ("", ":", ",", "{", "(") and after[:1] in ("", ",", "}", ")")
            return inner if is_atom or is_unary or stands_alone else f"({inner})"

        if text not in expanded:
            expanded[text] = NAME.sub(replace, text)
        return expanded[text]

    module.rewrite(expand)
    for name in folded:
        del module.assignments[name], module.widths[name]


def _better_names(module: Module, modules: Mapping[str, Module]) -> dict[str, str]:
    """A net that Amaranth did not name, or named twice, is called after an instance's port or after what it feeds."""
    inner = [name for name in module.widths if name not in module.directions]
    poor = {name for name in inner if UNNAMED.fullmatch(name) or "__" in name}
    taken = {*module.widths, *module.memories, *(instance.name for instance in module.instances)} - poor
    mentions, names = module.mentions(), {}
    for direction in ("output", "input"):
        for instance in module.instances:
            for port, net in instance.connections.items():
                if net in module.directions or net in names or modules[instance.module].directions[port] != direction:
                    continue
                if direction == "output" and mentions[net] == 1:
                    names[net] = _fresh(f"unused_{instance.name}_{port}", taken)
                elif net in poor and (direction == "output" or net not in module.registers):
                    names[net] = _fresh(f"{instance.name}_{port}", taken)
    for name in inner:
        if not mentions[name]:  # it fed an input that was dropped
            names[name] = _fresh(f"unused_{name}", taken)
        elif name in poor and name not in names and not UNNAMED.fullmatch(name):
            plain = re.sub("_+", "_", re.sub(r"__n\d+", "", name))
            names[name] = _fresh(plain if "_" in plain.strip("_") else f"{plain}_net", taken)  # never a keyword
    feeds = {net: target for target, text in module.flows() for net in NAME.findall(text)}
    counts: dict[str, int] = {}
    for name in [name for name in inner if name in poor and name not in names]:
        end, seen = name, set()
        while UNNAMED.fullmatch(end) and end not in names and end not in seen:
            seen.add(end)
            end = feeds.get(end, "unused")
        stem = names.get(end, end) if end in names or end not in poor else "net"
        counts[stem] = counts.get(stem, 0) + 1
        names[f"{name} "] = _fresh(f"{stem}_t{counts[stem]}", taken)
    return {name.strip(): new for name, new in names.items()}


def _in_order(ports: Iterable[str]) -> list[str]:
    return sorted(ports, key=lambda port: (port not in ("clk", "rst"), port.startswith("m_axi"), _natural(port)))


def _natural(name: str) -> list[int | str]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _comment(text: str) -> str:
    return "".join(f"// {line}\n" for line in textwrap.wrap(text, _COLUMNS - 3))


def _text(name: str, module: Module, names: Mapping[str, str]) -> str:
    def renamed(text: str) -> str:
        return NAME.sub(lambda found: names.get(found[0], found[0]), text).replace("{ ", "{").replace(" }", "}")

    def declared(net: str) -> str:
        bits = module.widths[net]
        kind = "reg" if net in module.registers else "wire"
        return f"{kind} [{bits - 1}:0] {renamed(net)}" if bits > 1 else f"{kind} {renamed(net)}"

    def lines(statements: Iterable[str], indent: str = "  ") -> str:
        return "".join(_wrapped(indent, renamed(statement)) for statement in statements)

    def clocked(comment: str, reset: bool) -> str:
        chosen = [f"{target} <= {text};" for target, text in module.updates.items() if (target in cleared) == reset]
        body = lines(sorted(chosen, key=lambda statement: _natural(renamed(statement))), "    ")
        return body and f"  // {comment}\n  always @(posedge clk) begin\n{body}  end\n"

    cleared = _reading_reset(module)
    ports = ",\n".join(f"  {module.directions[port]:<6} {declared(port)}" for port in _in_order(module.directions))
    inner = sorted(module.widths.keys() - module.directions.keys(), key=lambda net: _natural(renamed(net)))
    sections = [
        "".join(f"  {declared(net)};\n" for net in inner if net in module.registers)
        + "".join(module.memories.values()),
        "".join(f"  {declared(net)};\n" for net in inner if net not in module.registers),
        lines(f"assign {target} = {each.text};" for target, each in module.assignments.items()),
        clocked("Registers that rst sets.", True),
        clocked("Registers with no reset.", False),
        renamed("".join(module.verbatim)),
    ]
    for instance in sorted(module.instances, key=lambda instance: _natural(instance.name)):
        connections = lines((f".{port}({text})," for port, text in instance.connections.items()), "    ")
        sections.append(f"  {instance.module} {instance.name} (\n{connections[:-2]}\n  );\n")
    return f"module {name} (\n{ports}\n);\n" + "\n".join(filter(None, sections)) + "endmodule\n"


def _reading_reset(module: Module) -> set[str]:
    """The registers whose next value is chosen by `rst`, directly or through unnamed wires."""
    chosen = {
        "rst",
        *(NAME.findall(t)[0] for t, each in module.assignments.items() if "rst" in NAME.findall(each.text)),
    }
    return {target for target, text in module.updates.items() if chosen.intersection(NAME.findall(text))}


def _wrapped(indent: str, statement: str) -> str:
    if len(indent) + len(statement) <= _COLUMNS:
        return f"{indent}{statement}\n"
    wrapper = textwrap.TextWrapper(_COLUMNS, indent, indent + "    ", break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(statement) + "\n"
