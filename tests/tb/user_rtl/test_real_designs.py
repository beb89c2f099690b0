"""Designs as other teams write them: their memory files, resets, handshakes, port types and messages."""

from pathlib import Path

import pytest

from bit2rack import InputError, characterize, mutate, synth, verify

TINY = ["sparse_decompressor.lanes=4", "sparse_decompressor.format=e4m3"]
# What a decompressor of four bytes computes: {last, error, values}.
FUNCTION = """function automatic [33:0] expand(input [15:0] values, input [3:0] places, input last);
    reg [31:0] dense;
    dense = values[7:0] << 8 * places[1:0] | values[15:8] << 8 * places[3:2];
    expand = {last, places[1:0] < places[3:2] ? {1'b0, dense} : {1'b1, 32'd0}};
  endfunction"""
PIPELINE = f"""module mine(input clk, rst, en, go, input [15:0] values, input [3:0] places, input last,
  output idle, done, output [31:0] dense, output error, row_end);
  {FUNCTION}
  reg [33:0] first, second, third;
  reg [2:0] valid;
  assign {{done, row_end, error, dense}} = {{valid[2], third}};
  assign idle = !valid[0];
  always @(posedge clk) begin
    if (en) {{first, second, third}} <= {{expand(values, places, last), first, second}};
    if (en) valid <= {{valid[1:0], go}};
    if (rst) valid <= 0;
    // EXTRA
  end
  // OUTSIDE
endmodule
"""
DATA = {
    "values": '"s_axis.values"', "places": '"s_axis.metadata"', "last": '"s_axis_tlast"',
    "dense": '"m_axis.values"', "error": '"m_axis.error"', "row_end": '"m_axis_tlast"',
}  # fmt: skip
VALIDS = {"go": '"s_axis_tvalid"', "done": '"m_axis_tvalid"'}
STYLES = {
    "valid": ('handshake = "valid"', VALIDS | {"en": 1}),
    "enable": ('handshake = "enable"', VALIDS | {"en": '"enable"'}),
    "enable and latency": ('handshake = "enable"\nlatency = 3', {"go": 0, "en": '"enable"'}),
    "latency": ('handshake = "none"\nlatency = 3', {"go": 0, "en": 1}),
    "interval": ('handshake = "none"\nlatency = 3\ninterval = 4', {"go": 0, "en": 1}),
    "busy": (
        'handshake = "valid"',
        {"go": '"s_axis_tvalid"', "done": VALIDS["done"], "idle": '"s_axis_tready"', "en": 1},
    ),
}
STALLS = "random_idle_random_stall_bursts,reset*"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mine(style="valid", *edits, source=PIPELINE, pipeline=None, **ports):
    for old, new in [*edits, *[("{valid[1:0], go}", "{valid[1:0], go && idle}")] * (style == "busy")]:
        assert old in source
        source = source.replace(old, new)
    Path("src").mkdir(exist_ok=True)
    Path("src/mine.sv").write_text(source)
    lines = [f"{name} = {to}" for name, to in (DATA | STYLES[style][1] | ports).items() if to is not None]
    Path("map.toml").write_text("\n".join(["version = 1\n[pipeline]", pipeline or STYLES[style][0], "[ports]", *lines]))
    return {"rtl": "src/mine.sv", "top": "mine", "port_map": "map.toml", "overrides": TINY}


def run_of(design, test="directed", sim="icarus", **options):
    (run,) = verify("sparse_decompressor", test=test, sim=sim, **design, **options).runs
    return run


@pytest.mark.parametrize("style", STYLES)
def test_each_kind_of_pipeline_passes_under_stalls_and_resets(style):
    assert run_of(mine(style), STALLS).failure is None


@pytest.mark.signoff
@pytest.mark.parametrize("style", STYLES)
def test_each_kind_passes_every_test_on_both_simulators(style):
    assert [run.failure for run in verify("sparse_decompressor", **mine(style)).runs] == [None, None]


@pytest.mark.parametrize(
    ("style", "interval"),
    [
        ("interval", 4),
        *(pytest.param(*each, marks=pytest.mark.signoff) for each in [("valid", 1), ("enable", 1), ("busy", 2)]),
    ],
)
def test_the_adapter_adds_no_cycle(style, interval):
    timing = characterize("sparse_decompressor", **mine(style)).blocks["sparse_decompressor"]
    assert (timing.latency_cycles, timing.initiation_interval_cycles) == (3, interval)


@pytest.mark.parametrize(
    ("style", "changes", "message"),
    [
        ("enable", [("if (en) {first", "{first")], "differs"),
        ("valid", [("{valid[1:0], go}", "{valid[1:0], go || valid[2] && first[33]}")], "on m_axis"),
        ("enable", [("// EXTRA", "if (go) first <= expand(values, places, last);")], "differs"),
        ("latency", [("{valid[2], third}", "{valid[2], second}")], "differs"),
    ],
)
def test_the_adapter_hides_no_fault(style, changes, message):
    assert message in run_of(mine(style, *changes), STALLS).failure


