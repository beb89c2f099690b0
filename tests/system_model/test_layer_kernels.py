"""The indexer, sparse attention and the recurrent kernels: cases worked by hand, properties, and their tables."""

import csv
from functools import cache
from itertools import product

import pytest

from bit2rack import calibrate, predict
from bit2rack.common.errors import InputError
from bit2rack.system_model.constants.calibration_file import Calibration, CalibrationFile, load_calibration
from bit2rack.system_model.constants.fitted_layers import IndexScores, ScanPrefill
from bit2rack.system_model.costs.cost import LAUNCH
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.engine_kernels import sparse_kernel
from bit2rack.system_model.costs.gemm import gemm
from bit2rack.system_model.costs.head_matmul import head_matmul
from bit2rack.system_model.costs.indexer import index_scores, top_k
from bit2rack.system_model.costs.operations.compute import Matmul
from bit2rack.system_model.costs.recurrent import GATED_DELTA, KIMI_DELTA, MAMBA, ScanShape, convolution, scan
from bit2rack.system_model.costs.settings import DeviceSettings
from bit2rack.system_model.costs.sparse_attention import mean_keys, sparse_attention
from bit2rack.system_model.forward.branches.latent_attention import latent_attention
from bit2rack.system_model.forward.policies import TIME_LEAVES_OUT
from bit2rack.system_model.forward.shard import Shard
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.models.catalog import load_model
from bit2rack.system_model.models.dtypes import BF16, FP8, Precision
from bit2rack.system_model.models.layers.latent_attention import Indexer
from bit2rack.system_model.models.sublayer import Split
from bit2rack.system_model.workloads.batch import Batch, load_of

INDEXER, MILLION = Indexer(heads=64, head_dim=128), 2**20
MODULE = "gpu,model,gemm_dtype,kv_dtype,batch,q_heads"
DELTA = "gpu,kernel,phase,batch,seq_tokens,heads,head_dim,conv_width"
# A table's columns, and a row of it without its GPU.
TABLES = {
    "attention_module_prefill": (f"{MODULE},seq_tokens", "glm-5,fp8_block,bf16,1,64,8192"),
    "attention_module_decode": (f"{MODULE},kv_tokens", "deepseek-v3,bf16,fp8,64,128,8192"),
    "dsa_module_decode_1m": (f"{MODULE},kv_tokens,indexer", "glm-5,bf16,fp8,4,64,100000,1"),
    "dsa_kernels": ("gpu,op,q_heads,batch,new_tokens,past_kv_tokens", "indexer_logits,64,1,8192,65536"),
    "gated_delta_net": (
        "gpu,kernel,phase,batch,seq_tokens,k_heads,k_head_dim,v_heads,v_head_dim,conv_width",
        "chunk_gated_delta_rule,prefill,2,4096,16,128,32,128,4",
    ),
    "kimi_delta_attention": (DELTA, "fused_sigmoid_gating_delta_rule_update,decode,256,1,32,128,4"),
    "mamba2": ("gpu,phase,batch,seq_tokens,heads,head_dim,state_dim,groups,conv_width", "prefill,4,4096,64,64,128,8,4"),
    "mla_bmm": ("gpu,op,dtype,tokens,q_heads", "mla_gen_pre,fp8,4096,128"),
    "quantise": ("gpu,op,dtype,m,k", "scale_matrix,fp8,8192,8192"),
}


@cache
def device(system="b200", engine="trtllm"):
    return Device(load_system(system), None, load_calibration(None), DeviceSettings(engine=engine))


def formula_s(cost):
    return cost.busy_s - cost.excess_s


def every_kernel(gpu, sequences, new, past, decode):
    keys = mean_keys(new, past, 2048)
    yield index_scores(gpu, sequences, new, past, INDEXER, decode=decode)
    yield top_k(gpu, sequences, new, past, 2048, decode=decode)
    for heads, kv in ((8, FP8), (128, BF16)):
        yield sparse_attention(gpu, sequences * new, keys, heads, 576, 512, kv, decode=decode, slots=2048)
    yield head_matmul(gpu, sequences * new, 128, 512, FP8, 16)
    yield convolution(gpu, sequences, new, 8192, 4, decode=decode)
    for rule in (MAMBA, GATED_DELTA, KIMI_DELTA):
        yield scan(gpu, sequences, new, ScanShape(rule, 32, 128, 16, 128, 4), decode=decode)


