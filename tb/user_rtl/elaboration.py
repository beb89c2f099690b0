"""What slang finds in a user's design: the types of its ports, and the files that it reads as it runs."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import InputError, unknown_name
from ..sim.verilog import Verilog

_PREDEFINED = {"icarus": ["__ICARUS__"], "verilator": ["VERILATOR", "verilator"], "yosys": ["SYNTHESIS"]}
_DIRECTIONS = {"In": "input", "Out": "output"}


@dataclass(frozen=True)
class Shape:
    """A port's type, as a flat vector. An unpacked array has its lowest index in the lowest bits."""

    bits: int
    members: dict[str, "Shape"] = field(default_factory=dict)
    """Of a packed struct, from bit 0 up."""
    indices: range = range(0)
    """Of an array, from bit 0 up."""
    element: "Shape | None" = None
    is_unpacked: bool = False
    step: int = 1
    """-1 for an unpacked array that is declared from its highest index down."""
    is_signed: bool = False
    enum: str | None = None
    """The full name of its type, if it is an enum that a package declares."""


class Port(NamedTuple):
    direction: str
    """`input`, `output` or `inout`."""
    shape: Shape


class MemoryRead(NamedTuple):
    """A call of `$readmemh`, `$readmemb` or `$fopen`."""

    file: str
    line: int
    name: str | None
    """The file that it reads, or None if that cannot travel with the design."""


class Include(NamedTuple):
    file: str
    line: int
    path: Path


@dataclass(frozen=True)
class Elaboration:
    ports: dict[str, Port]
    parameters: dict[str, int | str]
    """Those of the top module that can be set, with their values as a port map would write them."""
    reads: list[MemoryRead]
    error: str | None
    """slang is stricter than the simulators, so an error of its own need not stop the design."""
    unjoinable: str | None
    """Why the design cannot be joined to anything."""
    outside_includes: list[Include] = field(default_factory=list)
    """Those that lead from the design's text to a file that is not part of it yet."""
    notes: list[str] = field(default_factory=list)


def elaborate(design: Verilog, parameters: Mapping[str, str], folders: Sequence[Path], tool: str) -> Elaboration:
    """The design as `tool` sees it. `parameters` are Verilog literals, and `folders` may hold includes."""
    import pyslang

    ast, parsing, syntax = pyslang.ast, pyslang.parsing, pyslang.syntax

    preprocessing, compiling = parsing.PreprocessorOptions(), ast.CompilationOptions()
    own_flags = design.flags.get(tool, ())
    preprocessing.predefines = [*_PREDEFINED[tool], *_flag_values(own_flags, "-D", "+define+")]
    folders = [*folders, *(Path(origin).parent for origin in design.origins.values())]
    folders += map(Path, _flag_values(own_flags, "-I", "+incdir+"))
    preprocessing.additionalIncludePaths = list(dict.fromkeys(str(folder.absolute()) for folder in folders))
    tops = {design.top}  # slang keeps only a view of the name
    compiling.topModules = tops
    compiling.paramOverrides = [f"{name}={value}" for name, value in parameters.items()]
    flags = ast.CompilationFlags
    compiling.flags = flags.AllowUseBeforeDeclare | flags.RelaxEnumConversions | flags.AllowTopLevelIfacePorts
    compiling.defaultTimeScale = pyslang.TimeScale.fromString("1ns/1ps")
    options, manager = pyslang.Bag([preprocessing, compiling]), pyslang.SourceManager()
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as work:
        paths = [str(Path(work, name)) for name in design.write(Path(work))]
        tree = syntax.SyntaxTree.fromFiles(paths, manager, options)
    compilation = ast.Compilation(options)
    compilation.addSyntaxTree(tree)
    top = next(iter(compilation.getRoot().topInstances), None)

    def place_of(location: Any) -> tuple[str, int]:
        original = manager.getFullyOriginalLoc(location)
        return Path(str(manager.getFullPath(original.buffer))).name, manager.getLineNumber(original)

    def is_copy(buffer: Any) -> bool:
        return Path(manager.getFullPath(buffer)).is_relative_to(Path(work).resolve())

    includes = [
        Include(*place_of(each.syntax.directive.location), Path(manager.getFullPath(each.buffer.id)))
        for each in tree.getIncludeDirectives()
        if each.buffer
        and not is_copy(each.buffer.id)
        and is_copy(manager.getFullyOriginalLoc(each.syntax.directive.location).buffer)
    ]
    if includes:
        return Elaboration({}, {}, [], None, None, includes)

    error, diagnostics = None, compilation.getAllDiagnostics()
    twice = [place_of(each.location) for each in diagnostics if each.code == pyslang.Diags.DuplicateDefinition]
    notes = [
        design.with_own_names(f"{file}:{line}: this module is declared twice, and Verilator takes the first.")
        for file, line in twice
    ]
    # The design's own $error or $fatal says that it cannot be built with these parameters.
    refusals = [each for each in diagnostics if each.code in (pyslang.Diags.ErrorTask, pyslang.Diags.FatalTask)]
    if errors := refusals or [each for each in diagnostics if each.isError()]:
        file, line = (
            place_of(errors[0].location) if errors[0].location != pyslang.SourceLocation.NoLocation else ("", 0)
        )
        error = pyslang.DiagnosticEngine(manager).formatMessage(errors[0])
        error = design.with_own_names(f"{file}:{line}: {error}") if file else error
    if top is None or refusals:
        return Elaboration({}, {}, [], error, error or f"there is no module {design.top}")

    settable = {each.name: each for each in top.body.parameters if not each.isLocalParam}
    for name, literal in parameters.items():
        _require_settable(design.top, name, literal, settable)
    values = {name: value for name, each in settable.items() if (value := _as_written(each)) is not None}
    ports, unjoinable = {}, None
    for port in top.body.portList:
        if isinstance(port, ast.PortSymbol) and (shape := _shape(port.type)):
            ports[port.name] = Port(_DIRECTIONS.get(port.direction.name, "inout"), shape)
        elif isinstance(port, ast.PortSymbol) and port.type.isError:
            unjoinable = unjoinable or error
        else:
            kind = f"has the type {port.type}" if isinstance(port, ast.PortSymbol) else "is an interface"
            unjoinable = unjoinable or (
                f"port {port.name} of {design.top} {kind}; only vectors, packed structs and arrays of them can join"
            )
    reads = [MemoryRead(*place_of(call.sourceRange.start), name) for call, name in _memory_reads(top)]
    return Elaboration(ports, values, list(dict.fromkeys(reads)), error, unjoinable, notes=notes)


