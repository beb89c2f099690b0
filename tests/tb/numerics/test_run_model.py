"""`run-model` on tiny random Llamas, against the same model in float64."""

import hashlib
import json
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from bit2rack import InputError, run_model

WORDS = [f"w{number}" for number in range(50)]
PROMPT = " ".join(WORDS[3:40:4])
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": len(WORDS),
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rms_norm_eps": 0.01,
    "rope_theta": 100,
    "tie_word_embeddings": True,
    "eos_token_id": None,
}
LLAMA3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32}
SHARED_BUILD = ["tensor_core.sparse=true"]
"""The build that the kernels' tests have compiled."""


def random_weights(config, dtype):
    rng, hidden, inner = np.random.default_rng(0), config["hidden_size"], config["intermediate_size"]
    head_dim = config.get("head_dim") or hidden // config["num_attention_heads"]
    q, kv = config["num_attention_heads"] * head_dim, config["num_key_value_heads"] * head_dim
    linears = {"self_attn.q": (q, hidden), "self_attn.k": (kv, hidden), "self_attn.v": (kv, hidden)}
    linears |= {"self_attn.o": (hidden, q), "mlp.gate": (inner, hidden), "mlp.up": (inner, hidden)}
    linears |= {"mlp.down": (hidden, inner)}
    weights = {"model.norm.weight": rng.uniform(0.5, 1.5, hidden)}
    for name in ["model.embed_tokens", *["lm_head"] * (not config["tie_word_embeddings"])]:
        weights[f"{name}.weight"] = rng.normal(0, 0.3, (config["vocab_size"], hidden))
    for layer in (f"model.layers.{number}" for number in range(config["num_hidden_layers"])):
        for name in ("input", "post_attention"):
            weights[f"{layer}.{name}_layernorm.weight"] = rng.uniform(0.5, 1.5, hidden)
        for name, shape in linears.items():
            weights[f"{layer}.{name}_proj.weight"] = rng.normal(0, shape[1] ** -0.5, shape)
            if config.get("mlp_bias" if "mlp" in name else "attention_bias"):
                weights[f"{layer}.{name}_proj.bias"] = rng.normal(0, 0.5, shape[0])
    return {name: values.astype(dtype) for name, values in weights.items()}


