"""What the source says of a function or a class: its signature, its fields and their docstrings."""

import ast
import enum
import inspect
import sys
from functools import cache
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple


class Field(NamedTuple):
    annotation: str
    default: str
    doc: str


@cache
def _definitions(module: str) -> dict[str, Any]:
    """Python keeps neither a field's docstring nor the name of a type's alias, so both come from the source."""
    return {getattr(node, "name", ""): node for node in ast.parse(inspect.getsource(sys.modules[module])).body}


def node_of(thing: Any) -> Any:
    return _definitions(thing.__module__)[thing.__name__]


def type_text(annotation: ast.expr | None) -> str:
    if annotation is None:
        return ""
    text = ast.unparse(annotation)
    for node in ast.walk(annotation):
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) in ("Annotated", "ClassVar"):
            inner = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice
            text = text.replace(ast.unparse(node), ast.unparse(inner))
    return text.replace("'", '"' * ("Literal" in text))


def _written_default(default: ast.expr | None) -> str:
    """A private name, or a call of `field`, would tell a reader nothing."""
    text = ast.unparse(default).replace("'", '"') if default else ""
    return "..." if text.startswith(("_", "field(", "Field(")) else text


@cache
def own_fields(kind: type) -> dict[str, Field]:
    found = {}
    for node, after in pairwise([*node_of(kind).body, None]):
        if isinstance(node, ast.AnnAssign) or (isinstance(node, ast.Assign) and issubclass(kind, enum.Enum)):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            documented = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            found[target.id] = Field(
                type_text(getattr(node, "annotation", None)),
                _written_default(node.value),
                after.value.value if documented else "",
            )
    return {name: field for name, field in found.items() if not name.startswith("_")}


def our_bases(kind: type) -> list[type]:
    """The class and those of its bases that the project defines, with the class last."""
    return [base for base in reversed(kind.__mro__) if base.__module__.startswith("bit2rack.")]


def signature_text(name: str, node: ast.FunctionDef, *, width: float = inf) -> str:
    """If it is wider than `width`, each argument gets a line."""
    if any(ast.unparse(each).endswith("property") for each in node.decorator_list):
        return f"{name}: {type_text(node.returns)}"

    def written(argument: ast.arg, default: ast.expr | None = None) -> str:
        return f"{argument.arg}: {type_text(argument.annotation)}" + f" = {_written_default(default)}" * bool(default)

    given = node.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    arguments = [written(*pair) for pair in zip(given.args, defaults, strict=True) if pair[0].annotation]
    arguments += [f"*{written(given.vararg)}"] if given.vararg else ["*"] * bool(given.kwonlyargs)
    arguments += map(written, given.kwonlyargs, given.kw_defaults)
    arguments += [f"**{written(given.kwarg)}"] if given.kwarg else []
    result = "" if node.name == "__init__" else f" -> {type_text(node.returns)}"
    line = f"{name}({', '.join(arguments)}){result}"
    return line if len(line) <= width else "\n".join([f"{name}(", *(f"    {a}," for a in arguments), f"){result}"])


def is_defined(thing: Any) -> bool:
    """A function or a class of the project's, and not a constant or an alias."""
    return (inspect.isfunction(thing) or inspect.isclass(thing)) and thing.__module__.startswith("bit2rack")


def docstring(thing: Any) -> str | None:
    """The one in the source, since a dataclass without one is given its signature."""
    return ast.get_docstring(node_of(inspect.unwrap(thing)))