def _flag_values(flags: Sequence[str], short: str, plus: str) -> Iterator[str]:
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        if flag.startswith(short):
            yield flag.removeprefix(short) or following
        elif flag.startswith(plus):
            yield from flag.removeprefix(plus).split("+")


def _enum_members(parameter: Any) -> dict[str, Any]:
    """The values of a parameter's type, each as `package::MEMBER`, if that is a package's enum."""
    kind = getattr(parameter, "type", None)
    if kind is None or not kind.isEnum or "::" not in str(kind):
        return {}
    return {f"{str(kind).partition('::')[0]}::{each.name}": each.value for each in kind.canonicalType}


def _require_settable(top: str, name: str, literal: str, settable: Mapping[str, Any]) -> None:
    if name not in settable:
        raise InputError(f"the port map does not fit {top}: {unknown_name('parameter', name, settable)}")
    if (members := _enum_members(settable[name])) and literal not in members:
        raise InputError(f"parameter {name} of {top} is an enum; give it in quotes as one of {', '.join(members)}")


def _as_written(parameter: Any) -> int | str | None:
    """None for a value that a port map cannot give, such as a type."""
    if not (value := getattr(parameter, "value", None)):
        return None
    if members := _enum_members(parameter):
        return next((name for name, each in members.items() if each == value), None)
    declared = getattr(getattr(parameter.syntax, "initializer", None), "expr", "")
    if parameter.type.isString or str(declared).strip().startswith('"'):
        return value.convertToStr().value
    return int(value.value) if parameter.type.isIntegral and not value.hasUnknown() else None


def _shape(declared: Any) -> Shape | None:
    kind = declared.canonicalType
    if kind.isUnpackedArray and kind.hasFixedRange and (element := _shape(kind.elementType)):
        indices = range(kind.fixedRange.lower, kind.fixedRange.upper + 1)
        step = 1 if kind.fixedRange.left <= kind.fixedRange.right else -1
        return Shape(element.bits * len(indices), indices=indices, element=element, is_unpacked=True, step=step)
    if not kind.isIntegral:
        return None
    if kind.isStruct:
        members = {each.name: _shape(each.type) for each in sorted(kind, key=lambda each: each.bitOffset)}
        return Shape(kind.bitWidth, members={name: shape for name, shape in members.items() if shape})
    left, right = kind.fixedRange.left, kind.fixedRange.right
    step = 1 if left >= right else -1
    element = _shape(kind.elementType) if kind.isPackedArray else Shape(1)
    enum = str(declared) if kind.isEnum and "::" in str(declared) else None
    return Shape(kind.bitWidth, {}, range(right, left + step, step), element, is_signed=kind.isSigned, enum=enum)


def _memory_reads(top: Any) -> list[tuple[Any, str | None]]:
    """Each call that the parameters leave in the design, with the name of its file if that is constant."""
    import pyslang

    ast, calls, assigned = pyslang.ast, [], []

    def visit(node: Any) -> Any:
        if isinstance(node, ast.GenerateBlockSymbol) and node.isUninstantiated:
            return ast.VisitAction.Skip
        if isinstance(node, ast.ConditionalStatement) and (known := node.conditions[0].expr.eval(ast.EvalContext(top))):
            if taken := node.ifTrue if known.isTrue() else node.ifFalse:
                taken.visit(visit)
            return ast.VisitAction.Skip
        if isinstance(node, ast.AssignmentExpression) and (symbol := node.left.getSymbolReference()):
            assigned.append(symbol.name)
        if isinstance(node, ast.CallExpression) and node.subroutineName in ("$readmemh", "$readmemb", "$fopen"):
            calls.append(node)
        return ast.VisitAction.Advance

    def name_of(expression: Any) -> str | None:
        value = expression.eval(ast.EvalContext(top))
        # A variable keeps the name that it is declared with, unless something assigns it.
        if not value and isinstance(expression, ast.NamedValueExpression) and expression.symbol.name not in assigned:
            initial = getattr(expression.symbol, "initializer", None)
            value = initial and initial.eval(ast.EvalContext(top))
        return value.convertToStr().value if value else None

    top.visit(visit)
    return [(call, None if call.subroutineName == "$fopen" else name_of(call.arguments[0])) for call in calls]
