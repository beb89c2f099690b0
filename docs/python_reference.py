"""Write docs/reference/python.md and the pages beside it from the docstrings. `make python-reference` runs this."""

import ast
import dataclasses
import enum
import importlib
import inspect
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

from python_source import docstring, is_defined, node_of, our_bases, own_fields, signature_text, type_text
from typer.main import get_command

import bit2rack
from bit2rack.cli.main import app
from bit2rack.common.options import OptionGroup, declared
from bit2rack.common.result import Result
from bit2rack.common.rows import field_types, is_record
from bit2rack.tb.user_rtl.options import RtlOptions

FOLDER = Path(__file__).with_name("reference")

# The public names of modules that have no `__all__`.
NUMERICS = {
    "common.formats": "TF32 FP32 FP16 BF16 E4M3 E5M2 E2M3 E3M2 E2M1 UE4M3 UE5M3 UE4M3X32 UE5M3X32 UE8M0",
    "golden.numbers": "encode decode",
    "golden.operands": "Operand",
    "golden.lut": "LutOperand pack_indices unpack_indices",
    "golden.tensor_core": "mma compute",
    "golden.fast": "compute_fast",
    "golden.sparse_compressor": "compress row_maximum",
    "golden.quantise.quantisers": (
        "quantise_nvfp4 quantise_mx quantise_per_tensor quantise_per_channel quantise_in_tiles cast"
    ),
    "golden.quantise.lut": "quantise_lut3",
    "golden.quantise.hadamard": "hadamard_transform",
    "golden.quantise.tensors": "Quantised pack_nibbles unpack_nibbles",
}
SM = {"sm": "", "kernels": "", "nodes": "", "tb.sim.bulk": "Traffic"}
BLOCK = {"block": ""}

_MADE_BY = "<!-- `make python-reference` writes this page from the docstrings. Edit those. -->"
_PROGRESS = "A function that is called with each line of progress, such as `print`."
_YOUR_RTL = "Your own RTL"

_FUNCTIONS = """# Python reference

Every [command](commands.md) but `demo` is a function in `bit2rack`. This page lists the functions with their
arguments, and the errors that they raise. [From Python](commands.md#from-python) is the short introduction.

| Page | Has |
|---|---|
| [Shared options](python/options.md) | the arguments that several functions take |
| [Results](python/results.md) | what the functions return, field by field |
| [Numerics](python/numerics.md) | the formats, the golden model and the quantisers |
| [The SM](python/sm.md) | `bit2rack.sm`, `bit2rack.kernels` and `bit2rack.nodes` |
| [Your own block](python/block.md) | `bit2rack.block` |

An argument has its flag's name, with `_` for `-`, except that `--set` is `overrides`. A flag that may be repeated takes
a list. `PathLike` is text or a path. `Overrides` is a dictionary such as `{"exp_unit.lanes": 4}`, or a list such as
`["exp_unit.lanes=4"]`."""
_OPTIONS = """# Shared options

These keyword arguments mean the same in each of the [functions](../python.md) that takes them."""
_RESULTS = """# Results

These are the objects that the [functions](../python.md) return, followed by the records inside them. A field is also
a key of the command's JSON, unless it is an array. Every result has `to_rows()` and a
[short form](../commands.md#dataframes-and-notebooks). Read the fields, and don't import the classes: they may move."""
_NUMERICS = """# Numerics in Python

These names compute what the blocks compute, bit for bit, on numpy arrays.
[Arithmetic](../../verification/arithmetic.md) and [Quantisers](../../verification/quantisers.md) have examples."""
_SM = """# The SM in Python

These names build and run [programs](../sm/programs.md) and [kernels](../sm/kernels.md), on one SM or on
[several](../sm/clusters.md)."""
_BLOCK = """# Your own block in Python

These are the names with which you define a block and its bench. [Your own block](../../verification/your-block.md)
walks through an example."""


def _default_text(default: Any) -> str:
    if default is inspect.Parameter.empty:
        return "required"
    if inspect.isroutine(default) or dataclasses.is_dataclass(default):
        return ""
    return _code(repr(str(default) if isinstance(default, Path) else default).replace("'", '"'))


def _code(text: str) -> str:
    return f"`{text}`" if text else ""


def _link(title: str, page: str = "", text: str = "") -> str:
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{text or title}]({page}#{anchor})"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in cells)]
    lines = [header, ["---"] * len(header), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line[index] for index in kept)} |" for line in lines)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def _page(parts: Iterable[str]) -> str:
    return "\n\n".join([_MADE_BY, *filter(None, parts)]) + "\n"


def commands() -> dict[str, Any]:
    return {name: getattr(bit2rack, name) for name in bit2rack.__all__ if name.islower()}


@cache
def _command_line() -> Any:
    return get_command(app)


class Argument(NamedTuple):
    name: str
    group: str
    """The title of the options among which it is declared."""
    cells: tuple[str, ...]


