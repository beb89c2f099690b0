import json
import random
from dataclasses import replace

import pytest

import bit2rack
from bit2rack.cli.main import run
from bit2rack.system_model.calibration.tables.training import Training, TrainingRow
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.models.catalog import load_model, model_names
from bit2rack.system_model.models.dtypes import BF16
from bit2rack.system_model.training.flops import flops_per_token
from bit2rack.system_model.training.job import Job, Layout
from bit2rack.system_model.training.memory import memory

LLAMA = {"model": "llama-3.1-70b", "system": "gb200-nvl72", "gpus": 64, "global_batch": 256, "seq": 4096}
DEEPSEEK = {"model": "deepseek-r1", "system": "gb200-nvl72", "gpus": 256, "global_batch": 4096, "pp": 4, "ep": 64}
HEADER = "gpu,gpus,model,precision,global_batch,micro_batch,seq_tokens,tp,pp,cp,vp,ep,fsdp"


def test_flops_by_hand(config_file):
    # A layer: QKV 64 x 96, output 64 x 64, feed-forward 3 x 64 x 128, and 8 keys on average for 8 heads of 8 + 8.
    layer = 64 * 96 + 64 * 64 + 3 * 64 * 128 + 8 * 8 * 16
    assert flops_per_token(load_model(config_file()), 15) == 6 * (2 * layer + 100 * 64)


def test_memory_by_hand(config_file):
    device = Device(load_system("h100"), None, load_calibration(None))
    job = Job(load_model(config_file()), device, BF16, 4, 16, Layout(4))
    params = 2 * (64 * 96 + 64 * 64 + 3 * 64 * 128 + 2 * 64) + 2 * 100 * 64
    # Each branch keeps its norm's input and output; then QKV and attention's output, or gate, up and their product.
    saved = 2 * (2 * 64 + 96 + 64) + 2 * (2 * 64 + 3 * 128) + 100
    assert memory(job) == (2 * params, 2 * params, 12 * params / 4, 16 * 2 * saved)
    selective = memory(replace(job, layout=Layout(4, recompute="selective")))
    assert selective.activations == 16 * 2 * (2 * (64 + 96) + 2 * (64 + 2 * 128) + 100)


@pytest.mark.parametrize("vp", [1, 2, 5])
def test_the_bubble_is_the_textbook_share(vp):
    result = bit2rack.train(**LLAMA, tp=2, pp=4, vp=vp, micro_batch=1)
    once = sum(result.breakdown[name] for name in ("pipeline_bubble", "optimiser", "communication.data_parallel"))
    assert result.micro_batches == 32
    assert result.breakdown["pipeline_bubble"] / (result.step_s - once) == pytest.approx(3 / (vp * 32))


def test_one_micro_batch_crosses_every_stage_in_turn():
    result = bit2rack.train(**LLAMA | {"global_batch": 8}, tp=2, pp=4, vp=5)
    assert result.breakdown["pipeline_bubble"] / result.step_s == pytest.approx(3 / 4, abs=0.05)


def test_recomputation_trades_time_for_memory():
    none, selective, full = (
        bit2rack.train(**LLAMA, tp=2, pp=4, vp=1, micro_batch=1, recompute=each)
        for each in ("none", "selective", "full")
    )
    assert none.step_s < selective.step_s < full.step_s < 1.4 * none.step_s
    assert none.memory_gb["activations"] > selective.memory_gb["activations"] > full.memory_gb["activations"]
    assert full.breakdown["recompute.feed_forward"] == pytest.approx(full.breakdown["forward.feed_forward"])


def test_fsdp_fits_what_copies_do_not():
    with pytest.raises(bit2rack.InputError, match=r"does not fit.*weights 141"):
        bit2rack.train(**LLAMA, tp=1)
    result = bit2rack.train(**LLAMA, fsdp=64)
    assert result.memory_gb["weights"] < 6
    assert result.overlapped_s["communication.fsdp"] > 0
    assert "communication.data_parallel" not in result.breakdown


def test_context_parallelism_splits_a_long_sequence():
    long = LLAMA | {"seq": 131072, "global_batch": 16, "tp": 4, "pp": 2, "vp": 1, "recompute": "full"}
    one, four = (bit2rack.train(**long, cp=cp, micro_batch=1) for cp in (2, 8))
    assert four.memory_gb["activations"] < one.memory_gb["activations"] / 3
    assert four.breakdown["forward.attention"] == pytest.approx(one.breakdown["forward.attention"])
    assert four.breakdown["communication.context_parallel"] > one.breakdown["communication.context_parallel"]


def test_experts_beyond_a_domain_wait_for_the_network():
    inside, beyond = (bit2rack.train(**DEEPSEEK | {"system": name}) for name in ("gb200-nvl72", "b200"))
    name = "communication.expert_parallel"
    assert beyond.breakdown[name] > 3 * inside.breakdown[name]
    assert beyond.bounds[name].startswith("network")


