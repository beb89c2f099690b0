"""What slang finds in a user's design: the types of its ports, and the files that it reads as it runs."""

import tempfile
from collections.abc import Mapping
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
    """A call of `$readmemh` or `$readmemb`."""

    file: str
    line: int
    name: str | None
    """The file that it reads, or None if that is known only as the design runs."""


@dataclass(frozen=True)
class Elaboration:
    ports: dict[str, Port]
    parameters: dict[str, str]
    """Those of the top module that can be set, with their values."""
    reads: list[MemoryRead]
    error: str | None
    """slang is stricter than the simulators, so an error of its own need not stop the design."""
    unjoinable: str | None
    """Why a port cannot be joined to anything."""


def elaborate(design: Verilog, parameters: Mapping[str, str], tool: str) -> Elaboration:
    """The design as `tool` sees it. `parameters` are Verilog literals."""
    import pyslang

    ast, parsing, syntax = pyslang.ast, pyslang.parsing, pyslang.syntax

    preprocessing, compiling = parsing.PreprocessorOptions(), ast.CompilationOptions()
    preprocessing.predefines = _PREDEFINED[tool]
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

    error = None
    if errors := [each for each in compilation.getAllDiagnostics() if each.isError()]:
        file, line = (
            place_of(errors[0].location) if errors[0].location != pyslang.SourceLocation.NoLocation else ("", 0)
        )
        error = pyslang.DiagnosticEngine(manager).formatMessage(errors[0])
        error = design.with_own_names(f"{file}:{line}: {error}") if file else error
    if top is None:
        return Elaboration({}, {}, [], error, error or f"there is no module {design.top}")

    settable = {each.name: _shown(each) for each in top.body.parameters if not each.isLocalParam}
    for name in parameters.keys() - settable.keys():
        raise InputError(f"the port map does not fit {design.top}: {unknown_name('parameter', name, settable)}")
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
    return Elaboration(ports, settable, list(dict.fromkeys(reads)), error, unjoinable)


def _shown(parameter: Any) -> str:
    """A whole number in decimal, and anything else as its declaration has it."""
    value = str(getattr(parameter, "value", ""))
    initial = getattr(getattr(parameter, "initializer", None), "syntax", None)
    return value if value.isdigit() or initial is None else " ".join(str(initial).split())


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

    ast, found = pyslang.ast, []

    def value_of(expression: Any) -> Any:
        value = expression.eval(ast.EvalContext(top))
        # A variable that is declared with a name is seldom given another.
        initial = isinstance(expression, ast.NamedValueExpression) and getattr(expression.symbol, "initializer", None)
        return value if value or not initial else initial.eval(ast.EvalContext(top))

    def visit(node: Any) -> Any:
        if isinstance(node, ast.GenerateBlockSymbol) and node.isUninstantiated:
            return ast.VisitAction.Skip
        if isinstance(node, ast.ConditionalStatement) and (known := node.conditions[0].expr.eval(ast.EvalContext(top))):
            if taken := node.ifTrue if known.isTrue() else node.ifFalse:
                taken.visit(visit)
            return ast.VisitAction.Skip
        if isinstance(node, ast.CallExpression) and node.subroutineName in ("$readmemh", "$readmemb"):
            value = value_of(node.arguments[0])
            found.append((node, value.convertToStr().value if value else None))
        return ast.VisitAction.Advance

    top.visit(visit)
    return found
