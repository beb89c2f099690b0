import csv
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.model import model
from bit2rack.system_model.models.catalog import load_model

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


@pytest.mark.parametrize(
    ("name", "context", "kv_dtype", "expected"),
    [
        ("llama-3.1-70b", 1000, "bf16", 1000 * 80 * 2 * 8 * 128 * 2),
        ("deepseek-r1", 1000, "fp8", 1000 * 61 * (512 + 64)),
        # Every other layer has a window of 128.
        ("gpt-oss-120b", 1000, "bf16", (18 * 1000 + 18 * 128) * 2 * 8 * 64 * 2),
        ("gpt-oss-120b", 100, "bf16", 36 * 100 * 2 * 8 * 64 * 2),
        # Every sixth layer is global; the heads are the library's defaults.
        ("gemma-3-4b", 5000, "bf16", (5 * 5000 + 29 * 1024) * 2 * 4 * 256 * 2),
        # Three layers in four hold one chunk.
        ("llama-4-scout", 20000, "fp8", (12 * 20000 + 36 * 8192) * 2 * 8 * 128),
        # An FP8 index key and its scale, beside the latent.
        ("glm-5", 1000, "bf16", 1000 * 78 * (576 * 2 + 128 + 4)),
        # An FP32 state, and the convolution's last three inputs in BF16.
        ("qwen3.5-397b-a17b", 1000, "fp8", 15 * 1000 * 2 * 2 * 256 + 45 * (64 * 128 * 128 * 4 + 12288 * 3 * 2)),
        ("nemotron-3-nano", 1000, "bf16", 6 * 1000 * 2 * 2 * 128 * 2 + 23 * (64 * 64 * 128 * 4 + 6144 * 3 * 2)),
    ],
)
def test_kv_sizes_worked_by_hand(name, context, kv_dtype, expected):
    assert model(name, context=context, kv_dtype=kv_dtype).kv_bytes_per_sequence == expected


def test_layers_that_share_an_indexer_cache_no_index_keys(shared):
    summary = model(shared / "models/nvidia--GLM-5.2-NVFP4", context=1000, kv_dtype="fp8")
    assert summary.kv_bytes_per_sequence == 1000 * (78 * 576 + 21 * 132)


def test_a_window_applies_only_where_the_family_uses_it(config_file):
    def cached_tokens(**keys):
        return model(config_file(**keys), context=5000).kv_bytes_per_sequence / (2 * 2 * 8 * 2)

    assert cached_tokens(model_type="mistral") == 2 * 4096
    assert cached_tokens(model_type="mistral", sliding_window=None) == 2 * 5000
    assert cached_tokens(model_type="qwen2", sliding_window=10) == 2 * 5000
    assert cached_tokens(model_type="qwen2", sliding_window=10, use_sliding_window=True, max_window_layers=1) == 5010


def test_text_config_is_read(config_file):
    path = config_file()
    path.write_text(json.dumps({"model_type": "llava", "text_config": json.loads(path.read_text())}))
    assert model(path).total_params == TOY_PARAMS


@pytest.mark.parametrize("name", ["Llama-3.1-70B", "llama3.1-70b", "meta-llama/Llama-3.1-70B-Instruct"])
def test_natural_spellings(name):
    assert model(name).name == "llama-3.1-70b"


