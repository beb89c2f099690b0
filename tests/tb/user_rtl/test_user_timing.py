"""What `characterize` makes of a user's core or cell: its sustained rate, and the array that it stands for."""

from pathlib import Path

import pytest

from bit2rack import characterize, generate
from bit2rack.common.blocks_file import load_blocks, shipped_blocks
from bit2rack.common.presets import Design
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.regression.array_size import sized

ONE_CELL = ["tensor_core.rows=1", "tensor_core.cols=1"]
TF32_CELL = [*ONE_CELL, "tensor_core.family=tf32"]
SHIPPED = shipped_blocks("rubin").blocks["tensor_core"]

# Our TF32 cell behind a queue of DEPTH beats. Each of its 8 accumulators takes a step only every 40 cycles.
SLOW_LOOP = """module slow_loop(input clk, rst, s_axis_tvalid, s_axis_tlast, m_axis_tready, input [551:0] s_axis_tdata,
  input [2:0] s_axis_tid, output s_axis_tready, m_axis_tvalid, output [31:0] m_axis_tdata, output [2:0] m_axis_tid);
  reg [555:0] queue [0:DEPTH-1];
  integer free_at [0:7];
  integer now, head, tail, n;
  wire [555:0] next = head < tail ? queue[head % DEPTH] : 0;
  wire [2:0] id = next[554:552];
  wire ready;
  wire valid = head < tail && now >= free_at[id];
  assign s_axis_tready = tail - head < DEPTH;
  bit2rack_tensor_core core(.*, .s_axis_tvalid(valid), .s_axis_tready(ready), .s_axis_tdata(next[551:0]),
    .s_axis_tid(id), .s_axis_tlast(next[555]));
  always @(posedge clk) begin
    now <= now + 1;
    if (s_axis_tvalid && s_axis_tready) begin
      queue[tail % DEPTH] <= {s_axis_tlast, s_axis_tid, s_axis_tdata}; tail <= tail + 1;
    end
    if (valid && ready) begin
      head <= head + 1;
      if (!next[555]) free_at[id] <= now + 40;
    end
    if (rst) begin
      {now, head, tail} <= 0;
      for (n = 0; n < 8; n = n + 1) free_at[n] <= 0;
    end
  end
endmodule
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ours_as_a_users(block, overrides):
    generated = generate(block, "ours", overrides=overrides)
    return {"rtl": generated.files, "top": generated.top, "overrides": overrides}


def slow_loop(depth):
    """The arguments of `characterize` for that design."""
    Path("slow.sv").write_text(SLOW_LOOP.replace("DEPTH", str(depth)))
    files = [*ours_as_a_users("tensor_core", TF32_CELL)["rtl"], "slow.sv"]
    pairs = [*(("--rtl", path) for path in files), *(("--set", setting) for setting in TF32_CELL)]
    return ["tensor_core", "--top", "slow_loop", "-o", "blocks.json", *(word for pair in pairs for word in pair)]


@pytest.mark.parametrize("depth", [2, pytest.param(4096, marks=pytest.mark.signoff)])
def test_a_cell_with_a_slow_loop_slows_its_own_build_of_the_whole_array(cli, depth):
    """The deep queue takes the whole probe at a beat a cycle."""
    answer = cli("characterize", *slow_loop(depth))
    assert "Your 1 x 1 tensor_core is scaled to the preset's 8 x 8 array" in answer.out
    assert "tf32_macs_per_cycle = 1.6;" in answer.out
    assert answer.err.count("measured") == 1
    blocks = load_blocks("blocks.json")
    core = blocks.blocks["tensor_core"]
    assert core.rates == SHIPPED.rates | {"tf32_macs_per_cycle": 512 * 8 / 40}
    assert core.cycles == SHIPPED.cycles | {"tf32_accumulator_loop": 40, "tf32_latency": 25}
    assert (core.latency_cycles, core.initiation_interval_cycles) == (25, 5)
    assert (core.sizing, core.scaled_from) == ("scaled_to_preset", {"rows": 1, "cols": 1})
    assert core.parameters == SHIPPED.parameters | {"family": "tf32"}
    assert blocks.overrides == {"tensor_core.family": "tf32"}


@pytest.mark.signoff
def test_with_full_size_a_cell_is_the_whole_array(cli):
    assert "another size, 1 x 1" in cli("characterize", *slow_loop(2), "--full-size").out
    core = load_blocks("blocks.json").blocks["tensor_core"]
    assert core.rates == {name: rate / 64 for name, rate in SHIPPED.rates.items()} | {"tf32_macs_per_cycle": 1.6}
    assert (core.sizing, core.scaled_from, core.user_rtl.rates) == ("another_size", None, None)


@pytest.mark.signoff
def test_k_is_never_scaled_and_a_setting_reaches_the_builds_that_were_not_supplied():
    notes, settings = [], [*ONE_CELL, "tensor_core.k_fp4=64", "tensor_core.k_tf32=16"]
    design = ours_as_a_users("tensor_core", settings)
    core = characterize("tensor_core", progress=notes.append, **design).blocks["tensor_core"]
    assert notes == ["measured bit2rack_tensor_core as tensor_core fp4", "measured tensor_core tf32"]
    assert core.rates == SHIPPED.rates | {"fp4_macs_per_cycle": 4096, "tf32_macs_per_cycle": 1024}
    one_block, two_blocks = {"fp4_latency": 24, "fp4_accumulator_loop": 7}, {"tf32_latency": 30}
    assert core.cycles == SHIPPED.cycles | one_block | two_blocks | {"tf32_accumulator_loop": 13}
    assert core.user_rtl.build == {"family": "fp4", "sparse": False}


@pytest.mark.signoff
def test_a_mac_keeps_the_figures_of_one_cell():
    notes, design = [], ours_as_a_users("nvfp4_mac", ["nvfp4_mac.k=64"])
    (mac,) = characterize("nvfp4_mac", full_size=True, progress=notes.append, **design).blocks.values()
    assert (mac.sizing, mac.rates, mac.latency_cycles) == ("one_cell", {"macs_per_cycle": 64}, 10)
    assert "--full-size has no effect" in notes[0]


@pytest.mark.parametrize(
    ("preset", "size", "is_users", "full_size", "sizing", "real_size"),
    [
        ("rubin", (4, 8), True, False, "scaled_to_preset", (8, 8)),
        ("hopper", (2, 2), True, False, "scaled_to_preset", (8, 4)),
        ("rubin", (4, 8), True, True, "another_size", (4, 8)),
        ("rubin", (4, 8), False, False, "another_size", (4, 8)),
        ("rubin", (16, 1), True, False, "another_size", (16, 1)),
        ("hopper", (8, 8), True, False, "another_size", (8, 8)),
        ("rubin", (8, 8), True, False, None, (8, 8)),
    ],
)
def test_what_a_size_stands_for(preset, size, is_users, full_size, sizing, real_size):
    given = Design.of(preset, {"tensor_core.rows": size[0], "tensor_core.cols": size[1], "tensor_core.k_tf32": 16})
    found = sized(BENCHES["tensor_core"], given, is_users=is_users, full_size=full_size)
    core = found.design.parameters("tensor_core")
    assert (found.sizing, (core.rows, core.cols), core.k_tf32) == (sizing, real_size, 16)
