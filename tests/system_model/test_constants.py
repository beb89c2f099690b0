"""Every assumed number is in `constants/`, has its reason, and is read."""

import ast
import math
import re
from itertools import pairwise
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "system_model"
CONSTANTS = sorted((PACKAGE / "constants").glob("*.py"))
OTHERS = [path for path in PACKAGE.rglob("*.py") if path not in CONSTANTS]
FORMULAS = ("costs", "forward", "power", "training", "inference", "serving")


@pytest.fixture(scope="module")
def names_read():
    nodes = [node for path in OTHERS for node in ast.walk(ast.parse(path.read_text()))]
    return {node.id for node in nodes if isinstance(node, ast.Name)} | {
        node.attr for node in nodes if isinstance(node, ast.Attribute)
    }


@pytest.mark.parametrize("name", ["assumed_kernels", "assumed_serving", "assumed_training", "search", "fitting"])
def test_an_assumed_number_has_a_reason_and_a_reader(name, names_read):
    body = ast.parse((PACKAGE / "constants" / f"{name}.py").read_text()).body
    found = {node.targets[0].id: after for node, after in pairwise([*body, None]) if isinstance(node, ast.Assign)}
    assert found
    assert [name for name, after in found.items() if not isinstance(after, ast.Expr)] == []
    assert found.keys() <= names_read


def test_every_fitted_constant_and_default_figure_is_read(names_read):
    fitted = {name for path in CONSTANTS for name in re.findall(r"(\w+): float = fitted\(", path.read_text())}
    figures = set(re.findall(r"^(\w+) = ", (PACKAGE / "constants/system_defaults.toml").read_text(), re.MULTILINE))
    assert fitted
    assert figures
    assert fitted | figures <= names_read


@pytest.mark.parametrize("folder", FORMULAS)
def test_no_formula_holds_a_number_of_its_own(folder):
    """A formula may count to eight, halve, and change units."""

    def is_plain(number):
        return number in (*range(9), 0.5, 60) or math.log10(number) % 3 == 0

    stray = [
        f"{path.name}:{node.lineno}: {node.value}"
        for path in (PACKAGE / folder).rglob("*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef)
        for statement in function.body
        for formula in ast.walk(statement)
        if isinstance(formula, ast.BinOp)
        for node in (formula.left, formula.right)
        if isinstance(node, ast.Constant) and type(node.value) in (int, float) and not is_plain(node.value)
    ]
    assert stray == []
