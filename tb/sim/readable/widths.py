"""One Yosys cell's expression with every extension spelt out, so that its value does not depend on its context."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_ATOM = r"\{ [^{}]* \}|\d+'[hdb]\w+|\w+(?:\[\d+(?::\d+)?\])?"
_OPERAND = rf"(\$signed\((?:{_ATOM})\)|{_ATOM})"
_ONE = "1'h1"
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Expression:
    text: str
    bits: int
    exact: bool = True
    """Each operand has the width that its operator works at, so an expression may take an operand's place."""
    signed: bool = False


@dataclass(frozen=True)
class _Operand:
    pieces: list[str]
    bits: int
    signed: bool
    sign_bit: str

    @classmethod
    def of(cls, text: str, widths: Mapping[str, int]) -> "_Operand":
        signed = text.startswith("$signed(")
        pieces = (text[len("$signed(") : -1] if signed else text).strip("{ }").split(", ")
        first, first_bits = pieces[0], bits_of(pieces[0], widths)
        if (value := _constant(first)) is not None:
            sign_bit = f"1'h{value >> first_bits - 1}"
        elif "[" in first:
            sign_bit = re.sub(r":\d+", "", first)
        else:
            sign_bit = f"{first}[{first_bits - 1}]" if first_bits > 1 else first
        return cls(pieces, sum(bits_of(piece, widths) for piece in pieces), signed, sign_bit)

    @property
    def value(self) -> int | None:
        return _constant(self.pieces[0]) if len(self.pieces) == 1 else None

    def at(self, bits: int = 0) -> str:
        pieces, extra, fill = self.pieces, bits - self.bits, self.sign_bit if self.signed else "1'h0"
        if extra > 0 and self.value is not None:
            extension = (1 << bits) - (1 << self.bits) if fill == _ONE else 0
            pieces = [f"{bits}'h{self.value | extension:x}"]
        elif extra > 0 and fill == "1'h0":
            pieces = [f"{extra}'h0", *pieces]
        elif extra > 0:
            pieces = [fill if extra == 1 else f"{{{extra}{{{fill}}}}}", *pieces]
        text = pieces[0] if len(pieces) == 1 else "{" + ", ".join(pieces) + "}"
        return f"$signed({text})" if self.signed else text


def _constant(text: str) -> int | None:
    found = re.fullmatch(r"\d+'([hdb])([0-9a-f]+)", text)
    return int(found[2], {"h": 16, "d": 10, "b": 2}[found[1]]) if found else None


def bits_of(text: str, widths: Mapping[str, int]) -> int:
    """The width of a net, a slice, a constant or a concatenation of those."""
    if text.startswith("{"):
        return sum(bits_of(piece, widths) for piece in text.strip("{ }").split(", "))
    if found := re.search(r"\[(\d+)(?::(\d+))?\]", text):
        return int(found[1]) - int(found[2] or found[1]) + 1
    return int(text.partition("'")[0]) if "'" in text else widths[text]


def explicit(text: str, bits: int, widths: Mapping[str, int]) -> Expression:
    """`text` as assigned to `bits` bits; the result may be wider. A form that we don't know stays as it is."""
    if re.fullmatch(_ATOM, text):
        return Expression(_Operand.of(text, widths).at(), bits)
    if found := re.fullmatch(rf"({_ATOM}) \? ({_ATOM}) : ({_ATOM})", text):
        return Expression("{} ? {} : {}".format(*(_Operand.of(each, widths).at() for each in found.groups())), bits)
    if found := re.fullmatch(rf"([-~!&|^]) {_OPERAND}", text):
        operator, a = found[1], _Operand.of(found[2], widths)
        if operator in "-~":
            return Expression(operator + a.at(bits), max(bits, a.bits), signed=a.signed)
        return _flag(("~|" if operator == "!" and a.bits > 1 else operator) + a.at(), bits)
    if found := re.fullmatch(rf"{_OPERAND} (\S+) {_OPERAND}", text):
        a, operator, b = _Operand.of(found[1], widths), found[2], _Operand.of(found[3], widths)
        widest = max(a.bits, b.bits)
        if operator in _COMPARISONS:
            return _flag(_constant_comparison(a, operator, b) or f"{a.at(widest)} {operator} {b.at(widest)}", bits)
        if operator in ("+", "-", "&", "|", "^"):
            widest = max(widest, bits)
            return Expression(f"{a.at(widest)} {operator} {b.at(widest)}", widest, signed=a.signed)
        if operator in ("<<", ">>", "<<<", ">>>"):
            return Expression(f"{a.at(bits)} {operator} {b.at()}", max(a.bits, bits), signed=a.signed)
        if operator == "*":  # narrow operands let a synthesiser see the multiplier's true size
            return Expression(f"{a.at()} * {b.at()}", max(widest, bits), exact=False)
    return Expression(text, bits, exact=False)


def _flag(text: str, bits: int) -> Expression:
    return Expression(text if bits == 1 else f"{{{bits - 1}'h0, {text}}}", bits)


def _constant_comparison(a: _Operand, operator: str, b: _Operand) -> str | None:
    """The result of an unsigned comparison with an end of the range, which a parameter's value can leave behind."""
    if a.signed:
        return None
    highest = (1 << max(a.bits, b.bits)) - 1
    if operator in ("<", ">=") and (b.value == 0 or a.value == highest):
        return f"1'h{operator == '>=':d}"
    if operator in (">", "<=") and (a.value == 0 or b.value == highest):
        return f"1'h{operator == '<=':d}"
    return None