def predicted_us(tmp_path, header, *rows):
    (tmp_path / "in.csv").write_text("\n".join([header, *rows]))
    result = predict(tmp_path / "in.csv", output=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        return result, [float(row["predicted_latency_us"]) for row in csv.DictReader(file)]


def test_the_formulas_by_hand():
    gpu, bytes_per_s, sm_cycles_per_s = device(), 7.7e12, 148 * 1.965e9
    # A decode reads 132 bytes of each key and writes its FP32 score.
    decode = index_scores(gpu, 8, 1, MILLION - 1, INDEXER, decode=True)
    assert (formula_s(decode), decode.bound) == (pytest.approx(8 * MILLION * 136 / bytes_per_s), "memory")
    # A score is 64 x 128 multiply-adds, which is one cycle of an SM.
    chunk = index_scores(gpu, 1, 8192, MILLION, INDEXER, decode=False)
    assert (formula_s(chunk), chunk.bound) == (pytest.approx(8192 * (MILLION + 4096.5) / sm_cycles_per_s), "tensor")
    # One head's FP32 state is read and written, beside its q, k, v and output.
    update = scan(gpu, 1000, 1, ScanShape(KIMI_DELTA, 1, 128, 1, 128, 4), decode=True)
    assert formula_s(update) == pytest.approx(1000 * (2 * 4 * 128 * 128 + 4 * 2 * 128) / bytes_per_s)


@pytest.mark.parametrize(("new", "past"), [(1, 0), (5, 2), (4, 6), (20, 0), (3, 100)])
def test_early_queries_have_fewer_keys_to_choose_from(new, past):
    assert mean_keys(new, past, 8) == pytest.approx(sum(min(past + n + 1, 8) for n in range(new)) / new)


@pytest.mark.parametrize("system", ["h100", "gb300-nvl72", "vr-nvl72"])
@pytest.mark.parametrize("engine", ["trtllm", "sglang"])
def test_fitted_time_only_adds_and_more_work_is_never_quicker(system, engine):
    gpu = device(system, engine)
    for sequences, past, (new, decode) in product(
        [0.5, 1, 70], [0, 3000, MILLION], [(1, True), (4, True), (100, False), (8192, False)]
    ):
        costs = list(every_kernel(gpu, sequences, new, past, decode))
        assert all(cost.waits[0][0] == LAUNCH and 0 <= cost.excess_s < cost.busy_s for cost in costs)
        for more in ((2 * sequences, new, past), (sequences, new, 2 * past + 1000)):
            larger = every_kernel(gpu, *more, decode)
            assert all(cost.seconds <= other.seconds * (1 + 1e-9) for cost, other in zip(costs, larger, strict=True))


@pytest.mark.parametrize("step", [(64, 4, MILLION, True), (1, 8192, MILLION, False)])
def test_rubin_is_faster_than_the_gpu_whose_constants_it_takes(step):
    ultra, rubin = (every_kernel(device(system), *step) for system in ("gb300-nvl72", "vr-nvl72"))
    assert all(new.seconds < old.seconds for new, old in zip(rubin, ultra, strict=True))


def test_a_draft_shares_its_sequences_index_keys():
    drafted, apart = (index_scores(device(), *step, MILLION, INDEXER, decode=True) for step in ((8, 4), (32, 1)))
    assert drafted.seconds < 0.6 * apart.seconds


def test_compressed_keys_count_as_a_shorter_context():
    for price, sizes in ((index_scores, INDEXER), (top_k, 1024)):
        compressed = price(device(), 8, 1, MILLION - 1, sizes, 4, decode=True)
        assert compressed.seconds == pytest.approx(price(device(), 8, 1, MILLION / 4 - 1, sizes, decode=True).seconds)


def test_one_sm_selects_from_a_whole_row_unless_every_key_is_kept():
    one, many = (top_k(device(engine="sglang"), rows, 1, MILLION, 2048, decode=True) for rows in (1, 32))
    assert many.seconds == pytest.approx(one.seconds)
    short, full, longer = (top_k(device(), 8, 1, past, 2048, decode=True).seconds for past in (10, 2047, 2048))
    assert short == full < longer


@pytest.mark.parametrize(
    ("system", "engine", "decode", "variant"),
    [
        ("b200", "vllm", True, "sglang.fp8"),
        ("b200", "sglang", False, "trtllm.fp8"),
        ("h200", "sglang", False, "sglang.bf16"),
        ("h200", "trtllm", True, "trtllm.bf16"),
    ],
)
def test_an_fp8_cache_takes_a_kernel_that_was_timed_on_its_architecture(system, engine, decode, variant):
    assert sparse_kernel(device(system, engine), FP8, decode=decode)[0] == variant


@pytest.mark.parametrize("kind", TABLES)
def test_each_table_is_known_by_its_columns_and_answered_for_rubin(tmp_path, kind):
    header, row = TABLES[kind]
    result, (hopper, rubin) = predicted_us(tmp_path, header, f"h100,{row}", f"rubin,{row}")
    assert result.kind == kind
    assert 0 < rubin < hopper


def test_a_module_is_the_sum_of_a_serving_steps_operations_whatever_rows_are_beside_it(tmp_path):
    shapes = [("deepseek-v3.2", 8, 16, 50_000), ("glm-5", 3, 64, 700), ("deepseek-v3", 3, 64, 700)]
    rows = [f"b200,{model},bf16,fp8,{batch},{heads},{tokens}" for model, batch, heads, tokens in shapes]
    _, answers = predicted_us(tmp_path, f"{MODULE},kv_tokens", *rows)
    for (model, batch, heads, tokens), answer in zip(shapes, answers, strict=True):
        whole = load_model(model).layers[0][0]
        layer = whole.shard(Split(tp=whole.heads // heads))
        shard, step = Shard(layer, Split(), Precision(BF16, BF16, FP8)), Batch(batch, batch, 1, tokens - 1, decode=True)
        operations = [
            each for each in latent_attention(layer, shard, load_of([step])) if each.name not in TIME_LEAVES_OUT
        ]
        # A projection that is timed alone meets the power limit by itself, and a step's do so together.
        plain = [each for each in operations if type(each) is Matmul]
        step_s = sum(gemm(device(), each.rows, each.inputs, each.outputs, BF16, alone=True).seconds for each in plain)
        step_s += sum(cost.seconds for each in operations if each not in plain for cost in each.kernels(device()))
        assert answer == pytest.approx(1e6 * step_s, rel=1e-4)


def test_a_layer_without_an_indexer_does_not_slow_with_its_context(tmp_path):
    rows = [f"b200,glm-5,bf16,fp8,1,64,{tokens},{indexer}" for indexer in (0, 1) for tokens in (4096, 200_000)]
    _, (shared, shared_long, own, own_long) = predicted_us(tmp_path, f"{MODULE},kv_tokens,indexer", *rows)
    assert shared == shared_long < own < own_long


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        (f"{MODULE},kv_tokens", "b200,llama-3.1-8b,bf16,bf16,1,8,512", "has no latent attention"),
        (f"{MODULE},kv_tokens,indexer", "b200,deepseek-v3,bf16,bf16,1,8,512,0", "with an indexer"),
        (f"{MODULE},kv_tokens,indexer", "b200,glm-5,bf16,bf16,1,8,512,2", "column indexer"),
        (f"{MODULE},seq_tokens", "h100,glm-5,nvfp4,bf16,1,8,512", "cannot multiply nvfp4"),
        (DELTA, "b200,chunk_kda,decode,1,1,8,128,4", "chunk_kda is a kernel of prefill"),
        (DELTA, "b200,chunk_gla,prefill,1,1,8,128,4", "unknown kernel 'chunk_gla'"),
    ],
)
def test_a_row_that_names_no_such_kernel_is_refused(tmp_path, header, row, cause):
    with pytest.raises(InputError, match=cause):
        predicted_us(tmp_path, header, row)


def test_b300_rows_give_blackwell_ultra_constants_that_rubin_takes(tmp_path):
    header = TABLES["dsa_kernels"][0]
    shapes = [f"indexer_logits,64,1,{new},{past}" for new, past in product([8, 512, 8192], [4096, 65536, MILLION])]
    _, ours = predicted_us(tmp_path, header, *(f"b300,{shape}" for shape in shapes))
    slower = (f"b300,{shape},{1.5 * time}" for shape, time in zip(shapes, ours, strict=True))
    (tmp_path / "mine.csv").write_text("\n".join([f"{header},latency_us", *slower]))

    fitted = calibrate(tmp_path / "mine.csv", folds=1)
    assert fitted.errors["dsa_kernels"]["latency_us"].median < 0.02
    before, after = load_calibration(None), Calibration(fitted.calibration)
    assert after.get(IndexScores, "rubin") == after.get(IndexScores, "blackwell-ultra")
    assert after.get(IndexScores, "rubin") != before.get(IndexScores, "rubin")
    assert after.get(IndexScores, "blackwell") == before.get(IndexScores, "blackwell")


def test_rubin_takes_its_nearest_ancestors_constants_and_says_whose():
    def owners(*names):
        return {name: {"software_us": place + 1.0} for place, name in enumerate(names)}

    constants = {
        "scan_prefill.gated_delta": owners("hopper", "blackwell", "blackwell-ultra"),
        "scan_prefill.kimi_delta": owners("hopper", "blackwell"),
        "index_scores": owners("hopper"),
    }
    calibration = Calibration(CalibrationFile(constants=constants))
    taken = [calibration.get(ScanPrefill, "rubin", rule) for rule in (GATED_DELTA, KIMI_DELTA, MAMBA)]
    assert [each.software_us for each in taken] == [3, 2, ScanPrefill().software_us]
    assert calibration.get(IndexScores, "rubin").software_us == 1
    assert calibration.notes() == [
        "No rubin GPU was measured for scan_prefill.gated_delta; it inherits blackwell-ultra's constants.",
        "No rubin GPU was measured for scan_prefill.kimi_delta; it inherits blackwell's constants, "
        "since none were fitted for blackwell-ultra.",
        "No rubin GPU was measured for index_scores; it inherits hopper's constants, "
        "since none were fitted for blackwell-ultra or blackwell.",
        "Assumed, not fitted: the constants of scan_prefill.mamba.",
    ]


@pytest.mark.parametrize("kind", [name for name in TABLES if name not in ("mla_bmm", "quantise")])
def test_the_shipped_constants_meet_the_measured_layers(shared, tmp_path, kind):
    header, *rows = (shared / "measured" / "layers" / f"{kind}.csv").read_text().splitlines()
    (tmp_path / "some.csv").write_text("\n".join([header, *rows[::23]]))
    result = predict(tmp_path / "some.csv", models=[shared / "models", shared / "more_models"])
    assert result.answered == result.rows
    assert result.errors["latency_us"].median < 0.12
    assert result.errors["latency_us"].p90 < 0.35
