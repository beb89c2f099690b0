import ast
import subprocess
import sys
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


def layers_imported(path):
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield from [node.module.split(".")[0]] if node.module else (alias.name for alias in node.names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "bit2rack" not in ast.unparse(node), f"{path} must use relative imports"


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    imported = {name for path in (ROOT / layer).rglob("*.py") for name in layers_imported(path)}
    assert imported <= MAY_IMPORT[layer]
    assert imported or layer == "common"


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
