"""`run-model` on the golden SM, against transformers."""

import json
from functools import partial

import numpy as np
import pytest

from bit2rack import run_model
from bit2rack.common.presets import Design
from bit2rack.golden.sm.host_memory import HostMemory
from bit2rack.tb.numerics.language_model.config import read_config
from bit2rack.tb.numerics.language_model.decoder import Decoder
from bit2rack.tb.numerics.language_model.engine import Engine
from bit2rack.tb.numerics.language_model.files import ModelFiles
from bit2rack.tb.numerics.language_model.weights import Weights

pytestmark = pytest.mark.signoff

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
POSITIONS, DECODED = 100, 4
ENGLISH = (
    "The ferry left the harbour a little after six, while the town was still asleep. Most of the passengers were "
    "farmers on their way to the market, and they sat inside with their coffee and talked about the price of wool. "
    "A girl stood alone at the rail and watched the lighthouse grow smaller. She had never been to the mainland "
    "before, and in her pocket she carried a letter from the university, which she had read so many times that the "
    "paper had begun to tear along the folds. By noon it was raining, and she could see nothing but water."
)
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}


def their_logits(model, token_ids, dtype):
    import torch
    from transformers import AutoModelForCausalLM

    with torch.no_grad():
        loaded = AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype))
        return loaded(torch.tensor([token_ids])).logits[0].float().numpy()


def relative_error(logits, wanted):
    return np.linalg.norm(logits - wanted) / np.linalg.norm(wanted)


def test_smollm2_picks_the_token_that_transformers_does():
    """Most positions are one prefill, and the last few are decoded one at a time from its cache."""
    from transformers import AutoTokenizer

    files, memory = ModelFiles(SMOLLM2), HostMemory()
    token_ids = files.tokenizer().encode(ENGLISH).ids
    assert token_ids == AutoTokenizer.from_pretrained(SMOLLM2)(ENGLISH).input_ids
    token_ids, config = token_ids[:POSITIONS], read_config(files.require("config.json"))
    weights = Weights(memory, files.checkpoint(), config, config.num_hidden_layers)
    engine = Engine(Design.of("rubin"), "golden", memory.data.size, print)
    sizes = dict.fromkeys(("positions", "pass_tokens", "logit_rows"), POSITIONS)
    decoder, run = Decoder(engine.sm, memory, config, weights, **sizes), partial(engine.run, title="a pass")
    passes = [token_ids[:-DECODED], *([each] for each in token_ids[-DECODED:])]
    ours = np.concatenate([decoder.forward(each, run) for each in passes])

    fp32, bf16 = (their_logits(SMOLLM2, token_ids, dtype) for dtype in ("float32", "bfloat16"))
    agreed, bf16_agreed = (int((each.argmax(axis=1) == fp32.argmax(axis=1)).sum()) for each in (ours, bf16))
    print(f"the SM agrees with FP32 at {agreed} positions, with an error of {relative_error(ours, fp32):.2%}")
    print(f"BF16 agrees with FP32 at {bf16_agreed} positions, with an error of {relative_error(bf16, fp32):.2%}")
    assert len(ours) == POSITIONS
    assert agreed >= min(0.95 * POSITIONS, bf16_agreed)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 48},
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}},
        {"rope_parameters": None, "rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
        {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 4.0}},
        {"rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 4.0}},
    ],
    ids=["plain", "biases", "llama3", "old llama3", "old linear", "both spellings"],
)
def test_a_tiny_model_that_transformers_saves_has_its_logits(tmp_path, keys):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": None}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **{key: keys[key] for key in keys if "rope" not in key}))
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm" in name), std=0.15)
    model.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="50KB")
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    tokenizer = Tokenizer(models.WordLevel({str(number): number for number in range(64)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    result = run_model(tmp_path, prompt=" ".join(map(str, range(5, 45))), tokens=3)
    wanted = their_logits(tmp_path, result.prompt_token_ids + result.token_ids[:-1], "float32")[-3:]
    assert relative_error(result.logits, wanted) < 0.02
    assert not result.notes
