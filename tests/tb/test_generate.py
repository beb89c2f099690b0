import re
import struct
import subprocess
from pathlib import Path

import pytest

from bit2rack import generate
from bit2rack.common.presets import overrides_for
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.env.bench import Bench
from bit2rack.tb.sim.tools import find_tool

NEED_A_PEER = [name for name, bench in BENCHES.items() if bench.peer is not Bench.peer]
AXI4_STREAM = r"[sm]_axis(_\w+)?_t(valid|ready|data|id|last)"
AXI4 = r"m_axi_((ar|r|aw|w|b)(valid|ready)|a[rw](addr|len|size|burst|id)|[rw](data|last)|wstrb|[rb](resp|id))"


def everyday(block, folder, **options):
    """The size that the benches build, so the Verilog comes from the cache."""
    return generate(block, folder, overrides=overrides_for(block, BENCHES[block].small), **options)


def run(tool, program, *arguments, folder):
    found = find_tool(tool)
    command = [found.path.with_name(program), *arguments]
    return subprocess.run(command, cwd=folder, env=found.environment(), capture_output=True, text=True)


def lint(result, *more):
    arguments = ["--lint-only", "-Wall", result.waivers, "-F", result.file_list, *more]
    return run("verilator", "verilator", *arguments, folder=result.core.parent.parent)


def simulate(result):
    folder = result.core.parent
    built = run("icarus", "iverilog", "-g2005", "-o", "tb", "-f", result.file_list, result.testbench, folder=folder)
    assert (built.returncode, built.stderr) == (0, "")
    return run("icarus", "vvp", "tb", folder=folder)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


@pytest.mark.parametrize("block", BENCHES)
def test_a_block_lints_and_has_axi_ports_commented_modules_plain_names_and_no_initial_values(tmp_path, block):
    result = everyday(block, tmp_path)
    linted = lint(result)
    assert (linted.returncode, linted.stderr) == (0, "")
    text = result.files[0].read_text()
    modules = re.findall(r"^(.*)\nmodule (\S+) \(", text, re.MULTILINE)
    assert len(modules) == text.count("endmodule") > 0
    assert all(above.startswith("// ") and name.startswith(result.top) for above, name in modules)
    ports = re.findall(r"(\w+),?\n", re.search(rf"module {result.top} \((.*?)\);", text, re.DOTALL)[1])
    assert ports[:2] == ["clk", "rst"]
    assert all(re.fullmatch(f"{AXI4_STREAM}|{AXI4}" if block == "sm" else AXI4_STREAM, port) for port in ports[2:])
    code = re.sub("//.*", "", text)
    assert not re.search(r"\binitial\b|\breg\b.*=|\$readmem|\(\*", code)
    assert not re.search(r"\\|\b_\d+_\b|lint_off", code)


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ("wire idle = clk;", "UNUSEDSIGNAL"),
        ("wire [1:0] unused_narrow = s_axis_tdata;", "WIDTHTRUNC"),
        ("wire [8:0] unused_wide = s_axis_tdata[1:0];", "WIDTHEXPAND"),
    ],
)
def test_the_waivers_let_a_fault_through_to_the_lint(tmp_path, fault, warning):
    result = everyday("sparse_decompressor", tmp_path)
    edit(result.files[0], "endmodule", f"{fault}\nendmodule")
    linted = lint(result)
    assert linted.returncode and f"%Warning-{warning}" in linted.stderr


def test_two_configurations_share_a_design_and_the_waivers_leave_its_own_file_alone(tmp_path):
    narrow = generate("sparse_decompressor", tmp_path, prefix="narrow", overrides=["sparse_decompressor.lanes=8"])
    wide = generate("sparse_decompressor", tmp_path, prefix="wide")
    assert (narrow.top, wide.top) == ("narrow_sparse_decompressor", "wide_sparse_decompressor")
    both = [wide.waivers, *wide.files, "-Wno-MULTITOP"]
    assert lint(narrow, *both).returncode == 0
    (tmp_path / "chip.v").write_text("module mine(input [1:0] a, output b);\n  assign b = a[0];\nendmodule\n")
    warnings = re.findall(r"%Warning-(\w+): \S*chip.v", lint(narrow, *both, tmp_path / "chip.v").stderr)
    assert {"DECLFILENAME", "UNUSEDSIGNAL"} <= set(warnings)


