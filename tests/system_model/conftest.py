import json

import pytest

from bit2rack.common.blocks_file import BlocksFile, shipped_blocks


@pytest.fixture
def changed_block():
    """A blocks file that holds one of Rubin's blocks, with some fields changed."""

    def build(name, **changes):
        return BlocksFile(blocks={name: shipped_blocks("rubin").blocks[name].model_copy(update=changes)})

    return build


@pytest.fixture
def system_file(tmp_path):
    def write(text, name="mine.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def config_file(tmp_path):
    """A config.json small enough to count by hand."""

    def write(**changes):
        toy = {
            "model_type": "llama",
            "hidden_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "intermediate_size": 128,
            "vocab_size": 100,
        }
        (tmp_path / "config.json").write_text(json.dumps(toy | changes))
        return tmp_path / "config.json"

    return write