def _arguments(name: str, function: Any) -> Iterator[Argument]:
    """An option's help is in its declaration, or else in its flag's."""
    written = inspect.unwrap(function)
    parameters = inspect.signature(written).parameters
    if "options" in parameters:
        yield from _declared_arguments(parameters["options"].annotation)
        return
    flags = _command_line().commands[name.replace("_", "-")].params
    helps = {"overrides" if "--set" in flag.opts else flag.name: flag.help or "" for flag in flags}
    switches = {flag.name for flag in flags if isinstance(flag.default, bool)}
    signature = node_of(written).args
    for node in (*signature.args, *signature.kwonlyargs):
        parameter = parameters[node.arg]
        # A switch's help doesn't describe an argument that takes a value, as `waves` does.
        text = "" if node.arg in switches and parameter.annotation is not bool else helps.get(node.arg, "")
        text = text or "See above."
        text = _PROGRESS if node.arg == "progress" else text
        yield Argument(node.arg, name, (_code(type_text(node.annotation)), _default_text(parameter.default), text))
    if signature.kwarg:
        for key, field in own_fields(RtlOptions).items():
            if key in helps:
                yield Argument(key, _YOUR_RTL, (_code(field.annotation), "", helps[key]))


def _declared_arguments(options: type[OptionGroup]) -> Iterator[Argument]:
    for parameter, option in declared(options):
        owner = next(base for base in options.__mro__ if parameter.name in own_fields(base))
        field = own_fields(owner)[parameter.name]
        text = option.help if option else field.doc or _PROGRESS * (parameter.name == "progress")
        if option and option.choices:
            text += f" One of {', '.join(map(_code, option.choices))}."
        title = " ".join(re.findall("[A-Z][a-z]*", owner.__name__)).capitalize()
        yield Argument(parameter.name, title, (_code(field.annotation), _default_text(parameter.default), text))


def _argument_table(arguments: Iterable[Argument]) -> str:
    return _table(("Argument", "Type", "Default", "Meaning"), [(_code(each.name), *each.cells) for each in arguments])


def returned(function: Any) -> list[type]:
    annotation = inspect.signature(function, eval_str=True).return_annotation
    return list(filter(None, get_args(annotation) or [annotation]))


def _function_pages() -> tuple[str, str]:
    arguments = {name: list(_arguments(name, function)) for name, function in commands().items()}
    users: dict[str, dict[str, list[Argument]]] = {}
    for name, taken in arguments.items():
        for each in taken:
            users.setdefault(each.group, {}).setdefault(name, []).append(each)
    most_taken_first = sorted(users, key=lambda group: -len(users[group]))
    shared = {group: users[group] for group in most_taken_first if len(users[group]) > 1}

    functions = [_FUNCTIONS, "## Functions", _wrapped(", ".join(_link(_code(name)) for name in arguments))]
    for name, function in commands().items():
        parameters = inspect.signature(function).parameters.values()
        call = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        call += ["*, ..."] * (len(call) < len(parameters))
        results = " or ".join(_link(_code(kind.__name__), "python/results.md") for kind in returned(function))
        groups = [
            f"- {_link(group, 'python/options.md')}: {', '.join(_code(each.name) for each in by_function[name])}"
            for group, by_function in shared.items()
            if name in by_function
        ]
        functions += [
            f"### `{name}`",
            f"`{name}({', '.join(call)})` returns {results or 'nothing'}.",
            inspect.getdoc(function),
            _argument_table(each for each in arguments[name] if each.group not in shared),
            "\n".join(["It takes these shared options:", "", *groups]) if groups else "",
        ]
    functions.append("## Errors")
    for error in (getattr(bit2rack, name) for name in bit2rack.__all__ if not name.islower()):
        functions += [f"### `{error.__name__}`", f"{inspect.getdoc(error)} It is a `{error.__base__.__name__}`."]

    options = [_OPTIONS]
    for group, by_function in shared.items():
        takers = ", ".join(_link(_code(name), "../python.md") for name in by_function)
        by_name = {each.name: each for taken in by_function.values() for each in taken}
        options += [f"## {group}", _wrapped(f"Taken by {takers}."), _argument_table(by_name.values())]
    return _page(functions), _page(options)


def _records_in(annotation: Any, found: dict[type, None]) -> None:
    if is_record(annotation) and annotation not in found:
        found[annotation] = None
        for inner in field_types(annotation).values():
            _records_in(inner, found)
    for inner in get_args(annotation):
        _records_in(inner, found)


def result_types() -> list[type]:
    """The functions' results, and then the records inside them."""
    found: dict[type, None] = {}
    for function in commands().values():
        for kind in returned(function):
            _records_in(kind, found)
    return sorted(found, key=lambda kind: (not issubclass(kind, Result), kind.__name__, kind.__module__))


