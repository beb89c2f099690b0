"""Checkpoints' quantisation, matrix by matrix, on a model that is small enough to count by hand."""

import json

import pytest

from bit2rack import InputError, ablate, calibrate, estimate, model, predict, report, serve_trace, sweep, train
from bit2rack.system_model.models.catalog import load_model

SIZES = {"hidden_size": 1024, "intermediate_size": 3072, "max_position_embeddings": 4096}
ATTENTION, MLP = 2 * (1024 * 1536 + 1024 * 1024), 2 * 3 * 1024 * 3072
OTHER_BYTES = 2 * (2 * 100 * 1024 + 4 * 1024)
LOAD = {"system": "b200", "isl": 2048, "osl": 16}

FP8 = {"num_bits": 8, "type": "float"}
FP4 = {"num_bits": 4, "type": "float", "group_size": 16}
INT4 = {"num_bits": 4, "type": "int", "group_size": 128}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 768}
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def compressed(*groups, **keys):
    named = (dict(zip(("targets", "weights", "input_activations"), group, strict=False)) for group in groups)
    return {"quant_method": "compressed-tensors", "config_groups": dict(zip("abc", named, strict=False)), **keys}


def mixed(**algorithms):
    layers = {
        f"model.layers.{n}.{module}.{name}_proj": {"quant_algo": algorithms[module]}
        for n in range(2)
        for module, names in (("self_attn", "q k v o"), ("mlp", "gate up down"))
        for name in names.split()
        if module in algorithms
    }
    return {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


@pytest.fixture
def quantised(config_file):
    return lambda table, **keys: config_file(**SIZES | keys, quantization_config=table)


@pytest.mark.parametrize(
    ("table", "attention_bytes", "mlp_bytes"),
    [
        (compressed((["Linear"], FP8, FP8), ignore=["lm_head"]), 1, 1),
        (compressed((["re:.*mlp.*"], FP4, FP4)), 2, 9 / 16),
        (compressed((["re:.*self_attn.*"], FP8, FP8), (["re:.*mlp.*"], FP4, FP4)), 1, 9 / 16),
        # An expression is more specific than the class, whichever comes first.
        (compressed((["Linear"], FP8, FP8), (["re:.*(gate|up|down)_proj"], INT4), ignore=["lm_head"]), 1, 33 / 64),
        (compressed((["Linear"], FP8, FP8), ignore=["lm_head", r"re:model\.layers\.0\..*"]), 1.5, 1.5),
        (compressed((["Linear"], None, FP8)), 2, 2),
        (mixed(self_attn="FP8", mlp="NVFP4"), 1, 9 / 16),
        (mixed(mlp="W4A16_AWQ"), 2, 33 / 64),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*self_attn*"]}, 2, 9 / 16),
        (compressed((["Linear"], FP8, FP8), ignore=["lm_head", "re:.*mixer.*", "re:.*gate$"]), 1, 1),
        (compressed((["re:.*qkv_proj", "re:.*o_proj"], FP8, FP8)), 1, 2),
        ({"quant_method": "fp8", "modules_to_not_convert": [r"model\.layers\.\d+\.self_attn"]}, 2, 1),
        ({"quant_method": "fp8", "modules_to_not_convert": [".*mlp"]}, 1, 2),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0."]}, 1.5, 1.5),
        ({"quant_method": "auto-round", "bits": 4, "group_size": 16, "data_type": "nv_fp"}, 9 / 16, 9 / 16),
        ({"quant_method": "modelopt", "quant_algo": None}, 2, 2),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 1, 1),
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, 17 / 32, 17 / 32),
    ],
)
def test_each_matrix_has_the_bytes_of_its_own_format(quantised, table, attention_bytes, mlp_bytes):
    result = estimate(model=quantised(table), **LOAD)
    expected = ATTENTION * attention_bytes + MLP * mlp_bytes + OTHER_BYTES
    assert result.memory_gb["weights"] * 1e9 == pytest.approx(expected)


@pytest.mark.parametrize("entry", ["re:.*gate", "re:.*gate.*"])
def test_a_pattern_meets_only_the_names_of_the_models_own_family(quantised, entry):
    """Mixtral's experts are w1, w2 and w3, so only its router is a gate."""
    table = compressed((["Linear"], FP8, FP8), ignore=[entry])
    mixtral = load_model(quantised(table, **EXPERTS | {"model_type": "mixtral"}))
    assert ([each.name for each in mixtral.stored_params(routed=True)], mixtral.notes) == (["fp8"], ())