@pytest.mark.parametrize(
    ("style", "changes", "message"),
    [
        ("valid", {"pipeline": 'handshake = "ready"'}, "no port for s_axis_tready.*set `handshake` under"),
        ("valid", {"pipeline": 'handshake = "valid"\nlatency = 3'}, "latency has no effect"),
        ("valid", {"pipeline": 'handshake = "none"'}, "give the latency"),
        ("valid", {"pipeline": 'handshake = "none"\nlatency = 3'}, "has a port for m_axis_tvalid"),
        ("valid", {"en": '"enable"'}, 'needs handshake = "enable"'),
        ("valid", {"en": '"m_axis_tready"'}, 'needs handshake = "ready"'),
        ("enable", {"en": 1}, "no port for enable"),
        ("valid", {"values": None, '"values[7:0]"': '"s_axis.values[0]"'}, r"no port for s_axis\.values"),
        ("valid", {'"values[3]"': 0}, "joins some bits of port values.3. of mine twice"),
        ("valid", {'"values[16]"': 0}, "its indices are 0 to 15"),
        ("valid", {"places.x": 0, "places": None}, "places is no packed struct"),
        ("valid", {"places": '{ signal = "s_axis.metadata", codes = { a = 1 } }'}, "selects no format and no mode"),
    ],
)
def test_a_port_map_that_contradicts_itself_is_refused(style, changes, message):
    with pytest.raises(InputError, match=message):
        run_of(mine(style, **changes))


def test_only_a_plain_pipeline_is_adapted():
    with pytest.raises(InputError, match="tma is no plain pipeline"):
        verify("tma", **mine() | {"overrides": ()})


def test_a_slow_reset_is_hinted_at_and_can_be_given():
    chain = "reg [2:0] valid; reg [1:0] late; always @(posedge clk) late <= {late[0], rst};"
    design = mine("valid", ("reg [2:0] valid;", chain), ("if (rst) valid", "if (late[1] && rst) valid"))
    assert "is X at bit 0 (this is just after reset; if the design" in run_of(design).failure
    run = run_of(design, STALLS, reset_cycles=3)
    assert run.failure is None and "--reset-cycles 3" in run.rerun


TYPED = f"""package types;
  typedef enum logic {{MORE, LAST}} last_t;
  typedef struct packed {{ logic [3:0] places; logic [1:0] spare; last_t last; }} side_t;
  typedef struct packed {{ logic error, row_end; }} flags_t;
endpackage
module mine(input logic signed [7:0] values [1:0], input types::side_t side, input types::last_t unused,
  output logic [7:0] dense [4], output types::flags_t flags);
  {FUNCTION}
  wire [33:0] result = expand({{values[1], values[0]}}, side.places, side.last) ^ side.spare ^ 2;
  assign flags = {{result[32], result[33]}};
  for (genvar i = 0; i < 4; i++) assign dense[i] = result[8 * i +: 8];
endmodule
"""


@pytest.mark.parametrize("sim", ["icarus", pytest.param("verilator", marks=pytest.mark.signoff)])
def test_unpacked_arrays_structs_and_enums_join_by_element_and_member(sim):
    ports = dict.fromkeys(["go", "en", "places", "last", "error", "row_end"]) | {"unused": 1, "side.spare": 2}
    ports |= {"side.places": DATA["places"], '"side.last"': DATA["last"]}
    ports |= {"flags.error": DATA["error"], "flags.row_end": DATA["row_end"]}
    design = {"source": TYPED, "pipeline": 'handshake = "none"\nlatency = 0'}
    assert run_of(mine("latency", **design, **ports), STALLS, sim).failure is None
    with pytest.raises(InputError, match=r"nothing drives input side\.spare of mine"):
        run_of(mine("latency", **design, **ports | {"side.spare": None}))


def test_an_interface_is_refused_by_name():
    source = "interface bus; logic a; endinterface module mine(bus link); endmodule"
    with pytest.raises(InputError, match="port link of mine is an interface"):
        run_of(mine(source=source), sim="verilator")


# Each instance gives the word of its own file, and the two must cancel.
ROM = """`define LOAD(file, memory) initial if (file != "") $readmemh(file, \\
  memory);
module rom #(parameter FILE = "") (output [31:0] word);
  reg [31:0] words [0:0];
  `LOAD(FILE, words)
  assign word = words[0];
endmodule
"""


