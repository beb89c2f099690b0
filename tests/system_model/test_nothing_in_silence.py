"""Inputs that are easy to lose on the way: each one is used, refused by name, or noted."""

import csv
import json
import shlex

import pytest

from bit2rack import InputError, ablate, estimate, model, predict, serve_trace, sweep

LLAMA = {"model": "llama-3.1-8b", "gpus": 4}
LISTS = {"kda_layers": [1, 2, 3], "full_attn_layers": [4]}


@pytest.fixture
def config(tmp_path):
    def write(model_type, **keys):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps({"model_type": model_type, **keys}))
        return path

    return write


@pytest.fixture
def module_us(tmp_path):
    def answer(*rows, length="kv_tokens"):
        table, output = tmp_path / "table.csv", tmp_path / "answers.csv"
        lines = [f"b200,{name},bf16,{kv},8,100000,16" for name, kv in rows]
        table.write_text("\n".join([f"gpu,model,gemm_dtype,kv_dtype,batch,{length},q_heads", *lines]))
        predict(table, output=output)
        answers = csv.DictReader(output.read_text().splitlines())
        return [float(next(value for name, value in row.items() if name.endswith("_us"))) for row in answers]

    return answer


@pytest.mark.parametrize("length", ["kv_tokens", "seq_tokens"])
def test_models_in_one_module_table_are_answered_as_they_are_alone(module_us, length):
    rows = [(name, "bf16") for name in ("glm-5.3-flash", "glm-5", "deepseek-v3.2", "kimi-k3")]
    assert module_us(*rows, length=length) == pytest.approx([module_us(row, length=length)[0] for row in rows])


def test_module_tables_price_pooled_keys_and_an_output_gate(module_us, config):
    few, many = module_us(*((config("glm5_next", index_kpool=pool), "bf16") for pool in (2, 16)))
    assert many < few
    plain, gated = module_us(*((config("kimi_linear", mla_use_output_gate=each), "bf16") for each in (False, True)))
    assert gated > plain


def test_module_tables_take_a_four_bit_cache(module_us):
    four, eight = module_us(("deepseek-v3", "nvfp4"), ("deepseek-v3", "fp8"))
    assert 9 / 16 * eight < four < eight


@pytest.mark.parametrize(
    ("model_type", "key", "value"),
    [
        ("deepseek_v4", "engram_layer_ids", [1]),
        ("deepseek_v4", "kv_source_layer_ids", [2]),
        ("deepseek_v4", "index_source_layer_ids", [2]),
        ("minimax_m2", "sparse_attention_config", {"sparse_block_size": 128}),
        ("qwen3", "o_lora_rank", 1024),
        ("qwen3", "hybrid_layer_pattern", [0, 1]),
    ],
)
def test_an_unmodelled_structure_is_refused_by_its_key(config, model_type, key, value):
    with pytest.raises(InputError, match=f"{key}.*not modelled"):
        model(config(model_type, **{key: value}))


def test_kimis_full_layers_need_its_linear_ones(config):
    with pytest.raises(InputError, match="full_attn_layers needs kda_layers"):
        model(config("kimi_linear", linear_attn_config={"full_attn_layers": [27]}))


@pytest.mark.parametrize(
    ("model_type", "usual", "changed", "key"),
    [
        ("kimi_linear", {"mamba_ssm_dtype": "float32"}, {"mamba_ssm_dtype": "bfloat16"}, "mamba_ssm_dtype"),
        (
            "kimi_linear",
            {"linear_attn_config": LISTS},
            {"linear_attn_config": LISTS | {"full_attn_layers": [3, 4]}},
            "full_attn_layers",
        ),
        ("deepseek_v4", {"index_topk_freq": 1}, {"index_topk_freq": 4}, "index_topk_freq"),
        ("minimax_m3", {"n_shared_experts": 1}, {"n_shared_experts": 2}, "n_shared_experts"),
    ],
)
def test_a_key_without_effect_is_noted_once(config, model_type, usual, changed, key):
    before, after = (model(config(model_type, num_hidden_layers=4, **keys)) for keys in (usual, changed))
    assert (after.total_params, after.kv_bytes_per_sequence) == (before.total_params, before.kv_bytes_per_sequence)
    assert [sum(f"{key} has no effect" in note for note in each.notes) for each in (before, after)] == [0, 1]


@pytest.mark.parametrize(
    "flags",
    [
        "--prefill-cp 2",
        "--mode disaggregated --prefill-cp 2 --isl 40000 --kv-dtype fp8 --sparse-attention",
        "--mode aggregated --max-draft-tokens 1 --acceptance 0.5 --system b200",
    ],
)
def test_the_printed_command_gives_the_best_point(cli, flags):
    swept = ("sweep", "--model", "llama-3.1-8b", "--gpus", 4, *flags.split())
    best, printed = cli(*swept, "--json").json["best"], cli(*swept).out
    again = cli(*shlex.split(printed.partition("run: bit2rack ")[2].splitlines()[0]), "--json").json
    assert (again["pools"] is None) == (best["prefill_layout"] is None)
    assert (again["ttft_ms"], again["tpot_ms"]) == pytest.approx((best["ttft_ms"], best["tpot_ms"]))


def test_ablate_refuses_a_draft_that_is_both_fixed_and_searched():
    with pytest.raises(InputError, match="give one of them"):
        ablate(**LLAMA, search=True, draft_tokens=2, max_draft_tokens=3)


def test_a_sweep_notes_the_yield_of_the_draft_that_it_chose():
    chosen, idle = (sweep(**LLAMA, mode="aggregated", max_draft_tokens=6, acceptance=each) for each in (0.7, 0))
    assert 0 < chosen.best.draft_tokens < 6
    assert f"yields {chosen.best_estimate.tokens_per_step:.2f} tokens" in " ".join(chosen.notes)
    assert "the best deployment does without it" in " ".join(idle.notes)


def test_spare_expert_slots_are_said_to_turn_the_balancer_on():
    plain, asked = (estimate(attn_dp=48, load_balancing=each) for each in (False, True))
    assert plain.tpot_ms == asked.tpot_ms
    assert "turn the load balancer on" in " ".join(plain.notes)
    assert "load_balancing has no effect" in " ".join(asked.notes)
    assert "balanc" not in " ".join(estimate(attn_dp=32).notes)
    served = serve_trace("poisson:rate=1,requests=2,isl=64,osl=2", gpus=48, attn_dp=48)
    assert "turn the load balancer on" in " ".join(served.notes)


@pytest.mark.parametrize("flag", ["--tp", "--concurrency", "--length-spread"])
def test_report_refuses_the_options_that_it_would_not_use(cli, flag, tmp_path):
    refused = cli("report", flag, 1, "-o", tmp_path / "report.html")
    assert flag in refused.err
    assert not (tmp_path / "report.html").exists()
