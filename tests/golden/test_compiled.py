"""numba's cache: damaged, out of date or with no room."""

import importlib

import pytest
from numba import config

from bit2rack.golden.fast.compiled import compiled


def add_one(x):
    return x + 1


def is_cached(function=add_one):
    kernel = compiled(function)
    assert kernel(2) == 3
    return bool(kernel.stats.cache_hits)


def with_a_flipped_bit(content):
    at = content.index(b"\x7fELF") + 100
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.fixture(autouse=True)
def in_scratch_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", lambda content: content[:30]), ("nbc", lambda _: b""), ("nbc", with_a_flipped_bit)],
)
def test_a_damaged_kernel_is_compiled_again_once(tmp_path, suffix, damage):
    assert not is_cached()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [is_cached(), is_cached()] == [False, True]


def test_a_kernel_that_cannot_be_kept_still_runs(tmp_path):
    assert not is_cached()
    (path,) = tmp_path.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert [is_cached(), is_cached()] == [False, False]


def test_a_kernel_is_compiled_again_after_a_change_to_a_file_beside_it(tmp_path, monkeypatch):
    (tmp_path / "own_kernel.py").write_text("def add_one(x):\n    return x + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("own_kernel").add_one
    assert [is_cached(function), is_cached(function)] == [False, True]
    (tmp_path / "helper.py").write_text("STEP = 2\n")
    assert [is_cached(function), is_cached(function)] == [False, True]