class Tiny:
    """A checkpoint in a folder, which a test may change and `save` again."""

    def __init__(self, folder, dtype=ml_dtypes.bfloat16, **keys):
        self.folder, self.config = folder, CONFIG | keys
        self.weights = random_weights(self.config, dtype)
        tokenizer = Tokenizer(models.WordLevel({f"▁{word}": number for number, word in enumerate(WORDS)}))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        tokenizer.enable_truncation(2)
        tokenizer.save(str(folder / "tokenizer.json"))
        self.save()

    def save(self):
        (self.folder / "config.json").write_text(json.dumps(self.config))
        save_file(self.weights, self.folder / "model.safetensors")

    def shard(self):
        (self.folder / "model.safetensors").unlink()
        files = {name: f"model-0000{number % 2 + 1}-of-00002.safetensors" for number, name in enumerate(self.weights)}
        for file in set(files.values()):
            save_file({name: each for name, each in self.weights.items() if files[name] == file}, self.folder / file)
        (self.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))

    def run(self, **options):
        return run_model(self.folder, **{"prompt": PROMPT} | options)

    def logits(self, token_ids, layers=2, slowed=1):
        """After each token, without a cache. Each pair of a head turns `slowed` times slower than plain RoPE."""
        w, heads = (
            {name: each.astype(np.float64) for name, each in self.weights.items()},
            self.config["num_attention_heads"],
        )
        x, count = w["model.embed_tokens.weight"][token_ids], len(token_ids)

        def norm(name):
            return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + self.config["rms_norm_eps"]) * w[f"{name}.weight"]

        def linear(name, rows):
            return rows @ w[f"{name}_proj.weight"].T + w.get(f"{name}_proj.bias", 0)

        for layer in (f"model.layers.{number}" for number in range(layers)):
            q, k, v = (linear(f"{layer}.self_attn.{name}", norm(f"{layer}.input_layernorm")) for name in "qkv")
            size = q.shape[1] // heads
            q, k, v = (each.reshape(count, -1, size).repeat(q.size // each.size, axis=1) for each in (q, k, v))
            turn = np.exp(1j * np.outer(range(count), 100 ** -(np.arange(0, size, 2) / size) / slowed))[:, None]
            q, k = ((each[..., : size // 2] + 1j * each[..., size // 2 :]) * turn for each in (q, k))
            p = np.tril(np.exp(np.einsum("ihd,jhd->hij", q, k.conj()).real / np.sqrt(size)))
            attended = np.einsum("hij,jhd->ihd", p / p.sum(axis=-1, keepdims=True), v).reshape(count, -1)
            x = x + linear(f"{layer}.self_attn.o", attended)
            gate, up = (linear(f"{layer}.mlp.{n}", norm(f"{layer}.post_attention_layernorm")) for n in ("gate", "up"))
            x = x + linear(f"{layer}.mlp.down", gate / (1 + np.exp(-gate)) * up)
        return norm("model.norm") @ w.get("lm_head.weight", w["model.embed_tokens.weight"]).T

    def error(self, result, **options):
        wanted = self.logits(result.prompt_token_ids + result.token_ids[:-1], **options)[-len(result.token_ids) :]
        return np.linalg.norm(result.logits - wanted) / np.linalg.norm(wanted)


@pytest.fixture
def tiny(tmp_path):
    return Tiny(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"tie_word_embeddings": False, "attention_bias": True, "head_dim": 32},
        {"mlp_bias": True, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16},
    ],
    ids=["plain", "untied", "grouped"],
)
def test_the_logits_are_near_float64_s(tmp_path, keys):
    tiny = Tiny(tmp_path, **keys)
    result = tiny.run(tokens=3)
    assert tiny.error(result) < 0.015
    assert result.prompt_token_ids == list(range(3, 40, 4))
    assert result.token_ids == result.logits.argmax(axis=1).tolist()
    assert result.text == "".join(f" {WORDS[each]}" for each in result.token_ids)
    assert (result.notes, result.cycles) == ([], None)


@pytest.mark.parametrize(
    ("keys", "slowed"),
    [
        ({"rope_scaling": {"type": "linear", "factor": 4}}, 4),
        ({"rope_theta": 5, "rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 100}}, 4),
        # The pairs turn 5.09, 2.86, 1.61 and then less than 1 times in the original 32 positions.
        ({"rope_scaling": {"rope_type": "llama3", **LLAMA3}}, np.array([1, 1.496, 3.301, 8, 8, 8, 8, 8])),
    ],
    ids=["old", "new", "llama3"],
)
def test_rope_is_scaled_as_the_config_says(tmp_path, keys, slowed):
    tiny = Tiny(tmp_path, **keys)
    result = tiny.run()
    assert tiny.error(result, slowed=slowed) < 0.015 < 0.05 < tiny.error(result)


def test_the_rtl_gives_golden_s_logits_bit_for_bit(tmp_path, cli):
    tiny = Tiny(tmp_path, attention_bias=True)
    golden = tiny.run(tokens=2)
    settings = [word for each in SHARED_BUILD for word in ("--set", each)]
    outcome = cli("run-model", tmp_path, "--prompt", PROMPT, "--tokens", 2, "--on", "verilator", "--json", *settings)
    result = outcome.json
    assert result["logits_sha256"] == hashlib.sha256(golden.logits.tobytes()).hexdigest()
    assert (result["text"], result["token_ids"]) == (golden.text, golden.token_ids)
    # The narrow array does 4 dot products of 16 a cycle, on at least 8 rows in each pass.
    products = 2 * 8 * sum(each.size for each in tiny.weights.values() if each.ndim == 2)
    assert result["cycles"] == sum(result["cycles_by_kernel"].values()) > products / 16 / 4
    assert "not the real SM's cycles" in result["notes"][-1]
    assert "token 2 of 2" in outcome.err


def test_the_command_shows_the_text_and_says_what_it_left_out(tiny, cli):
    result = tiny.run(layers=1)
    assert tiny.error(result, layers=1) < 0.015
    out = cli("run-model", tiny.folder, "--prompt", PROMPT, "--layers", 1, "--set", "sm.l2_cycles=9").out
    assert out.startswith(f"{PROMPT}{result.text}\n")
    assert "Only 1 of 2 layers ran" in out
    assert "no effect on the golden model: sm.l2_cycles" in out
    assert "no use for" not in out


def test_it_stops_at_the_end_of_the_text_and_says_so(tiny):
    first = tiny.run(layers=1).token_ids
    (tiny.folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, *first], "do_sample": True}))
    result = tiny.run(layers=1, tokens=5)
    assert (result.token_ids, result.text, result.stopped_at_eos) == (first, "", True)
    assert "end of sequence" in result.notes[0]
    assert "had no effect: do_sample" in result.notes[-1]


def test_rounded_and_unused_weights_are_noted(tmp_path):
    tiny = Tiny(tmp_path, np.float32, mlp_bias=True)
    tiny.config["mlp_bias"] = False
    tiny.save()
    assert tiny.run().notes == [
        "The weights were rounded from float32 to BF16.",
        "The config gives no use for the tensor model.layers.0.mlp.down_proj.bias and 5 more.",
    ]


def test_shards_come_from_a_folder_or_from_the_hub(tiny, monkeypatch, tmp_path_factory):
    whole, cache = tiny.run(layers=1).logits_sha256, tmp_path_factory.mktemp("cache")
    tiny.shard()
    assert tiny.run(layers=1).logits_sha256 == whole

    def download(hub_id, file):
        assert hub_id == "acme/tiny"
        (cache / file).write_bytes((tiny.folder / file).read_bytes())
        return str(cache / file)

    # The client's cache answers with a bare object for a file that the hub is known to lack.
    hub = SimpleNamespace(hf_hub_download=download, try_to_load_from_cache=lambda hub_id, file: object())
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert run_model("acme/tiny", prompt=PROMPT, layers=1).logits_sha256 == whole


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}, "describes Qwen3ForCausalLM"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "describes LlamaForSequenceClassification"),
        ({"model_type": "gpt2", "architectures": None}, "describes the model_type 'gpt2'"),
        ({"auto_map": {"AutoModel": "code.Model"}}, "auto_map"),
        ({"quantization_config": {"quant_method": "fp8"}}, "has a quantization_config"),
        ({"hidden_act": "gelu"}, "hidden_act.* not 'gelu'"),
        ({"rope_scaling": {"type": "yarn", "factor": 2}}, "rope_type.* not 'yarn'"),
        ({"rope_parameters": {"rope_type": "linear"}}, "linear needs a factor"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 2}}, "needs a low_freq_factor"),
        ({"rope_parameters": {"full_attention": {}}}, "one for each kind of layer"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor cannot be 0.5"),
        ({"sliding_window": 4}, "sliding_window"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"head_dim": 24}, "multiple of 16 up to 256, not 24"),
        ({"num_key_value_heads": 3}, "2 heads cannot share 3"),
        ({"hidden_size": 64}, r"has the shape \(50, 32\), and the config asks for \(50, 64\)"),
        ({"tie_word_embeddings": False}, "has no tensor lm_head.weight"),
        ({"attention_bias": True}, "has no tensor model.layers.0.self_attn.q_proj.bias"),
        ({"vocab_size": 20}, "gives the token 39, and the model has only 20"),
        ({"max_position_embeddings": 9}, "the model's 9 positions"),
    ],
)
def test_a_config_that_would_give_another_result_is_refused(tiny, keys, cause):
    tiny.config |= keys
    tiny.save()
    with pytest.raises(InputError, match=cause):
        tiny.run()


