"""Some tensor cores are valid by themselves and fit no SM, and some settings do nothing for one."""

import pytest

from bit2rack.common.blocks_file import load_blocks
from bit2rack.common.presets import Design, settings_of, with_settings
from bit2rack.tb import catalog

TINY = ["--set", "sparse_decompressor.lanes=4", "--set", "sparse_decompressor.format=e4m3"]
QUICK = ["--sim", "icarus", "--test", "directed"]
NO_SM = {
    "tensor_core.rows=16": "rows is 1, 2, 4 or 8, not 16",
    "tensor_core.sparse=true": "not fp4_sparse",
    "tensor_core.family=tf32": "not tf32",
}


@pytest.fixture
def two_blocks(monkeypatch):
    """A command that names no block then takes only the cheapest one and the SM."""
    monkeypatch.setattr(catalog, "BENCHES", {name: catalog.BENCHES[name] for name in ("sparse_decompressor", "sm")})


@pytest.mark.parametrize("setting", NO_SM)
def test_only_the_sm_is_left_out(setting):
    with catalog.selected(()) as everything:
        design = everything.design(overrides=[setting])
        assert [bench.name for bench in everything.benches_of(design)] == [b for b in design.blocks if b != "sm"]
        assert list(everything.left_out(design)) == ["sm"]
        assert everything.left_out(everything.design()) == {}


@pytest.mark.parametrize("command", ["verify", "characterize", "mutate", "synth", "generate"])
@pytest.mark.parametrize(("setting", "cause"), NO_SM.items())
def test_an_sm_that_is_named_is_refused(cli, tmp_path, monkeypatch, command, setting, cause):
    monkeypatch.chdir(tmp_path)
    cli(command, "sm", "--set", setting).assert_refused("an SM", cause)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("two_blocks")
@pytest.mark.parametrize(
    "command",
    [
        ["verify", *QUICK],
        ["characterize"],
        pytest.param(["mutate", *QUICK, "--count", 1, "--prove-seconds", 0], marks=pytest.mark.signoff),
    ],
    ids=lambda command: command[0],
)
def test_the_result_says_what_was_left_out(cli, command):
    arguments = [*command, *TINY, "--set", "tensor_core.family=tf32"]
    reason = "an SM runs the dense families fp4, fp8, 16bit, and sparse 16bit, not tf32"
    assert cli(*arguments, "--json").json["left_out"] == {"sm": reason}
    assert f"Left out sm: {reason}." in cli(*arguments).out


@pytest.mark.usefixtures("two_blocks")
def test_a_blocks_file_has_the_key_only_if_a_block_was_left_out(cli, tmp_path):
    cli("characterize", *TINY, "--set", "tensor_core.rows=16", "-o", tmp_path / "blocks.json")
    stored = load_blocks(tmp_path / "blocks.json")
    assert (list(stored.blocks), list(stored.left_out)) == (["sparse_decompressor"], ["sm"])
    assert "left_out" not in cli("characterize", "sparse_decompressor", *TINY, "--json").json


def test_settings_that_do_nothing_for_the_sm_are_named():
    with catalog.selected(["sm", "tma"]) as selection:
        design = selection.design(overrides=["tma.request_bytes=32", "tma.lookahead=2", "sm.hbm_cycles=9"])
        lead = "These settings have no effect on the RTL of sm: tma.request_bytes"
        assert selection.setting_notes(design) == [f"{lead}."]
        assert selection.setting_notes(design, with_peer=False) == [f"{lead}, sm.hbm_cycles."]
        assert selection.setting_notes(selection.design()) == []


def test_a_setting_reaches_a_block_at_any_depth():
    before = Design.of().parameters("attention")
    changes = {"head_dim": 32, "softmax.tile": 8, "exp_unit.lanes": 2}
    assert settings_of(with_settings(before, changes)) == settings_of(before) | changes != settings_of(before)
