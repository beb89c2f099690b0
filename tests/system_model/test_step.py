"""Precision, a worker's memory, and the operations of one step."""

import json
from collections import Counter

import pytest

from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.estimate import estimate
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.costs.attention import grouped_attention
from bit2rack.system_model.costs.collectives import all_reduce
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.experts import experts
from bit2rack.system_model.costs.gemm import gemm
from bit2rack.system_model.forward.layout import Layout
from bit2rack.system_model.forward.precision import choose_precision
from bit2rack.system_model.forward.step import draft_pass, forward_pass, price
from bit2rack.system_model.forward.worker import Worker
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.models.catalog import load_model, model_names
from bit2rack.system_model.models.dtypes import BF16, FP8
from bit2rack.system_model.workloads.batch import Batch
from bit2rack.system_model.workloads.workload import Workload


def device(system="b200"):
    return Device(load_system(system), None, load_calibration(None))


def worker(name, dtype=None, **layout):
    model, gpu = load_model(name), device()
    return Worker(model, gpu, choose_precision(model, gpu, dtype), Layout(**layout))


def step(worker, *batches, operations=forward_pass):
    kernels = price(worker.device, operations(worker, *batches))
    return [(operation.entry, repeats, cost) for operation, repeats, cost, _ in kernels]


def busy(kernels):
    seconds = Counter()
    for name, repeats, cost in kernels:
        seconds[name] += repeats * cost.busy_s
    return seconds


def dtypes(worker):
    return {name: dtype.name for shard, _ in worker.shards for name, (*_, dtype) in shard.weights.items()}


def decode(past, sequences=32):
    return Batch(sequences, sequences, 1, past, decode=True)


@pytest.mark.parametrize(
    ("folder", "system", "dtype", "expected"),
    [
        ("deepseek-ai--DeepSeek-R1", "b200", None, ("fp8_block", "bf16")),
        ("deepseek-ai--DeepSeek-R1", "b200", "NVFP4", ("nvfp4", "fp8")),
        ("nvidia--DeepSeek-V3.1-NVFP4", "b200", None, ("nvfp4", "fp8")),
        ("nvidia--DeepSeek-V3.1-NVFP4", "h200", None, ("fp8", "fp8")),
        ("nvidia--Llama-3.1-70B-Instruct-FP8", "b200", "bf16", ("bf16", "fp8")),
        ("RedHatAI--Llama-4-Scout-17B-16E-Instruct-FP8-dynamic", "b200", None, ("fp8", "bf16")),
        ("moonshotai--Kimi-K2.5", "h200", None, ("int4_wo", "bf16")),
        ("openai--gpt-oss-120b", "h200", None, ("w4a16_mxfp4", "bf16")),
        ("openai--gpt-oss-120b", "b200", None, ("w4a8_mxfp4_mxfp8", "bf16")),
        ("openai--gpt-oss-120b", "b200", "mxfp4", ("w4a8_mxfp4_mxfp8", "bf16")),
        ("Qwen--Qwen3-32B", "b200", None, ("nvfp4", "fp8")),
    ],
)
def test_the_choice_of_dtypes(shared, folder, system, dtype, expected):
    precision = choose_precision(load_model(shared / "models" / folder), device(system), dtype)
    assert (precision.weights.name, precision.kv.name) == expected


def test_a_dtype_that_the_gpu_lacks_is_refused():
    with pytest.raises(InputError, match="cannot compute in nvfp4"):
        choose_precision(load_model("mixtral-8x7b"), device("h100"), "fp8", "nvfp4")


def test_what_a_checkpoint_leaves_unquantised_stays_bf16(shared):
    attention, _ = worker(shared / "models/nvidia--DeepSeek-V3.1-NVFP4", "fp8").shards[0]
    found = {name: dtype.name for name, (*_, dtype) in attention.weights.items()}
    assert found == {"down": "bf16", "q_up": "bf16", "kv_up": "bf16", "output": "fp8"}
    for folder in ("moonshotai--Kimi-K2.5", "nvidia--GLM-5.2-NVFP4", "openai--gpt-oss-120b"):
        only_experts = worker(shared / "models" / folder, "nvfp4")
        assert set(dtypes(only_experts).values()) == {"bf16"}
        assert only_experts.shards[-1][0].expert_dtype.name == "nvfp4"


@pytest.mark.parametrize(
    ("entry", "kept"),
    [
        ("model.layers.1.mlp.down_proj", 128 * 64),
        ("language_model.model.layers.0.*", 64 * 96 + 64 * 64 + 3 * 64 * 128),
        ("re:.*o_proj$", 2 * 64 * 64),
        ("*self_attn*", 2 * (64 * 96 + 64 * 64)),
        ("vision_model.model.layers.0.self_attn.q_proj", 0),
        ("model.layers.10.*", 0),
        ("up", 0),
    ],
)
def test_patterns_of_unquantised_modules(config_file, entry, kept):
    path = config_file()
    quantised = worker(path, "fp8").memory(Workload(1, 1, 1)).weights
    sidecar = {"quantization": {"quant_algo": "FP8", "exclude_modules": [entry]}}
    path.with_name("hf_quant_config.json").write_text(json.dumps(sidecar))
    assert worker(path).memory(Workload(1, 1, 1)).weights == quantised + kept


def test_an_unknown_quantisation_is_named(config_file):
    model = load_model(config_file(quantization_config={"quant_method": "bitnet"}))
    assert model.checkpoint_dtype is None
    assert "bitnet" in model.notes[0]


