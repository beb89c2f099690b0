"""DeepSeek-V4, MiniMax M3, Kimi K3, GLM-5.3 and MiMo-V2: their sizes, their caches and their operations."""

import json
from dataclasses import replace

import pytest

from bit2rack import InputError, estimate, model, serve_trace, train
from bit2rack.system_model.forward.layers import layer_operations
from bit2rack.system_model.forward.shard import Shard
from bit2rack.system_model.models.catalog import load_model
from bit2rack.system_model.models.dtypes import BF16, FP8, Precision
from bit2rack.system_model.models.residual import AttentionResidual
from bit2rack.system_model.models.sublayer import Split
from bit2rack.system_model.workloads.batch import Batch, load_of

FOLDERS = {
    "deepseek-v4": "deepseek-ai--DeepSeek-V4-Pro",
    "minimax-m3": "MiniMaxAI--MiniMax-M3",
    "kimi-k3": "moonshotai--Kimi-K3",
    "glm-5.3-flash": "zai-org--GLM-5.3-Flash",
    "mimo-v2-flash": "XiaomiMiMo--MiMo-V2-Flash",
}
MILLION = 1 << 20
# FP32 values and gates of the tokens that wait to be pooled: 128 of them, or two groups of 4 with their index keys.
V4_STATE = 31 * 128 * 2 * 512 * 4 + 30 * 8 * 2 * 2 * (512 + 128) * 4
V4_KEYS = 61 * 128 + 31 * MILLION // 128 + 30 * MILLION // 4
V4_INDEX = 30 * MILLION // 4 * (128 + 4)


@pytest.fixture
def config(tmp_path):
    def write(model_type, **keys):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type, **keys}))
        return tmp_path / "config.json"

    return write


def operations(name, depth, batch, branch=0, tp=1):
    split = Split(tp, tp)
    shard = Shard(load_model(name).layers[depth][branch].shard(split), split, Precision(BF16, BF16, BF16))
    return {each.name: each for each in layer_operations(shard, load_of([batch]))}


def decode(past):
    return Batch(1, 1, 1, past, decode=True)


@pytest.mark.parametrize(
    ("name", "counted_by_transformers", "router_biases"),
    [
        ("deepseek-v4", 1_572_997_179_491, 61 * 384),
        ("minimax-m3", 426_174_565_632, 57 * 128),
        ("glm-5.3-flash", 313_326_799_870, 42 * 288),
        ("mimo-v2-flash", 308_778_768_832, 47 * 256),
    ],
)
def test_sizes_are_those_that_transformers_counts(name, counted_by_transformers, router_biases):
    assert model(name).total_params == counted_by_transformers + router_biases


@pytest.mark.parametrize(
    ("model_type", "counted_by_transformers"),
    [("deepseek_v4", 284_325_869_015), ("minimax_m3_vl_text", 447_186_441_216), ("kimi_linear", 49_133_074_464)],
)
def test_keys_that_are_left_out_have_the_defaults_of_transformers(config, model_type, counted_by_transformers):
    assert model(config(model_type)).total_params == pytest.approx(counted_by_transformers, rel=1e-6)


def test_kimi_k3_counted_by_hand():
    hidden, inner = 7168, 96 * 128
    delta = hidden * (5 * inner + 128 + 96) + 128 * inner + 3 * inner * 4 + inner + 96 + 128
    latent = hidden * (1536 + 576 + 2 * inner) + 1536 * 96 * 192 + 512 * 96 * 256 + 1536 + 512
    experts = 896 * (3 * 3584 * 3072 + hidden + 1) + 3 * hidden * 6144 + 2 * hidden * 3584 + 3584
    norms_and_queries = (2 * 93 + 1) * 3 * hidden
    total = 69 * delta + 24 * latent + 92 * experts + 3 * hidden * 33792 + norms_and_queries + 2 * 163840 * hidden
    assert model("kimi-k3").total_params == total == pytest.approx(2.8e12, rel=0.01)