def _results_page() -> str:
    kinds = result_types()
    namesakes = Counter(kind.__name__ for kind in kinds)
    titles = {
        kind: _code(kind.__name__) + f" ({kind.__module__.split('.')[2]})" * (namesakes[kind.__name__] > 1)
        for kind in kinds
    }
    parts = [_RESULTS]
    for kind in kinds:
        fields = {name: field for base in our_bases(kind) for name, field in own_fields(base).items()}
        described, plain = [], []
        for name, annotation in field_types(kind).items():
            inside: dict[type, None] = {}
            _records_in(annotation, inside)
            shown = _code(fields[name].annotation)
            if inside:
                shown = _link(titles[next(iter(inside))], text=shown)
            if fields[name].doc:
                described.append((_code(name), shown, fields[name].doc))
            else:
                plain.append(f"`{name}` ({shown})")
        parts += [
            f"## {titles[kind]}",
            ast.get_docstring(node_of(kind)),
            _table(("Field", "Type", "Meaning"), described),
            _wrapped(f"{'Other fields' if described else 'Fields'}: {', '.join(plain)}.") if plain else "",
            _methods(kind),
        ]
    return _page(parts)


def _methods(kind: type) -> str:
    """A method without a docstring, here or in a base, is the project's own helper. A property's name may say all."""
    lines = {}
    for base in our_bases(kind):
        for node in node_of(base).body:
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
                signature, doc = signature_text(node.name, node), " ".join((ast.get_docstring(node) or "").split())
                if doc or "(" not in signature:
                    lines[node.name] = f"- `{signature}`" + f": {doc}" * bool(doc)
    return "\n".join(lines.values())


def public_names(modules: dict[str, str]) -> Iterator[tuple[str, str, Any]]:
    for path, names in modules.items():
        module = importlib.import_module(f"bit2rack.{path}")
        yield from ((module.__name__, name, getattr(module, name)) for name in names.split() or module.__all__)


def _returned_classes(things: Iterable[Any]) -> list[type]:
    """The classes that a user gets from these functions and from the documented methods of these classes."""
    found = {}
    for thing in filter(is_defined, things):
        node = node_of(inspect.unwrap(thing))
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef) and ast.get_docstring(each)]
        for function in methods if inspect.isclass(thing) else [node]:
            for word in re.findall(r"\w+", type_text(function.returns)):
                kind = getattr(sys.modules[thing.__module__], word, None)
                if is_defined(kind) and kind.__module__.startswith(("bit2rack.golden", "bit2rack.tb")):
                    found[word] = kind
    return [found[name] for name in sorted(found)]


def _modules_page(opening: str, modules: dict[str, str]) -> str:
    parts, everything = [opening], []
    for path, names in modules.items():
        things = {name: thing for _, name, thing in public_names({path: names})}
        constants = ", ".join(_code(name) for name, thing in things.items() if not is_defined(thing))
        parts += [f"## `bit2rack.{path}`", _wrapped(f"Constants and aliases: {constants}.") if constants else ""]
        for name, thing in things.items():
            if is_defined(thing):
                parts += [f"### `{path.rpartition('.')[2]}.{name}`", *_entry(name, inspect.unwrap(thing))]
        everything += things.values()
    if classes := [kind for kind in _returned_classes(everything) if kind not in everything]:
        parts += ["## Returned objects", "The names above return these, so you need not import them."]
        for kind in classes:
            parts += [f"### `{kind.__name__}`", *_entry(kind.__name__, kind)]
    return _page(parts)


def _entry(name: str, thing: Any) -> Iterator[str]:
    node = node_of(thing)
    constructor = next((each for each in node.body if getattr(each, "name", "") == "__init__"), None)
    if called := node if inspect.isfunction(thing) else constructor:
        yield f"```python\n{signature_text(name, called, width=100)}\n```"
    # The RTL's toolkit has functions of one line that say it best themselves.
    only_returns = isinstance(node.body[0], ast.Return)
    yield f"It gives `{ast.unparse(node.body[0].value)}`." if only_returns else docstring(thing) or ""
    if inspect.isclass(thing):
        fields = {key: field for base in our_bases(thing) for key, field in own_fields(base).items()}
        header = ("Member", "Type", "Value") if issubclass(thing, enum.Enum) else ("Field", "Type", "Default")
        rows = [(_code(key), _code(each.annotation), _code(each.default), each.doc) for key, each in fields.items()]
        yield _table((*header, "Meaning"), rows)
        yield _methods(thing)


def pages() -> dict[Path, str]:
    functions, options = _function_pages()
    return {
        FOLDER / "python.md": functions,
        FOLDER / "python/options.md": options,
        FOLDER / "python/results.md": _results_page(),
        FOLDER / "python/numerics.md": _modules_page(_NUMERICS, NUMERICS),
        FOLDER / "python/sm.md": _modules_page(_SM, SM),
        FOLDER / "python/block.md": _modules_page(_BLOCK, BLOCK),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