def test_only_unfused_experts_wait_for_the_host():
    assert "host" not in bit2rack.train(**DEEPSEEK, dtype="mxfp8").breakdown
    assert bit2rack.train(**DEEPSEEK, dtype="bf16").breakdown["host"] > 0


@pytest.mark.parametrize("name", model_names())
def test_every_preset_trains_and_stays_under_the_roofline(name):
    result = bit2rack.train(model=name, gpus=512, micro_batch=1, vp=1)
    assert 0 < result.mfu < 1
    assert sum(result.breakdown.values()) == pytest.approx(result.step_s)
    assert result.memory_gb_per_gpu < 288


def test_a_hall_gets_a_layout_and_says_that_it_is_extrapolated():
    result = bit2rack.train(model="llama-3.1-70b", gpus=60000, global_batch=16384)
    layout = result.layout
    assert layout.tp * layout.cp * layout.dp * layout.pp == 60000
    assert result.accuracy.status == "extrapolated"
    assert any("gpus is 60,000" in reason for reason in result.accuracy.reasons)
    assert any("does not divide" in note for note in result.notes)
    assert any("inherits" in note for note in result.notes)


@pytest.mark.parametrize("seed", range(12))
def test_faster_hardware_is_never_slower(seed, system_file):
    draw = random.Random(seed)
    job = draw.choice([LLAMA | {"tp": 2, "pp": 4, "cp": 2}, LLAMA | {"fsdp": 64}, DEEPSEEK])
    job = job | {"system": draw.choice(["gb200-nvl72", "b300"]), "dtype": draw.choice(["bf16", "mxfp8", "nvfp4"])}
    before, gpu = bit2rack.train(**job), load_system(job["system"]).parts.gpu
    kept = {name: getattr(before.layout, name) for name in ("vp", "micro_batch", "recompute")}
    for key in ("clock_ghz", "memory_tb_per_s", "nvlink_gb_per_s", "network_gb_per_s"):
        faster = system_file(f'extends = "{job["system"]}"\n[gpu]\n{key} = {getattr(gpu, key) * draw.uniform(1, 3)}')
        assert bit2rack.train(**job | kept | {"system": faster}).step_s <= before.step_s * (1 + 1e-9), key


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tp": 3}, "does not divide 64 GPUs"),
        ({"tp": 2, "pp": 4, "global_batch": 100}, "does not divide a batch of 100"),
        ({"ep": 8}, "needs experts"),
        ({"tp": 8, "vp": 2}, "pp must be at least 2"),
        ({"pp": 8, "vp": 20}, "exceeds the model's 80 layers"),
        ({"cp": 2, "seq": 4097}, "does not divide a sequence"),
        ({"fsdp": 48}, "fsdp = 48 does not divide"),
        ({"gpus": 1}, "does not fit"),
        ({"gpus": 0}, "gpus must be"),
        ({"recompute": "some"}, "recompute must be one of"),
        ({"dtype": "int4_wo"}, "unknown training dtype"),
        ({"dtype": "nvfp4", "system": "h100"}, "cannot compute in nvfp4"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(bit2rack.InputError, match=message):
        bit2rack.train(**LLAMA | options)


def test_the_command_shows_its_choice(capsys):
    arguments = ["train", "--model", "llama-3.1-70b", "--system", "gb200-nvl72", "--gpus", "64"]
    assert run([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"step_s", "mfu", "breakdown"} <= result.keys()
    assert run(arguments) == 0
    shown = capsys.readouterr().out
    assert f"Step: {result['step_s']:,.3f} s" in shown
    assert f"DP{result['layout']['dp']}" in shown


def test_a_table_row_gets_the_commands_answer(tmp_path):
    (tmp_path / "in.csv").write_text(f"{HEADER}\ngb200,64,llama-3.1-70b,fp8,256,1,4096,2,4,1,5,,\n")
    bit2rack.predict(tmp_path / "in.csv", output=tmp_path / "out.csv")
    predicted = float((tmp_path / "out.csv").read_text().split(",")[-1])
    assert predicted == pytest.approx(bit2rack.train(**LLAMA, tp=2, pp=4, vp=5, micro_batch=1).step_s, rel=1e-5)


def test_releases_differ_in_software_and_share_a_fold():
    fields = {"gpu": "gb200", "gpus": 8, "model": "m", "precision": "fp8", "global_batch": 8, "seq_tokens": 8}
    current = {
        "26.06": True,
        "26.06.01": True,
        "26.1": True,
        "27.02": True,
        None: True,
        "26.04.01": False,
        "25.11": False,
    }
    rows = [TrainingRow(release=release, **fields) for release in current]
    assert {row.release: row.is_current for row in rows} == current
    assert len({Training().fold(row) for row in rows}) == 1