@pytest.mark.parametrize(
    ("name", "context", "kv_dtype", "expected"),
    [
        ("deepseek-v4", MILLION, "bf16", V4_KEYS * 512 * 2 + V4_INDEX + V4_STATE),
        # The rotary part stays BF16, and the rest has eight bytes of scales.
        ("deepseek-v4", MILLION, "fp8", V4_KEYS * (448 + 64 * 2 + 8) + V4_INDEX + V4_STATE),
        ("deepseek-v4", MILLION, "fp4", V4_KEYS * (448 * 9 // 16 + 64 * 2) + V4_INDEX + V4_STATE),
        # One BF16 index key for each token of a sparse layer.
        ("minimax-m3", 1000, "fp8", 1000 * (60 * 2 * 4 * 128 + 57 * 128 * 2)),
        # An FP32 state, and the last three queries, keys and values in BF16.
        ("kimi-k3", 1000, "fp8", 24 * 1000 * 576 + 69 * 96 * 128 * (128 * 4 + 3 * 3 * 2)),
        # No rotary part, an index key for every four tokens, and four keys and gates that wait to be pooled.
        ("glm-5.3-flash", 1000, "bf16", 11 * (1000 * 1024 + 250 * 132 + 4 * 256 * 2) + 34 * 64 * 128 * (512 + 18)),
        ("mimo-v2-flash", 1000, "bf16", (9 * 1000 * 4 + 39 * 128 * 8) * (192 + 128) * 2),
        ("mimo-v2-flash", 100, "fp8", (9 * 4 + 39 * 8) * 100 * (192 + 128)),
    ],
)
def test_kv_sizes_worked_by_hand(name, context, kv_dtype, expected):
    assert model(name, context=context, kv_dtype=kv_dtype).kv_bytes_per_sequence == expected


def test_tp_copies_compressed_keys_and_index_keys():
    compressed, sparse = load_model("deepseek-v4").layers[2][0], load_model("minimax-m3").layers[3][0]
    assert compressed.shard(Split(8)).cache_bytes(4096, BF16) == compressed.cache_bytes(4096, BF16)
    assert sparse.shard(Split(8)).cache_bytes(4096, BF16) == 4096 * (2 * 128 + 128) * 2
    with pytest.raises(InputError, match="16 output groups"):
        compressed.shard(Split(32))


def test_every_real_config_loads_and_the_built_in_models_have_their_shapes(shared):
    real = {folder.name: load_model(folder) for folder in (shared / "more_models").iterdir()}
    for name, folder in FOLDERS.items():
        shapes = [
            [replace(branch, stored=()) for layer in (*each.layers, *each.draft_layers) for branch in layer]
            for each in (load_model(name), real[folder])
        ]
        assert shapes[0] == shapes[1], name
        assert not [note for note in real[folder].notes if "checkpoint" in note or "no effect" in note]
    for name in ("deepseek-v4", "kimi-k3"):
        assert load_model(name).layers == real[FOLDERS[name]].layers
    delta, latent = (dict(real[FOLDERS["glm-5.3-flash"]].layers[depth][0].stored) for depth in (2, 3))
    assert set(delta.values()) == {BF16}
    assert {name for name, dtype in latent.items() if dtype != BF16} == {"down", "q_up", "output"}


@pytest.mark.parametrize(
    ("model_type", "as_published", "as_saved_again"),
    [
        (
            "deepseek_v4",
            {"compress_ratios": [0, 4, 128, 0], "qk_rope_head_dim": 128, "compress_rate_hca": 64, "num_hash_layers": 1},
            {
                "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
                "partial_rotary_factor": 0.25,
                "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 64},
                "mlp_layer_types": ["hash_moe", "moe", "moe"],
            },
        ),
        (
            "minimax_m3",
            {"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1], "sparse_topk_blocks": 8}},
            {"layer_types": ["full_attention", "indexed_attention", "indexed_attention"], "index_topk_blocks": 8},
        ),
        (
            "kimi_linear",
            {"linear_attn_config": {"kda_layers": [1, 3], "num_heads": 8}},
            {"layer_types": ["linear_attention", "full_attention", "linear_attention"], "linear_num_heads": 8},
        ),
        (
            "glm5_next",
            {"linear_attn_config": {"kda_layers": [0, 2], "full_attn_layers": [1], "head_dim": 64}},
            {"layer_types": ["linear_attention", "indexed_attention", "linear_attention"], "linear_head_dim": 64},
        ),
        (
            "mimo_v2_flash",
            {"hybrid_layer_pattern": [1, 0, 1], "swa_num_key_value_heads": 8, "sliding_window": 64},
            {
                "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
                "sliding_window": 65,
                "sliding_window_size": 64,
            },
        ),
    ],
)
def test_both_spellings_of_a_config_give_one_model(config, model_type, as_published, as_saved_again):
    published, saved, default = (
        load_model(config(model_type, num_hidden_layers=3, **keys)).layers
        for keys in (as_published, as_saved_again, {})
    )
    assert published == saved != default


def test_a_key_that_another_overrules_gets_a_note(config):
    loaded = load_model(config("minimax_m3", intermediate_size=512, moe_intermediate_size=256))
    assert loaded.layers[0][1].width == 512
    assert "moe_intermediate_size has no effect" in loaded.notes[0]


@pytest.mark.parametrize(
    ("model_type", "keys", "cause"),
    [
        ("deepseek_v4", {"compress_ratios": [2] * 43}, "2 in compress_ratios"),
        ("deepseek_v4", {"compress_ratios": [4]}, "1 entries"),
        ("deepseek_v4", {"num_key_value_heads": 2}, "num_key_value_heads"),
        ("deepseek_v4", {"o_groups": 7}, "o_groups"),
        ("deepseek_v41", {"compress_ratios": [1], "hc_mult": 4}, "compressed attention of an unknown kind and hyper"),
        ("minimax_m3", {"attention_output_gate": True}, "attention_output_gate"),
        (
            "minimax_m3",
            {"sparse_attention_config": {"sparse_attention_freq": [1] * 60, "sparse_disable_index_value": [0] * 60}},
            "an indexer with values",
        ),
        ("minimax_m3", {"hc_mult": 4}, "hyper-connections"),
        ("kimi_linear", {"dsa_config": {"dsa_layers": [4]}}, "dsa_config"),
        ("kimi_linear", {"linear_attn_config": {"num_heads": 0}}, "num_heads"),
        ("glm5_next", {"index_kpool": 3}, "must divide index_topk"),
        ("glm_moe_dsa", {"index_kpool": 4}, "pooled index keys"),
        ("mimo_v2_flash", {"swa_num_key_value_heads": 5}, "windowed layers: num_key_value_heads"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(config, model_type, keys, cause):
    with pytest.raises(InputError, match=cause):
        load_model(config(model_type, **keys))


@pytest.mark.parametrize(
    ("outside", "inside", "experts"),
    [
        ({"expert_dtype": "fp4"}, {}, "w4a8_mxfp4_mxfp8"),
        ({}, {"expert_dtype": "fp4"}, "w4a8_mxfp4_mxfp8"),
        ({"expert_dtype": "fp8"}, {}, "fp8_block"),
        ({"expert_dtype": "fp4"}, {"moe_quant_algo": "NVFP4"}, "nvfp4"),
    ],
)
def test_deepseek_v4_names_its_experts_format_apart(config, outside, inside, experts):
    table = {"quant_method": "fp8", "weight_block_size": [128, 128], "ignored_layers": ["attn.wo_a"], **inside}
    attention, mixture = load_model(config("deepseek_v4", quantization_config=table, **outside)).layers[3]
    names = {name: dtype.name for name, dtype in (*attention.stored, *mixture.stored)}
    assert (names.pop("experts"), names.pop("output_down")) == (experts, "bf16")
    assert set(names.values()) == {"fp8_block"}
    assert attention.dtype("compressor", Precision(FP8, FP8, FP8)) == BF16


def test_kimi_k3_quantises_only_its_routed_experts():
    k3 = load_model("kimi-k3")
    assert k3.stored_params(routed=False).keys() == {BF16}
    assert (k3.checkpoint_dtype.name, k3.engine_picks_inputs) == ("w4a16_mxfp4", True)


def test_compressed_attention_reads_its_window_and_its_compressed_keys():
    heavy, sparse = (operations("deepseek-v4", depth, decode(MILLION - 1)) for depth in (1, 2))
    per_key = 2 * 128 * 2 * 512
    assert heavy["attention"].flops == (128 + MILLION // 128) * per_key
    assert sparse["attention"].flops == (128 + 1024) * per_key
    assert sparse["attention"].moved_bytes == (128 + 1024) * 1024
    assert sparse["indexer"].flops == 2 * MILLION // 4 * 64 * 128
    assert "indexer" not in heavy
    assert heavy["weights.output_down"].flops == 2 * 128 * 512 * 1024


def test_a_prompt_skips_the_indexer_while_every_compressed_key_is_chosen():
    assert "indexer" not in operations("deepseek-v4", 2, Batch(1, 1, 4096, 0))
    assert "indexer" in operations("deepseek-v4", 2, Batch(1, 1, 4100, 0))


def test_block_sparse_attention_scores_every_token_and_reads_sixteen_blocks():
    listed = operations("minimax-m3", 3, decode(MILLION - 1))
    assert listed["attention"].flops == 2 * 16 * 128 * 64 * 2 * 128
    assert listed["attention"].moved_bytes == 16 * 128 * 4 * 2 * 128 * 2
    assert listed["indexer"].flops == 2 * MILLION * 4 * 128
    assert listed["indexer"].moved_bytes == MILLION * 128 * 2


def test_pooled_index_keys_gates_and_value_heads_reach_the_operations():
    indexer = operations("glm-5.3-flash", 3, decode(MILLION - 1))["indexer"]
    assert (indexer.flops, indexer.chosen) == (2 * MILLION // 4 * 32 * 128, 512)
    assert operations("kimi-k3", 3, decode(99))["output_gate"].sigmoids == 96 * 128
    assert operations("kimi-k3", 0, decode(99))["scan"].layer.channel_decay
    assert operations("mimo-v2-flash", 1, decode(999))["attention"].flops == 2 * 128 * 64 * (192 + 128)


@pytest.mark.parametrize("tp", [1, 8])
def test_every_gpu_moves_all_the_streams_of_a_hyper_connection(tp):
    listed = operations("deepseek-v4", 0, Batch(1, 1, 1000, 0), branch=1, tp=tp)
    moved_bytes = sum(each.moved_bytes for name, each in listed.items() if name.endswith("_streams"))
    assert moved_bytes == 14 * 1000 * 7168 * 2 + (24 * (4 * 7168 + 1) + 3) * 4


def test_attention_residuals_read_the_blocks_that_have_closed():
    # The four layers' branches read 0 and 1, 1 and 1, 1 and 2, 2 and 2 blocks.
    assert AttentionResidual.in_blocks(2, depth=4).earlier_blocks == 10 / 8


def test_training_keeps_and_sends_every_stream(config):
    layout = {"gpus": 8, "pp": 2, "tp": 1, "recompute": "full", "system": "gb200-nvl72"}
    one, four = (train(model=config("deepseek_v4", num_hidden_layers=4, hc_mult=n), **layout) for n in (1, 4))
    assert four.step_s > one.step_s
    assert four.memory_gb["activations"] > one.memory_gb["activations"]


@pytest.mark.parametrize("name", FOLDERS)
def test_serving_is_priced_with_drafts_and_in_the_simulator(name):
    short, long = (estimate(model=name, tp=8, isl=isl, concurrency=1, draft_tokens=2) for isl in (1000, 250_000))
    assert 0 < short.tpot_ms < long.tpot_ms
    assert 0 < short.joules_per_token < long.joules_per_token
    assert serve_trace("poisson:rate=5,requests=2", model=name, tp=8, gpus=8).tokens_per_s_per_gpu > 0
