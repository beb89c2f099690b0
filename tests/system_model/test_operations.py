"""The one list of operations, and each of its readers."""

from dataclasses import dataclass, replace
from typing import ClassVar

import pytest

import bit2rack
from bit2rack.common.asic_figures import shipped_asic
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.operations.attention import causal_scores
from bit2rack.system_model.costs.operations.collectives import AllReduce
from bit2rack.system_model.costs.operations.compute import Elementwise
from bit2rack.system_model.forward.layers import OPERATIONS, layer_operations
from bit2rack.system_model.forward.layout import Layout
from bit2rack.system_model.forward.policies import MODEL_FLOPS, TRAINING
from bit2rack.system_model.forward.step import draft_pass, forward_pass, price, work_of
from bit2rack.system_model.forward.worker import Worker
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.inference.passes import decode_step, prefill_step
from bit2rack.system_model.models.catalog import load_model, model_names
from bit2rack.system_model.models.dtypes import BF16, FP8, Precision
from bit2rack.system_model.models.families import FAMILIES
from bit2rack.system_model.models.reader import Family
from bit2rack.system_model.models.sublayer import Matrix, Sublayer
from bit2rack.system_model.training.flops import flops_per_token
from bit2rack.system_model.workloads.batch import Batch, load_of

TOKENS = 10


def worker(name, **layout):
    device = Device(load_system("b200"), None, load_calibration(None))
    return Worker(load_model(name), device, Precision(FP8, FP8, BF16), Layout(**layout))


def by_name(operations):
    return {operation.name: operation for operation, _ in operations}


def test_a_dense_layer_has_the_flops_and_bytes_worked_by_hand(config_file):
    """Each of two GPUs has 4 heads of 8, one KV head and 64 columns. Ten tokens follow five cached ones."""
    found = by_name(forward_pass(worker(config_file(), tp=2), Batch(1, 1, TOKENS, 5)))
    assert (found["weights.qkv"].flops, found["weights.qkv"].moved_bytes) == (
        2 * 10 * 64 * 48,
        64 * 48 + 10 * (64 + 48) * 2,
    )
    assert (found["attention"].flops, found["attention"].moved_bytes) == (2 * sum(range(6, 16)) * 4 * 16, 15 * 16 * 2)
    assert (found["activation"].flops, found["activation"].moved_bytes) == (0, 10 * (128 + 64) * 2)
    assert found["residual"].sent_bytes == 10 * 64 * 2
    assert found["output_head"].flops == 2 * 64 * 50


def test_experts_have_the_flops_and_bytes_worked_by_hand(config_file):
    """Each of two GPUs has two of four experts, and a token picks two."""
    path = config_file(model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)
    found = by_name(forward_pass(worker(path, attn_dp=2, ep=2), Batch(1, 2, 1, 5, decode=True)))
    weights, touched = 3 * 64 * 128, 2 * (1 - 0.5**2)
    assert found["experts"].flops == 2 * 2 * weights
    assert found["experts"].moved_bytes == touched * weights + 2 * (64 + 3 * 128) * 2
    assert (found["expert_dispatch"].sent_bytes, found["expert_combine"].sent_bytes) == (2 * 64, 2 * 64 * 2)


@pytest.mark.parametrize("window", [0, 1, 4, 9, 20])
def test_causal_scores_are_the_pairs_that_a_mask_leaves(window):
    pairs = [(query, key) for query in range(9) for key in range(query + 1) if not window or query - key < window]
    assert causal_scores(9, window) == len(pairs)


@pytest.mark.parametrize("name", model_names())
def test_the_operations_meet_every_matrix_once(name):
    whole = worker(name)
    for shard, _ in whole.shards:
        operations = ((each, 1) for each in layer_operations(shard, load_of([Batch(1, 1, TOKENS, 0)])))
        matmuls = [each for each, _ in MODEL_FLOPS.select(operations) if each.kind == "matmul"]
        assert sorted((each.inputs, each.outputs) for each in matmuls) == sorted(shard.layer.matrices().values())
        assert sum(each.flops for each in matmuls) == 2 * TOKENS * shard.layer.matrix_params()


def test_each_reader_skips_what_the_manual_says():
    batch, operations = Batch(1, 1, 1, 100, decode=True), []
    for each in (worker("glm-5", tp=2, pp=2), worker("minimax-m2.5", tp=2, attn_dp=2)):
        operations += forward_pass(each, batch) + draft_pass(each, batch)
    names = {operation.name for operation, _ in operations if operation.kind != "elementwise"} - {"shared_experts"}

    def skipped(policy):
        return names - by_name(policy.select(operations)).keys()

    transfers = {"residual", "qk_sums", "logits", "pipeline_send", "expert_dispatch", "expert_combine"}
    assert names - {kernel.operation.name for kernel in price(each.device, operations)} == {"kv_up_as_defined"}
    assert skipped(TRAINING) == {"kv_up_as_run", "qk_sums"}
    assert skipped(MODEL_FLOPS) == {"kv_up_as_run", "router", "indexer", *transfers}