def with_roms(second='{"../data", "/second one.hex"}'):
    Path("data").mkdir(exist_ok=True)
    instances = f'wire [31:0] x, y; rom #("first.hex") a(x); rom #({second}) b(y); rom unloaded();'
    edits = [
        ("reg [2:0] valid;", f"reg [2:0] valid; {instances}"),
        ("{valid[2], third}", "{valid[2], third ^ {x + y}}"),
    ]
    design = mine("valid", *edits, source=ROM + PIPELINE)
    Path("src/first.hex").write_text("00000005")
    Path("data/second one.hex").write_bytes("// minus five\r\nfffffffb\r\n".encode("utf-8-sig"))
    return design


@pytest.mark.parametrize("sim", ["icarus", pytest.param("verilator", marks=pytest.mark.signoff)])
def test_memory_files_travel_and_a_changed_one_is_simulated_again(sim):
    design = with_roms(f'"{Path("data/second one.hex").absolute()}"')
    assert run_of(design, sim=sim, resume=True).passed
    Path("data/second one.hex").write_text("fffffffa")
    assert "differs" in run_of(design, sim=sim, resume=True).failure


def test_a_memory_file_may_have_a_computed_name_and_a_missing_one_is_named():
    design = with_roms()
    assert run_of(design).passed
    Path("src/first.hex").unlink()
    with pytest.raises(InputError, match=r"src/mine.sv:1 reads first.hex into a memory, but there is no such file"):
        run_of(design)


@pytest.mark.parametrize("sim", ["icarus", pytest.param("verilator", marks=pytest.mark.signoff)])
def test_a_file_whose_name_is_not_constant_is_named_when_it_cannot_be_read(sim):
    late = 'reg [7:0] m [0:0]; reg [79:0] name; initial begin name = "late_1.hex"; $readmemh(name, m); end'
    result = verify("sparse_decompressor", sim=sim, test="directed", resume=True, **mine("valid", ("// OUTSIDE", late)))
    assert "could not read late_1.hex" in result.runs[0].failure
    assert "--resume keeps no result of mine" in result.notes[0]


@pytest.mark.parametrize("sim", ["icarus", pytest.param("verilator", marks=pytest.mark.signoff)])
def test_a_run_keeps_its_logs_and_a_printed_word_fails_nothing(sim):
    prints = '$display("ERROR count: 0"); $display("ERROR: none"); $display("%%Error flag low, FATAL too");'
    design = mine("valid", ("// EXTRA", f"if (go === 1) begin {prints} end"))
    result = verify("sparse_decompressor", sim=sim, test="directed", logs="my logs", **design)
    (run,) = result.runs
    assert run.passed and 'mine printed "ERROR count: 0"' in result.notes[0]
    assert run.log.parent == Path("my logs").absolute() and "ERROR: none" in run.log.read_text()
    lines = run.transaction_log.read_text().splitlines()
    assert (
        sum(" m_axis values=[" in line for line in lines) == sum(" s_axis " in line for line in lines) == run.compared
    )


def test_defines_folders_and_flags_reach_the_compiler(cli):
    Path("inc").mkdir()
    Path("inc/one.svh").write_text("`define ONE `FROM_FLAG\n")
    mine(
        "valid",
        ("module mine", '`include "one.svh"\nmodule mine'),
        ("{valid[2], third}", "{valid[`TWO * `ONE], third}"),
    )
    options = ["--rtl", "src/mine.sv", "--top", "mine", "--port-map", "map.toml", "--set", TINY[0], "--set", TINY[1]]
    options += ["--include-dir", "inc", "--define", "TWO=2", "--sim", "icarus", "--test", "directed", "--json"]
    cli("verify", "sparse_decompressor", *options).assert_refused("src/mine.sv")
    done = cli("verify", "sparse_decompressor", *options, "--icarus-flag", "-DFROM_FLAG=1", "--verilator-flag", "-O3")
    assert done.status == 0 and Path(done.json["runs"][0]["log"]).is_file()
    assert done.json["notes"] == ["--verilator-flag has no effect, since your sources do not go to Verilator."]


@pytest.mark.parametrize(
    ("source", "options"), [("rom.sv", []), ("two_flop.sv", ["--reset-cycles", 4]), ("files.f", [])]
)
@pytest.mark.parametrize("sim", ["icarus", pytest.param("verilator", marks=pytest.mark.signoff)])
def test_the_reference_cases(cli, shared, source, options, sim):
    options = [*options, "--set", "sparse_compressor.lanes=4", "--set", "sparse_compressor.format=bf16", "--sim", sim]
    rtl = ["--rtl", shared / "cases/rtl/compressor" / source, "--top", "pick2"]
    assert (
        cli("verify", "sparse_compressor", *rtl, *options, "--test", "*" if sim == "verilator" else "reset*").status
        == 0
    )


