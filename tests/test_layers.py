import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import bit2rack

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "common": set(),
    "golden": {"common"},
    "rtl": {"common"},
    "tb": {"common", "golden", "rtl"},
    "system_model": {"common"},
    "cli": {"common", "golden", "rtl", "tb", "system_model"},
}
# Within these layers, each folder or file may import only those before it.
ORDER = {
    "system_model": (
        "hardware models workloads constants costs forward power training inference serving calibration commands"
    ),
    "tb": "sim env user_rtl benches catalog regression coverage mutation formal ip numerics synth",
}


def imports_of(path, root):
    """The project's files that one imports, even inside a function or only for type checking."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            package = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                places = (package / alias.name, package)
                files = (file for place in places for file in (place.with_suffix(".py"), place / "__init__.py"))
                found = next((file for file in files if file.is_file()), None)
                assert found, f"{path} imports {ast.unparse(node)}, which is not there"
                yield found.relative_to(root)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "bit2rack" not in ast.unparse(node), f"{path} must use relative imports"


def import_graph(root):
    paths = (path for layer in MAY_IMPORT for path in (root / layer).rglob("*.py"))
    return {path.relative_to(root): set(imports_of(path, root)) for path in paths}


def upward_imports(graph, layer):
    rank = {name: position for position, name in enumerate(["__init__", *ORDER[layer].split()])}
    return [
        f"{path} imports {other}"
        for path, imported in graph.items()
        for other in imported | {path}  # with itself, so that a folder without a place in the order is an error
        if path.parts[0] == other.parts[0] == layer
        and rank[other.parts[1].removesuffix(".py")] > rank[path.parts[1].removesuffix(".py")]
    ]


@pytest.fixture(scope="module")
def graph():
    return import_graph(ROOT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(graph, layer):
    imported = {other.parts[0] for path in graph if path.parts[0] == layer for other in graph[path]} - {layer}
    assert imported <= MAY_IMPORT[layer]
    assert imported or layer == "common"


@pytest.mark.parametrize("layer", ORDER)
def test_no_import_runs_up_within_a_layer(graph, layer):
    assert upward_imports(graph, layer) == []


def test_no_files_import_each_other(graph):
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


def test_a_hidden_import_upwards_and_its_cycle_are_found(tmp_path):
    for name, text in {
        "costs/gemm.py": "def late():\n    from ..forward import step",
        "forward/step.py": "if TYPE_CHECKING:\n    from ..costs.gemm import late",
    }.items():
        (tmp_path / "system_model" / name).parent.mkdir(parents=True)
        (tmp_path / "system_model" / name).write_text(text)
    graph = import_graph(tmp_path)
    assert upward_imports(graph, "system_model") == ["system_model/costs/gemm.py imports system_model/forward/step.py"]
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_every_public_name_loads():
    assert all(getattr(bit2rack, name) is not None for name in bit2rack.__all__)


def test_the_wheel_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "a site"
    tracked = subprocess.run(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True)
    if tracked.returncode:
        pytest.skip("needs a git checkout")
    for name in filter(lambda name: (ROOT / name).exists(), tracked.stdout.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes((ROOT / name).read_bytes())
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)

    layers = ("bit2rack", *MAY_IMPORT)
    shipped = {p.relative_to(source) for layer in layers for p in (source / layer).rglob("*") if p.is_file()}
    assert [p for p in shipped if not (site / p).exists() and not (site / "bit2rack" / p).exists()] == []

    program = """
import bit2rack, bit2rack.tb.catalog as catalog
assert "a site" in catalog.__file__
assert bit2rack.estimate(model="llama-3.1-8b").tpot_ms > 0
assert bit2rack.verify("nvfp4_mac", test="directed").passed == 2
"""
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(site)!r})\n{program}"], cwd=tmp_path, check=True
    )