def test_the_energy_of_a_dense_pass_is_that_worked_by_hand(config_file):
    """Two layers run ten tokens, and the output head the last of them."""
    toy, shapes = worker(config_file()), ((64, 96), (64, 64), (64, 256), (128, 64))
    weights, sides = sum(i * o for i, o in shapes), sum(i + o for i, o in shapes)
    operations = [each for each in forward_pass(toy, Batch(1, 1, TOKENS, 0)) if each[0].kind != "elementwise"]
    work, pj = (
        work_of(toy.device, operations),
        {name: each.pj_per_op for name, each in shipped_asic("blackwell").items()},
    )
    scores, fp8_macs = 2 * 55 * 8, 2 * 10 * weights
    bf16_macs = scores * 16 + 100 * 64
    assert 1e12 * work.tensor_j == pytest.approx(fp8_macs * pj["tensor_core.fp8"] + bf16_macs * pj["tensor_core.16bit"])
    assert 1e12 * work.exp_j == pytest.approx(scores * pj["softmax"])
    assert work.memory_bytes == 2 * (weights + 10 * sides * 2 + 10 * 32 * 2) + (100 * 64 + 100 + 64) * 2
    assert work.smem_bytes == 2 * (work.memory_bytes + 2 * (fp8_macs + 2 * bf16_macs) / 256)


@dataclass(frozen=True)
class Bottleneck(Sublayer):
    """A type of layer that the project does not have. Its matrices have names that policies use."""

    checkpoint_modules = ("bottleneck",)
    checkpoint_names: ClassVar = {"router": ("in_proj",)}

    width: int

    def matrices(self):
        return {"router": Matrix(self.hidden, self.width), "kv_up_as_defined": Matrix(self.width, self.hidden)}

    def shard(self, split):
        return replace(self, width=self.width // split.tp)

    def describe(self):
        return "bottleneck"


@pytest.fixture
def bottleneck_model(config_file, monkeypatch):
    def read(reader, _index):
        return Bottleneck(reader.config.hidden_size, reader.document["bottleneck_width"])

    monkeypatch.setitem(FAMILIES, "mine", Family({"bottleneck": read}))
    return lambda width: config_file(model_type="mine", layer_types=["bottleneck"] * 2, bottleneck_width=width)


def estimate(path):
    return bit2rack.estimate(model=path, isl=64, osl=8)


def train(path):
    return bit2rack.train(model=path, gpus=1, tp=1, seq=64)


def test_a_new_type_of_layer_reaches_time_energy_and_training(bottleneck_model, monkeypatch):
    monkeypatch.setitem(OPERATIONS, Bottleneck, lambda _, shard, load: shard.matmuls("bottleneck", load.tokens))

    def figures(width):
        path, batch = bottleneck_model(width), Batch(1, 1, 1, 5, decode=True)
        return (
            estimate(path).breakdown["decode.bottleneck"],
            decode_step(worker(path), batch).totals.least_s[0],
            decode_step(worker(path), batch).totals.demand.work.tensor_j,
            train(path).breakdown["backward.bottleneck"],
            flops_per_token(load_model(path), 64),
        )

    narrow, wide = figures(64), figures(65536)
    assert all(0 < small < large for small, large in zip(narrow, wide, strict=True))
    assert wide[-1] - narrow[-1] == 6 * 2 * 2 * 64 * (65536 - 64)


def test_training_sends_a_new_layers_own_collective_both_ways(bottleneck_model, monkeypatch):
    monkeypatch.setitem(OPERATIONS, Bottleneck, lambda _, shard, load: [AllReduce("sums", 1e6, shard.split.tp)])
    step = bit2rack.train(model=bottleneck_model(64), gpus=2, tp=2, seq=64)
    assert step.breakdown["communication.all_reduce"] > 0


def test_a_layer_must_say_how_checkpoints_spell_it():
    with pytest.raises(TypeError, match="Unspelt needs checkpoint_modules"):
        type("Unspelt", (Sublayer,), {})


READERS = {
    "prefill": lambda path: prefill_step(worker(path), Batch(1, 1, TOKENS, 0)).totals,
    "decode": lambda path: decode_step(worker(path), Batch(1, 1, 1, 5, decode=True)),
    "training": train,
    "mfu": lambda path: flops_per_token(load_model(path), 64),
}


@pytest.mark.parametrize("reader", READERS)
def test_an_unknown_layer_is_never_taken_for_no_work(bottleneck_model, reader):
    with pytest.raises(NotImplementedError, match="layer type Bottleneck has no operations"):
        READERS[reader](bottleneck_model(64))


class Sorting(Elementwise):
    kind = "sorting"


@pytest.mark.parametrize("reader", READERS)
def test_an_unknown_operation_is_never_taken_for_no_work(bottleneck_model, monkeypatch, reader):
    monkeypatch.setitem(OPERATIONS, Bottleneck, lambda *_: [Sorting("sorting", 100)])
    with pytest.raises(NotImplementedError, match="no rule for the operation Sorting"):
        READERS[reader](bottleneck_model(64))
