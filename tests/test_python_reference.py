"""The Python reference is what the docstrings give today, and it leaves out nothing that the manual uses."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def script():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "docs")
        return SimpleNamespace(**runpy.run_path(str(ROOT / "docs/python_reference.py")))


@pytest.fixture(scope="module")
def public(script):
    return list(script.public_names(script.NUMERICS | script.SM | script.BLOCK))


def test_the_pages_are_current(script):
    pages = script.pages()
    stale = [path.name for path, text in pages.items() if not path.exists() or path.read_text("utf-8") != text]
    assert stale == [], "run `make python-reference`"
    assert set((script.FOLDER / "python").iterdir()) <= set(pages)


def test_every_name_that_the_manual_the_examples_or_a_release_imports_is_listed(script, public):
    listed = {f"{module}.{name}" for module, name, _ in public}
    used = set()
    for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")):
        for module, names in re.findall(r"from (bit2rack\.[\w.]+) import (\([^)]*|.*)", path.read_text()):
            used |= {f"{module}.{name}" for name in re.findall(r"\w+", names)}
    released = (ROOT / "tests/released/recorded/python.txt").read_text()
    used |= set(re.findall(r"^(bit2rack\.\w+\.[\w.]+): exists", released, re.MULTILINE))
    assert len(used) > 20
    assert used - listed == set()


def test_every_function_result_and_public_class_has_a_docstring(script, public):
    results = [kind for function in script.commands().values() for kind in script.returned(function)]
    things = [*script.commands().values(), *results, *(thing for _, _, thing in public if script.is_defined(thing))]
    bare = [thing for thing in things if not script.docstring(thing)]
    assert [thing.__name__ for thing in bare if thing.__module__ != "bit2rack.rtl.toolkit.streams"] == []