def test_an_include_whose_name_macros_build_travels_and_is_in_the_key():
    Path("inc").mkdir()
    Path("inc/last.svh").write_text("`define LAST 2\n")
    built = '`define STRING(x) `"x`"\n`include `STRING(`FOLDER/last.svh)\nmodule mine'
    design = mine("valid", ("module mine", built), ("{valid[2], third}", "{valid[`LAST], third}"))
    assert run_of(design, defines={"FOLDER": "inc"}).passed
    Path("inc/last.svh").write_text("`define LAST 1\n")
    assert not run_of(design, defines={"FOLDER": "inc"}).passed


@pytest.mark.parametrize(
    "reads",
    [
        'string name = "good.hex"; initial begin name = "bad.hex"; $readmemh(name, m); end',
        'string name = "good.hex"; initial if ($value$plusargs("F=%s", name)) $readmemh(name, m);',
        'integer file; initial file = $fopen("good.hex", "r");',
    ],
)
def test_a_file_that_cannot_be_known_is_not_guessed_and_no_result_is_kept(reads):
    Path("good.hex").write_text("0")
    design = mine("valid", ("// OUTSIDE", f"reg [7:0] m [0:0]; {reads}"))
    with pytest.raises(InputError, match="a file that does not travel"):
        run_of(design, scheduler="unused")


def test_a_simulators_own_define_chooses_the_memory_file_and_its_sources_are_refused():
    rom = '`ifndef ROM\n`define ROM "good.hex"\n`endif\nreg [7:0] m [0:0]; initial $readmemh(`ROM, m);'
    Path("good.hex").write_text("0")
    design = mine("valid", ("// OUTSIDE", rom))
    with pytest.raises(InputError, match=r"reads gone\.hex"):
        run_of(design, icarus_flags='-DROM="gone.hex"')
    with pytest.raises(InputError, match="use --rtl"):
        run_of(design, icarus_flags=["-y", "lib"])


def test_a_real_error_fails_whatever_its_message_holds():
    run = run_of(mine("valid", ("// EXTRA", 'if (go === 1) $error("\\nERROR: reserved\\nINFO: more");')))
    assert "src/mine.sv:16: ERROR: reserved INFO: more" in run.failure


def test_one_enable_drives_every_stages_and_an_enum_parameter_is_named():
    package = "package kinds; typedef enum logic [1:0] {OFF, ON} use_t; endpackage\n"
    edits = [
        (
            "mine(input clk, rst, en,",
            "mine #(parameter kinds::use_t USE = kinds::OFF) (input [2:0] ens, input clk, rst,",
        )
    ]
    edits += [("reg [2:0] valid;", "reg [2:0] valid; wire en = &ens && USE == kinds::ON;")]
    design = mine("enable", *edits, source=package + PIPELINE, en=None, ens='"enable"')
    text = Path("map.toml").read_text()
    Path("map.toml").write_text(f'{text}\n[parameters]\nUSE = "kinds::ON"')
    assert run_of(design, STALLS).failure is None
    Path("map.toml").write_text(f'{text}\n[parameters]\nUSE = "ON"')
    with pytest.raises(InputError, match="as one of kinds::OFF, kinds::ON"):
        run_of(design)


@pytest.mark.signoff
def test_yosys_takes_a_write_to_a_variable_part_of_a_vector():
    shifts = "dense = values[7:0] << 8 * places[1:0] | values[15:8] << 8 * places[3:2];"
    parts = "dense = 0; dense[8 * places[1:0] +: 8] = values[7:0]; dense[8 * places[3:2] +: 8] = values[15:8];"
    design = mine("valid", (shifts, parts), ("// EXTRA", 'if (go && !en) $error("never");'))
    assert synth("sparse_decompressor", **design).flip_flops > 90
    assert synth("sparse_decompressor", asic=True, **design).energy.compared > 0
    assert mutate("sparse_decompressor", count=6, prove_seconds=1, **design).killed >= 3


def test_synthesis_names_the_line_that_stops_it():
    for outside, message in [('if (1) $error("too wide");', "too wide"), ("absent u();", "absent")]:
        with pytest.raises(InputError, match=rf"src/mine.sv:18:.*{message}"):
            synth("sparse_decompressor", **mine("valid", ("// OUTSIDE", outside)))


@pytest.mark.parametrize("process", ["always_latch if (clk)", "always @(negedge clk)"])
def test_a_latch_or_a_falling_edge_is_refused_where_it_would_be_misread(process):
    edits = [("assign {done, row_end", f"reg late; {process} late <= valid[2]; assign {{done, row_end")]
    with pytest.raises(InputError, match="a latch or a falling clock edge"):
        mutate("sparse_decompressor", **mine("valid", *edits, ("{valid[2], third}", "{late, third}")))