@pytest.mark.parametrize(
    ("value", "cause"), [(np.int8(1), "is int8; .* not quantised"), (np.float32(np.nan), "are not finite")]
)
def test_weights_that_are_no_plain_numbers_are_refused(tiny, value, cause):
    tiny.weights["model.layers.0.mlp.up_proj.weight"] = np.full((40, 32), value)
    tiny.save()
    with pytest.raises(InputError, match=cause):
        tiny.run(layers=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--tokens", 0], "--tokens must be at least 1"),
        (["--layers", 3], "--layers must be from 1 to 2"),
        (["--on", "icarus"], "--on must be one of golden, verilator"),
        (["--prompt", ""], "the prompt has no token"),
        (["--prompt", "unheard"], "cannot encode the prompt"),
        (["--set", "sm.exact=false"], "the timing build has no arithmetic"),
        (["--set", "sm.pair=true"], "sm.pair=false"),
        (["--set", "counted_write.counters=4"], "would change nothing"),
    ],
)
def test_bad_arguments_are_refused(tiny, cli, arguments, cause):
    cli("run-model", tiny.folder, *arguments).assert_refused(cause)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_missing_or_damaged_file_is_named(tiny, cli, file):
    path = tiny.folder / file
    path.write_bytes(path.read_bytes()[:100])
    cli("run-model", tiny.folder, "--prompt", PROMPT).assert_refused(file)
    path.unlink()
    cli("run-model", tiny.folder, "--prompt", PROMPT).assert_refused(f"has no {file}")


def test_what_is_no_folder_is_refused(tiny, cli):
    cli("run-model", tiny.folder / "absent").assert_refused("is no folder")
    cli("run-model", tiny.folder / "model.safetensors").assert_refused("give the checkpoint's folder")


@pytest.mark.signoff
def test_smollm2_on_the_rtl_gives_golden_s_logits():
    """`make run-model` runs this."""
    options = {"prompt": "The capital of France is", "tokens": 2, "progress": print}
    golden, rtl = (run_model("HuggingFaceTB/SmolLM2-135M-Instruct", on=on, **options) for on in ("golden", "verilator"))
    print(f"{rtl.text!r} in {rtl.cycles:,} cycles: {rtl.cycles_by_kernel}")
    assert rtl.logits.tobytes() == golden.logits.tobytes()
    assert rtl.text.startswith(" Paris")


def test_a_tokenizer_that_makes_the_library_panic_is_refused(tmp_path):
    tiny, path = Tiny(tmp_path), tmp_path / "tokenizer.json"
    normalizer = {"type": "Precompiled", "precompiled_charsmap": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"normalizer": normalizer}))
    with pytest.raises(InputError, match="is not a tokenizer"):
        tiny.run()


def test_a_note_names_each_key_that_asks_for_more_than_the_likeliest_token(tmp_path):
    keys = {"suppress_tokens": [3], "num_beams": 1, "do_sample": False, "pad_token_id": 2, "min_new_tokens": 4}
    (tmp_path / "generation_config.json").write_text(json.dumps(keys))
    assert Tiny(tmp_path).run().notes[-1].endswith("had no effect: suppress_tokens, min_new_tokens.")


def test_the_widest_head_runs(tmp_path):
    tiny = Tiny(tmp_path, head_dim=256)
    assert tiny.error(tiny.run(preset="blackwell")) < 0.02
