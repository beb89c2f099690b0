import csv
import json
import sys
from dataclasses import replace

import pytest

from bit2rack.common.errors import InputError
from bit2rack.system_model.api import model

# Two tables and the last norm, then two layers of QKV, output, feed-forward and two norms.
TOY_PARAMS = 2 * 100 * 64 + 64 + 2 * (64 * 96 + 64 * 64 + 3 * 64 * 128 + 2 * 64)


def test_a_dense_model_counted_by_hand(config_file):
    assert model(config_file()).total_params == model(config_file().parent).active_params == TOY_PARAMS
    assert model(config_file(tie_word_embeddings=True)).total_params == TOY_PARAMS - 100 * 64
    assert model(config_file(model_type="qwen2")).total_params == TOY_PARAMS + 2 * 96
    assert model(config_file(head_dim=16)).total_params == TOY_PARAMS + 2 * (64 * 96 + 64 * 64)


def test_experts_counted_by_hand(config_file):
    summary = model(config_file(model_type="mixtral", num_local_experts=4, num_experts_per_tok=2))
    expert, router = 3 * 64 * 128, 4 * 64
    assert summary.total_params == TOY_PARAMS + 2 * (3 * expert + router)
    assert summary.active_params == TOY_PARAMS + 2 * (expert + router)


def test_deepseek_has_its_published_size():
    summary = model("deepseek-r1")
    assert summary.total_params == pytest.approx(671e9, rel=1e-3)
    assert summary.active_params - 129280 * 7168 == pytest.approx(36.7e9, rel=5e-3)  # without the embedding
    assert sorted(summary.sublayers.values()) == [3, 58, 61]


def test_kv_sizes_worked_by_hand():
    assert model("llama-3.1-70b", context=1000).kv_bytes_per_sequence == 1000 * 80 * 2 * 8 * 128 * 2
    assert model("deepseek-r1", context=1000, kv_dtype="fp8").kv_bytes_per_sequence == 1000 * 61 * (512 + 64)


def test_text_config_is_read(config_file):
    path = config_file()
    path.write_text(json.dumps({"model_type": "llava", "text_config": json.loads(path.read_text())}))
    assert model(path).total_params == TOY_PARAMS


@pytest.mark.parametrize("name", ["Llama-3.1-70B", "llama3.1-70b", "meta-llama/Llama-3.1-70B-Instruct"])
def test_natural_spellings(name):
    assert model(name).name == "llama-3.1-70b"


def test_exact_totals_of_real_configs_and_their_built_in_twins(shared):
    with (shared / "models/parameters.csv").open() as file:
        exact = {row["model"]: int(row["exact_total"]) for row in csv.DictReader(file) if row["exact_total"]}
    assert len(exact) >= 5
    assert {name: model(shared / "models" / name).total_params for name in exact} == exact
    llamas = [f"meta-llama--Meta-Llama-3.1-{size}" for size in ("70B", "405B")]
    for name in (*exact, *llamas, "deepseek-ai--DeepSeek-R1", "deepseek-ai--DeepSeek-V3"):
        assert replace(model(name.replace("--", "/")), name=name) == model(shared / "models" / name)


@pytest.mark.parametrize(
    ("folder", "structure"),
    [
        ("openai--gpt-oss-120b", "sliding-window"),
        ("google--gemma-3-4b-it", "sliding-window"),
        ("Qwen--Qwen3.5-397B-A17B", "linear attention"),
        ("RedHatAI--Llama-4-Scout-17B-16E-Instruct-FP8-dynamic", "chunked attention"),
        ("nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "Mamba"),
        ("zai-org--GLM-5", "indexed"),
    ],
)
def test_other_structures_are_refused_by_name(shared, folder, structure):
    with pytest.raises(InputError, match=structure):
        model(shared / "models" / folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "'gpt2' is not modelled"),
        ({"model_type": None}, "no model_type"),
        ({"model_type": "mistral"}, "sliding-window"),
        ({"layer_types": ["full_attention", "conv"]}, "conv"),
        ({"hidden_size": -1}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"model_type": "deepseek_v3"}, "q_lora_rank"),
        ({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}, "exceeds"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(config_file, changes, cause):
    with pytest.raises(InputError, match=cause):
        model(config_file(**changes))


class FakeHub:
    def __init__(self, files):
        self.files = files

    def hf_hub_download(self, repo_id, filename):
        return self.files[repo_id, filename]


def test_hub_ids(config_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", FakeHub({("acme/toy", "config.json"): config_file()}))
    assert model("acme/toy").total_params == TOY_PARAMS
    with pytest.raises(InputError, match="cannot fetch acme/absent"):
        model("acme/absent")
    with pytest.raises(InputError, match="cannot read"):
        model("absent/config.json")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"bit2rack\[hub\]"):
        model("acme/toy")