@pytest.mark.parametrize("block", [block for block in BENCHES if block not in NEED_A_PEER])
def test_the_testbench_passes_on_the_golden_vectors(tmp_path, block):
    done = simulate(everyday(block, tmp_path, vectors=2, seed=3))
    assert done.returncode == 0 and re.search(r"PASS: [1-9]\d* beats on m_axis", done.stdout), done.stdout


def flip_a_bit(path):
    *rest, last = path.read_text().splitlines()
    path.write_text("\n".join([*rest, f"{int(last, 16) ^ 1:0{len(last)}x}\n"]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: flip_a_bit(result.vectors[1]), "m_axis beat 4 is"),
        (lambda result: result.vectors[1].unlink(), "m_axis beat 0 is"),
        (lambda result: edit(result.testbench, "S_AXIS_BEATS = 5", "S_AXIS_BEATS = 4"), "stopped after 4 of 5"),
        (lambda result: edit(result.testbench, "M_AXIS_BEATS = 5", "M_AXIS_BEATS = 4"), "more beats than expected"),
        (lambda result: edit(result.testbench, ".rst(rst)", ".rst(1'b0)"), "a handshake is X"),
    ],
)
def test_the_testbench_fails(tmp_path, spoil, message):
    result = everyday("sparse_decompressor", tmp_path, vectors=5)
    spoil(result)
    done = simulate(result)
    assert done.returncode and message in done.stdout and "PASS" not in done.stdout


def test_the_layout_in_a_vector_file_finds_the_fields(tmp_path):
    inputs, outputs = (path.read_text() for path in everyday("exp_unit", tmp_path, vectors=40).vectors)

    def field(text, name):
        high, low = map(int, re.search(rf"word\[(\d+):(\d+)\] +{name}\b", text).groups())
        return [int(word, 16) % (2 << high) >> low for word in re.findall(r"^\w+$", text, re.MULTILINE)]

    def first_lane(word):
        return struct.unpack("<f", struct.pack("<I", word % 2**32))[0]

    beats = zip(field(inputs, "format"), field(inputs, "x"), field(outputs, "y"), strict=True)
    cases = [(first_lane(x), first_lane(y)) for fmt, x, y in beats if fmt == 0 and abs(first_lane(x)) < 100]
    assert len(cases) > 3
    assert [y for _, y in cases] == pytest.approx([2**x for x, _ in cases], rel=1e-6, abs=0)


def test_vectors_follow_the_seed_and_files_stay_the_sources(cli, tmp_path):
    def written(seed):
        result = cli("generate", "sparse_decompressor", "-o", tmp_path, "--vectors", 3, "--seed", seed, "--json").json
        assert result["files"] == [str(tmp_path / "bit2rack_sparse_decompressor.v")]
        named = set(re.findall(r"bit2rack_\w+\.\w+", Path(result["core"]).read_text()))
        assert named == {path.name for path in tmp_path.iterdir() if path.suffix not in (".core", ".f")}
        return [re.sub("//.*", "", Path(path).read_text()) for path in result["vectors"]]

    assert written(1) == written(1) != written(2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(([block, "--vectors", 5], f"{block} has no fixed vectors") for block in NEED_A_PEER),
        (["exp_unit", "--vectors", 0], "vectors must be from 1"),
        (["exp_unit", "--vectors", 1, "--seed", -1], "--seed must be at least 0"),
        *((["exp_unit", "--prefix", prefix], "--prefix must be") for prefix in ("", "2x", "my ip", "a/b")),
    ],
)
def test_a_refusal_writes_nothing(cli, tmp_path, arguments, cause):
    cli("generate", *arguments, "-o", tmp_path).assert_refused(cause)
    assert not list(tmp_path.iterdir())