def test_a_config_fills_the_gaps_of_its_sidecar_and_may_quantise_the_head(quantised):
    assert load_model(quantised({"quant_method": "gptq", "bits": 4, "lm_head": True})).stored_head.name == "int4_wo"
    path = quantised({"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*mlp*"]})
    path.with_name("hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "NVFP4"}}))
    stored = load_model(path).stored_params(routed=False)
    assert {each.name: count for each, count in stored.items()} == {"nvfp4": ATTENTION, "bf16": MLP}


def test_the_activations_decide_the_format_that_is_multiplied(quantised):
    def mlp_ms(*formats):
        path = quantised(compressed((["Linear"], *formats)), hidden_size=8192, intermediate_size=32768)
        return estimate(model=path, **LOAD).breakdown["prefill.feed_forward"]

    assert mlp_ms(FP4, FP4) < 0.8 * mlp_ms(FP4, FP8) < 0.8 * mlp_ms(FP4)
    assert mlp_ms(FP4) > 2 * mlp_ms(FP4, FP4)


def test_four_bit_experts_beside_fp8_layers_run_on_hopper(quantised):
    path = quantised(BLOCK_FP8, **EXPERTS)
    path.with_name("hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "MIXED_PRECISION"}}))
    result = estimate(model=path, **LOAD | {"system": "h100"})
    assert (result.dtype, result.moe_dtype) == ("fp8_block", "w4a8_int4_fp8")
    assert any("borrow the w4a8_mxfp4_mxfp8 kernel" in note for note in result.notes)


@pytest.mark.parametrize("engine", ["trtllm", "vllm", "sglang"])
@pytest.mark.parametrize(
    ("table", "kv_dtype"),
    [
        (BLOCK_FP8, "bf16"),
        (compressed((["re:.*experts.*"], FP4, FP4)), "bf16"),
        (compressed((["Linear"], FP8, FP8), kv_cache_scheme=FP8), "fp8"),
        ({"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}, "fp8"),
    ],
)
def test_the_cache_has_the_checkpoints_scheme_or_else_bf16(quantised, engine, table, kv_dtype):
    assert estimate(model=quantised(table, **EXPERTS), engine=engine, **LOAD).kv_dtype == kv_dtype


def test_no_layout_that_cuts_a_scale_block_is_chosen(quantised):
    """Four slices of an expert have 192 columns each."""
    options = {"model": quantised(BLOCK_FP8, **EXPERTS, head_dim=128), **LOAD}
    assert estimate(**options, tp=2).layout.moe_tp == estimate(**options, tp=4).layout.moe_tp == 2
    points = sweep(**options, gpus=8).frontier
    assert points and all(each.moe_tp <= 2 for p in points for each in (p.layout, p.prefill_layout) if each)
    served = serve_trace("poisson:requests=2,isl=8,osl=2", model=options["model"], tp=4, ep=1, gpus=4)
    for asked in (estimate(**options, tp=4, ep=1), estimate(**options, prefill_tp=4, prefill_ep=1), served):
        assert any("slices of 192" in note for note in asked.notes)


def serving_table(path, tp=1):
    table = path.with_name("runs.csv")
    table.write_text(f"gpu,engine,model,tp,isl,osl,concurrency,tpot_ms\nb200,vllm,{path},{tp},5000,16,1,2\n")
    return table


ANSWERS = {
    "model": lambda path: model(path, context=5016),
    "estimate": lambda path, **bad: estimate(model=path, isl=5000, osl=16, **bad),
    "ablate": lambda path, **bad: ablate(model=path, isl=5000, osl=16, **bad).baseline,
    "sweep": lambda path, **bad: sweep(model=path, isl=5000, osl=16, gpus=2, dtype="wrong" if bad else None),
    "train": lambda path, **bad: train(model=path, seq=5016, gpus=6, **bad),
    "serve_trace": lambda path, **bad: serve_trace("closed-loop:users=1,isl=5000,osl=16", model=path, gpus=3, **bad),
    "predict": lambda path, **bad: predict(serving_table(path, **bad)),
    "calibrate": lambda path, **bad: calibrate(serving_table(path, **bad), folds=1),
}


@pytest.mark.parametrize("command", ANSWERS)
def test_a_models_notes_reach_every_answer(quantised, command):
    notes = " ".join(ANSWERS[command](quantised({"quant_method": "hqq"})).notes)
    assert "'hqq', is not modelled" in notes
    assert "exceed the model's context of 4,096" in notes


@pytest.mark.parametrize("command", [name for name in ANSWERS if name != "model"])
def test_a_models_notes_reach_every_refusal(quantised, command):
    with pytest.raises(InputError, match=r"(tp = 3|wrong).*Note: .*'hqq', is not modelled"):
        ANSWERS[command](quantised({"quant_method": "hqq"}), tp=3)


def test_a_models_notes_reach_the_report(quantised, tmp_path):
    page = report(model=quantised({"quant_method": "hqq"}), system="h100", osl=1, output=tmp_path / "page.html").path
    assert page.read_text().count("is not modelled, and is ignored") == 1


@pytest.mark.parametrize(
    ("table", "note"),
    [
        (compressed((["re:.*visual.*"], FP8, FP8)), "decided the format of no matrix"),
        (compressed((["Linear"], FP8, FP8), ignore=["re:.*self_atn.*"]), "exclusion 're:.*self_atn.*' decided"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin_24"}, "sparsity"),
        (compressed((["re:.*q_proj"], FP8, FP8)), "mixes formats within 2 matrices"),
        (compressed((["Linear"], FP8, FP8), sparsity_config={"format": "sparse-24-bitmask"}), "sparsity"),
        ({"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"}, "KV cache, in 'nvfp4'"),
    ],
)
def test_what_is_not_honoured_is_named(quantised, table, note):
    assert any(note in each for each in load_model(quantised(table)).notes)


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"model": "kimi-k2.5"}, "int4_wo experts"),
        ({"model": "llama-3.1-8b", "moe_dtype": "fp8"}, "moe_dtype has no effect"),
        ({"model": "llama-3.1-8b", "acceptance": 0.5}, "acceptance has no effect"),
    ],
)
def test_a_borrowed_kernel_and_an_idle_option_are_named(options, note):
    for result in (estimate(**options), sweep(**options, gpus=4)):
        assert any(note in each for each in result.notes)