def test_a_gpu_holds_whole_kv_heads_and_its_share_of_the_state():
    def cache(name, tp):
        return worker(name, "bf16", tp=tp).memory(Workload(900, 100, 3)).kv_cache / 3

    assert cache("llama-3.1-70b", 8) == cache("llama-3.1-70b", 16) == 1000 * 80 * 2 * 128 * 2
    assert cache("glm-5", 8) == cache("glm-5", 1)
    assert cache("qwen3.5-397b-a17b", 8) == 15 * 1000 * 2 * 256 * 2 + 45 * (8 * 128 * 128 * 4 + 1536 * 3 * 2)


@pytest.mark.parametrize("batch", [Batch(1, 1, 4096, 0), Batch(1, 1, 1, 4096, decode=True)])
def test_a_dense_step_has_the_shapes_worked_by_hand(batch):
    llama = worker("llama-3.1-70b", "bf16", tp=2)
    gpu, tokens = llama.device, batch.tokens

    def matmuls(*shapes):
        return 80 * sum(gemm(gpu, tokens, *shape, BF16).busy_s for shape in shapes)

    attention = grouped_attention(gpu, 1, tokens, batch.past_tokens, 32, 4, 128, BF16, decode=batch.decode)
    expected = {
        "attention_projections": matmuls((8192, 5120), (4096, 8192)),
        "feed_forward": matmuls((8192, 28672), (14336, 8192)),
        "attention": 80 * attention.busy_s,
        "all_reduce": 160 * all_reduce(gpu, tokens * 8192 * 2, 2).busy_s,
        "output_head": gemm(gpu, 1, 8192, 64128, BF16).busy_s,
    }
    seconds = busy(step(llama, batch))
    assert {name: seconds[name] for name in expected} == pytest.approx(expected)


def test_experts_see_every_ranks_tokens():
    deepseek = worker("deepseek-r1", "fp8", attn_dp=8, ep=4)
    seconds = busy(step(deepseek, Batch(3, 20, 1, 100, decode=True)))
    assert seconds["experts"] == pytest.approx(58 * experts(deepseek.device, 20, 7168, 1024, 256, 8, 4, FP8).busy_s)
    assert seconds["expert_dispatch"] > 0
    assert "all_reduce" not in seconds


def test_indexed_attention_stops_growing_and_its_indexer_does_not():
    short, long, longer = (busy(step(worker("glm-5", tp=8), decode(past))) for past in (1000, 10**5, 10**6))
    assert 0 < short["indexer"] < long["indexer"]
    assert short["attention"] < long["attention"] == longer["attention"]
    # Selecting has a fixed cost, beyond which every key adds as much.
    middle = busy(step(worker("glm-5", tp=8), decode(10**4)))
    assert longer["indexer"] - long["indexer"] == pytest.approx(10 * (long["indexer"] - middle["indexer"]), rel=0.1)


def test_a_scan_moves_its_state_whatever_the_context():
    hybrid = worker("nemotron-3-nano")
    short, long = (busy(step(hybrid, decode(past)))["scan"] for past in (100, 10**5))
    roofline = 23 * 32 * 2 * 64 * 64 * 128 * 4 / hybrid.device.peak_memory_bytes_per_s
    assert roofline < short == long < 2 * roofline


def test_windows_and_chunks_bound_what_attention_reads(config_file):
    sliding = worker(config_file(model_type="mistral", sliding_window=4096))
    assert step(sliding, decode(5000)) == step(sliding, decode(50000)) != step(sliding, decode(1000))
    chunked = worker(config_file(attention_chunk_size=4096))
    assert step(chunked, decode(1000)) == step(chunked, decode(4096 + 1000)) != step(chunked, decode(4000))
    two_chunks, two_prompts = step(chunked, Batch(1, 1, 8192, 0)), step(chunked, Batch(2, 2, 4096, 0))
    assert busy(two_chunks)["attention"] == busy(two_prompts)["attention"]


def test_a_mixed_step_shares_its_matmuls_but_not_its_attention():
    dense, chunk = worker("llama-3.1-8b"), Batch(1, 1, 480, 2000)
    mixed = busy(step(dense, chunk, decode(3000)))
    assert mixed["feed_forward"] == busy(step(dense, Batch(1, 1, 512, 0)))["feed_forward"]
    apart = busy(step(dense, chunk)) + busy(step(dense, decode(3000)))
    assert mixed["attention"] == pytest.approx(apart["attention"])
    assert mixed.total() < apart.total()


def test_a_draft_is_one_layer_and_the_head():
    deepseek = worker("deepseek-r1", tp=8)
    whole, draft = busy(step(deepseek, decode(1000))), busy(step(deepseek, decode(1000), operations=draft_pass))
    assert draft["experts"] == pytest.approx(whole["experts"] / 58)
    assert draft["attention"] == pytest.approx(whole["attention"] / 61)
    assert draft["output_head"] == whole["output_head"]


@pytest.mark.parametrize("name", model_names())
def test_no_prefill_beats_the_arithmetic_of_its_active_weights(name):
    single = worker(name, "bf16")
    model = single.model
    weights = sum(count * sublayer.params(active=True) for sublayer, count in model.sublayers.items())
    assert busy(step(single, Batch(1, 1, 4096, 0))).total() > 2 * 4096 * weights / single.device.peak_flops["16bit"]


@pytest.mark.parametrize(("name", "kernel"), [("minimax-m3", "indexer"), ("nemotron-3-nano", "scan")])
def test_an_estimate_names_the_costs_that_are_assumed(name, kernel):
    assert any(note.startswith("Assumed") and kernel in note for note in estimate(model=name).notes)
