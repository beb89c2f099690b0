import pytest

from bit2rack import InputError
from bit2rack.common.blocks_file import load_blocks, shipped_blocks
from bit2rack.common.files import replacing


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "f").write_text("good")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "f") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("f", "good")]


def test_blocks_survive_a_round_trip(tmp_path):
    shipped_blocks("rubin").save(tmp_path / "blocks.json")
    assert load_blocks(tmp_path / "blocks.json") == shipped_blocks("rubin")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 1, "blocks": ', "line 1, column 26"),
        ("[]", "must hold a JSON object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"blocks": {}}', "version must be"),
        ('{"version": 2, "blocks": {}}', "reads up to 1"),
        ('{"version": 1, "blocks": {"x": {"latency_cycle": 1}}}', "did you mean 'latency_cycles'"),
        ('{"version": 1, "blocks": {"x": {"latency_cycles": 1, "rates": {"r": NaN}}}}', "blocks.x.rates.r"),
        ('{"version": 1, "blocks": {"x": {"latency_cycles": -1, "rates": {}}}}', "not -1"),
    ],
    ids=range(8),
)
def test_a_malformed_blocks_file_is_refused(tmp_path, text, cause):
    (tmp_path / "blocks.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_blocks(tmp_path / "blocks.json")