def test_real_configs_have_their_published_sizes(shared):
    with (shared / "models/parameters.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) >= 20
    for row in rows:
        summary = model(shared / "models" / row["model"])
        if row["exact_total"]:
            assert summary.total_params == int(row["exact_total"])
        if row["published_total"]:
            assert summary.total_params == pytest.approx(float(row["published_total"][:-1]) * 1e9, rel=0.06)
        if row["published_active"]:
            published = float(row["published_active"][:-1]) * 1e9
            counts = (summary.active_params, summary.active_params_without_embedding)
            assert min(abs(count / published - 1) for count in counts) < 0.08


def shapes(network):
    return [[replace(each, stored=()) for each in layer] for layer in (*network.layers, *network.draft_layers)]


def test_built_in_models_have_the_shapes_of_the_real_ones(shared):
    folders = [each for each in (shared / "models").iterdir() if each.is_dir() and "FP" not in each.name]
    assert len(folders) >= 16
    for folder in folders:
        built_in, real = load_model(folder.name.replace("--", "/")), load_model(folder)
        assert shapes(built_in) == shapes(real), folder.name
        assert built_in.checkpoint_dtype is None or built_in.layers == real.layers, folder.name
        assert built_in.params() == real.params()


@pytest.mark.parametrize(
    ("name", "billions"), [("gpt-oss-20b", 20.9), ("llama-4-maverick", 400), ("hypothetical-2t-moe", 2000)]
)
def test_other_built_in_sizes(name, billions):
    assert model(name).total_params == pytest.approx(billions * 1e9, rel=5e-3)
    assert any("hypothetical" in note for note in model(name).notes) == ("hypothetical" in name)


def test_draft_layers_are_counted_apart(config_file):
    summary = model(config_file(num_nextn_predict_layers=1))
    layer = 64 * 96 + 64 * 64 + 3 * 64 * 128 + 2 * 64
    assert (summary.total_params, summary.draft_params) == (TOY_PARAMS, layer + 2 * 64 * 64 + 3 * 64)


def test_gemma_4_has_global_heads_of_their_own_and_experts_beside_its_feed_forward(config_file):
    keys = {
        "model_type": "gemma4_text", "head_dim": 8, "global_head_dim": 16, "num_global_key_value_heads": 1,
        "attention_k_eq_v": True, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 10,
        "hidden_size_per_layer_input": 0, "enable_moe_block": True, "num_experts": 4, "top_k_experts": 2,
        "moe_intermediate_size": 32,
    }  # fmt: skip
    summary = model(config_file(**keys), context=100)
    local, whole = 64 * 96 + 64 * 64 + 2 * 8, 64 * 9 * 16 + 128 * 64 + 2 * 16
    mixture = 3 * 64 * 128 + 4 * 3 * 64 * 32 + 4 * 64 + 64 + 4
    assert summary.total_params == 100 * 64 + 64 + local + whole + 2 * (mixture + 7 * 64)
    assert summary.kv_bytes_per_sequence == (10 * 2 * 2 * 8 + 100 * 2 * 1 * 16) * 2


def test_single_layers_may_have_sizes_of_their_own(config_file):
    """transformers 5 saves Gemma 4's full layers this way."""
    keys = {"model_type": "gemma4_text", "head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]}
    keys |= {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
    published = load_model(config_file(**keys, global_head_dim=16, num_global_key_value_heads=1))
    saved = load_model(config_file(**keys, per_layer_config={"1": {"head_dim": 16, "num_key_value_heads": 1}}))
    assert saved == published
    assert (
        model(config_file(per_layer_config={"01": {"intermediate_size": 256}})).total_params
        == TOY_PARAMS + 3 * 64 * 128
    )


@pytest.mark.parametrize("name", [".", "-", "", " ", "..", "_", "/", "./deepseek-r1", "deepseek-r1/"])
def test_no_path_or_punctuation_is_a_built_in_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        model(name)


def test_the_current_folder_is_a_model_if_it_holds_one(config_file, monkeypatch):
    monkeypatch.chdir(config_file().parent)
    assert model(".").total_params == TOY_PARAMS


def test_latent_experts_counted_by_hand(config_file):
    keys = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "moe_latent_size": 16}
    path = config_file(model_type="nemotron_h", layers_block_type=["mlp", "moe"], **keys)
    dense, mixture = 2 * 64 * 128, 2 * 64 * 16 + 4 * 2 * 16 * 32 + 4 * 65
    assert model(path).total_params == 2 * 100 * 64 + 3 * 64 + dense + mixture


@pytest.mark.parametrize("option", ["blocks", "calibration"])
def test_files_that_no_size_depends_on_are_still_checked(option, tmp_path):
    with pytest.raises(InputError, match=r"absent\.json"):
        model("llama-3.1-8b", **{option: tmp_path / "absent.json"})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "'gpt2' is not modelled"),
        ({"model_type": None}, "no model_type"),
        ({"model_type": "jamba", "mamba_dt_rank": 256}, "Mamba-1"),
        ({"model_type": "gemma4_text"}, "per-layer embeddings"),
        ({"linear_num_key_heads": 4}, "linear attention"),
        ({"index_topk": 16}, "only with MLA"),
        ({"layer_types": ["full_attention"]}, "1 entries"),
        ({"layer_types": ["sliding_attention"] * 2}, "needs sliding_window"),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "*X"}, "'X'"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "malformed"),
        ({"quantization_config": [1]}, "quantization_config"),
        ({"layer_types": ["full_attention", "conv"]}, "conv"),
        ({"per_layer_config": {"2": {"head_dim": 16}}}, "names layer 2"),
        ({"per_layer_config": {"1": {"hidden_size": 16}}}, "its own hidden_size"),
        ({"hidden_size": -1}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"model_type": "deepseek_v3", "n_routed_experts": 4, "num_experts_per_tok": 2}, "q_lora_rank"),
        ({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}, "exceeds"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(config_file, changes, cause):
    with pytest.raises(InputError, match=cause):
        model(config_file(**changes))


class FakeHub:
    """A file that it doesn't have fails with the given HTTP status, or with no response at all."""

    def __init__(self, files, status=404, cached=None):
        self.files, self.status, self.cached = files, status, cached

    def hf_hub_download(self, repo_id, filename):
        if (repo_id, filename) in self.files:
            return self.files[repo_id, filename]
        error = OSError("the hub failed")
        error.response = self.status and SimpleNamespace(status_code=self.status)
        raise error

    def try_to_load_from_cache(self, repo_id, filename):
        return self.cached


@pytest.mark.parametrize("status", [None, 401, 429, 500])
def test_only_a_404_means_that_a_hub_model_has_no_sidecar(config_file, monkeypatch, status):
    hub = FakeHub({(f"acme/toy{status}", "config.json"): config_file()}, status)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    with pytest.raises(InputError, match=r"cannot fetch .*hf_quant_config\.json"):
        model(f"acme/toy{status}")
    hub.cached = object()  # this is how the hub's cache remembers a 404
    assert model(f"acme/toy{status}").total_params == TOY_PARAMS


def test_hub_ids(config_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", FakeHub({("acme/toy", "config.json"): config_file()}))
    assert model("acme/toy").total_params == TOY_PARAMS
    with pytest.raises(InputError, match="cannot fetch acme/absent"):
        model("acme/absent")
    with pytest.raises(InputError, match="cannot read"):
        model("absent/config.json")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"bit2rack\[hub\]"):
        model("acme/another")
