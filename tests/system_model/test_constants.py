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
    loads = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)]
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in loads}


@pytest.mark.parametrize(
    "name",
    [
        "assumed_energy",
        "assumed_kernels",
        "assumed_serving",
        "assumed_training",
        "engine_defaults",
        "search",
        "fitting",
    ],
)
def test_an_assumed_number_has_a_reason_and_a_reader(name, names_read):
    body = ast.parse((PACKAGE / "constants" / f"{name}.py").read_text()).body
    found = {
        re.match(r"\w+", ast.unparse(node))[0]: after
        for node, after in pairwise([*body, None])
        if isinstance(node, ast.Assign | ast.AnnAssign)
    }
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
def test_no_formula_holds_a_fraction_of_its_own(folder):
    """A formula may count, halve, and change units."""
    stray = [
        f"{path.name}:{node.lineno}: {node.value}"
        for path in (PACKAGE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, float)
        if node.value not in (0, 0.5) and math.log10(node.value) % 3
    ]
    assert stray == []
