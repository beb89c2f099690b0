"""A block of a user's own, from a file or from an installed package. Each test edits a copy of the example."""

import os
import py_compile
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bit2rack
from bit2rack.common.presets import BUILT_IN_BLOCKS, Design
from bit2rack.tb.catalog import BENCHES, selected
from bit2rack.tb.mutation.builds import modules_of_other_blocks

EXAMPLE = Path(__file__).parents[3] / "examples" / "amax"
FILE = "my blocks/amax/bench.py"
QUICK = {"sim": "icarus", "test": "directed"}
QUICK_OPTIONS = ["--sim", "icarus", "--test", "directed", "--json"]


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLE, Path(FILE).parent, ignore=shutil.ignore_patterns("__pycache__"))
    path = list(sys.path)
    yield
    assert "amax" not in sys.modules
    assert [entry for entry in sys.path if entry not in path and "site" not in entry] == []


def edit(name, old, new):
    path = Path(FILE).with_name(name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def in_a_new_process(*arguments):
    command = [sys.executable, "-c", "from bit2rack.cli.main import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays the package out as pip would."""

    def with_entry_point(line):
        metadata = tmp_path / "site" / "amax-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: amax\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[bit2rack.blocks]\n{line}\n")
        shutil.copytree(Path(FILE).parent, tmp_path / "site" / "amax")
        monkeypatch.syspath_prepend(tmp_path / "site")

    return with_entry_point


def test_broken_logic_fails_with_a_warm_cache_and_so_does_its_rerun_line(cli):
    verify = ["verify", FILE, *QUICK_OPTIONS, "--set", "amax.lanes=2", "--resume"]
    good = cli(*verify)
    assert (good.status, good.json["compared"]) == (0, 24)
    assert "all of amax is run again" in good.err
    edit("rtl.py", "a > b", "a < b")
    broken = cli(*verify)
    (run,) = broken.json["runs"]
    assert broken.status == 1 and "amax is 0x0, expected 0x1" in run["failure"]
    again = in_a_new_process(*shlex.split(run["rerun"])[1:])
    assert again.returncode == 1 and "amax is 0x0, expected 0x1" in again.stdout


def test_an_edited_golden_model_is_answered_from_no_kept_result_or_measurement():
    assert bit2rack.verify(Path(FILE), **QUICK, resume=True).passed == 1
    assert bit2rack.characterize(FILE).blocks["amax"].latency_cycles == 1
    edit("golden.py", "    return int(", "    return 1 ^ int(")
    assert bit2rack.verify(Path(FILE), **QUICK, resume=True).failed == 1
    with pytest.raises(bit2rack.CheckFailed, match="amax failed while it was measured"):
        bit2rack.characterize(FILE)


@pytest.mark.parametrize(
    "width",
    [
        'int(open("sizes/width.py").read().split("=")[1])',  # a data file that is read while the logic is built
        '__import__("sizes", fromlist=["width"]).width.BITS',  # a module in a bare folder, elsewhere on the path
    ],
    ids=["data", "module"],
)
def test_the_verilog_follows_what_a_part_reads_or_imports(tmp_path, width):
    edit("rtl.py", "class Amax(", f"import sys\nsys.path.append({str(tmp_path)!r})\n\n\nclass Amax(")
    edit("rtl.py", "so_far = Signal(MAGNITUDE_BITS)", f"so_far = Signal({width})")
    Path("sizes").mkdir()
    for bits in (9, 12):
        Path("sizes/width.py").write_text(f"BITS = {bits}")
        assert f"reg [{bits - 1}:0] so_far;" in bit2rack.generate(FILE, "out").files[0].read_text()


def test_an_edited_part_inside_a_part_is_built_anew():
    inner = """
class Inverter(Part):
    def __init__(self):
        super().__init__({"a": In(4), "y": Out(4)}, key=())

    def build(self, m):
        m.d.comb += self.y.eq(self.a + 13)


class Amax("""
    edit("rtl.py", "class Amax(", f"from amaranth.lib.wiring import In, Out\n{inner}")
    use = "m.submodules.inverter = inverter = Inverter(); m.d.comb += inverter.a.eq(beat.x[0])"
    edit("rtl.py", "        (largest,) = candidates", f"        {use}\n        largest = candidates[0] ^ inverter.y")
    assert "a + 4'hd" in bit2rack.generate(FILE, "out").files[0].read_text()
    edit("rtl.py", "self.a + 13", "self.a + 9")
    assert "a + 4'h9" in bit2rack.generate(FILE, "out").files[0].read_text()


def test_modules_that_the_caller_imported_are_read_afresh_and_then_put_back(monkeypatch):
    with monkeypatch.context() as patch:
        patch.syspath_prepend("my blocks")
        before = __import__("amax.rtl").rtl
        edit("rtl.py", 'pipe.reg(largest, "largest")', 'pipe.reg(largest, "renamed")')
        assert "renamed" in bit2rack.generate(FILE, "out").files[0].read_text()
        assert sys.modules["amax.rtl"] is before
    for name in [name for name in sys.modules if name.partition(".")[0] == "amax"]:
        del sys.modules[name]


def loosen(folder, name):
    """The example as plain files that import each other, with no package."""
    shutil.copytree(Path(FILE).parent, folder, ignore=shutil.ignore_patterns("__init__.py"))
    for path in Path(folder).glob("*.py"):
        text = re.sub(r"from amax\.", "from my_", path.read_text())
        path.with_name(f"my_{path.name}").write_text(text.replace('name = "amax"', f'name = "{name}"'))
        path.unlink()
    return Path(folder, "my_bench.py").rename(Path(folder, f"{name}_bench.py"))


def test_plain_files_work_and_two_blocks_never_share_a_helper_by_accident(cli):
    first, second = loosen("one", "first"), loosen("two", "second")
    assert [run.block for run in bit2rack.verify(first, **QUICK).runs if run.passed] == ["first"]
    cli("verify", first, second).assert_refused("both hold the module my_")
    cli("verify", FILE, loosen("three", "amax")).assert_refused("both define a block named amax")


def test_two_blocks_never_share_a_helper_in_a_folder_without_a_package(cli):
    for folder, name in (("one", "first"), ("two", "second")):
        loosen(folder, name)
        Path(folder, "hw").mkdir()
        Path(folder, "hw", "helper.py").write_text("")
    cli("verify", "one/first_bench.py", "two/second_bench.py").assert_refused("both hold the module hw.helper")


def test_a_module_of_the_callers_never_stands_in_for_the_blocks_own(monkeypatch):
    loosen("good", "good")
    broken = loosen("broken", "broken")
    rtl = Path("broken/my_rtl.py")
    rtl.write_text(rtl.read_text().replace('"largest")', '"renamed")'))
    with monkeypatch.context() as patch:
        patch.syspath_prepend("good")
        callers = __import__("my_rtl")
        assert "renamed" in bit2rack.generate(broken, "out").files[0].read_text()
        assert sys.modules["my_rtl"] is callers
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "old", "new"), [("rtl.py", "a > b", "a < b"), ("golden.py", "magnitudes.max(", "magnitudes.min(")]
)
def test_bytecode_never_hides_an_edit_of_the_same_length_and_time(monkeypatch, name, old, new):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    path = Path(FILE).with_name(name)
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    before = path.stat()
    edit(name, old, new)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bit2rack.verify(FILE, **QUICK).failed == 1


def test_one_of_our_parts_is_built_anew_when_the_users_code_shapes_it():
    source = """
from dataclasses import dataclass
from bit2rack.block import by_preset
from bit2rack.tb.benches.sparse_decompressor import bench

@dataclass(frozen=True)
class Sizes:
    lanes: int = 8
    format = "%s"

class Mine(bench.SparseDecompressorBench):
    name = "mine"
    presets = by_preset(Sizes())
"""
    for format, top_bit in (("fp16", 71), ("fp32", 135)):
        Path("mine.py").write_text(source % format)
        assert f"wire [{top_bit}:0] s_axis_tdata" in bit2rack.generate("mine.py", "out").files[0].read_text()


def test_a_part_with_the_name_of_one_of_ours_is_still_mutated():
    edit("rtl.py", "class Amax(", "class Softmax(Part):\n    pass\n\n\nclass Amax(")
    with selected(FILE) as selection:
        left_out = modules_of_other_blocks(selection.only(None))
    assert "softmax" not in left_out and "tma" in left_out


def test_a_fault_in_the_golden_model_is_shown_with_its_type_and_line():
    edit("golden.py", "    return int(", '    return {}["y"] + int(')
    (run,) = bit2rack.verify(FILE, **QUICK).runs
    assert re.search(r"KeyError: 'y' \(golden\.py, line \d+\)", run.failure)


def test_a_clashing_entry_point_stops_no_command_on_another_block(install):
    install("tma = amax.bench:AmaxBench")
    with selected("softmax") as selection:
        assert list(selection.benches) == ["softmax"]


def test_each_built_in_bench_has_the_presets_that_the_table_of_blocks_names():
    assert {name: bench.presets for name, bench in BENCHES.items()} == BUILT_IN_BLOCKS


def test_presets_settings_and_sizes_are_the_blocks_own(cli):
    def lanes(*options):
        text = Path(cli("generate", FILE, "--json", *options).json["files"][0]).read_text()
        assert "SPDX" not in text  # the licence of a user's design is theirs to choose
        return int(re.search(r"lanes=(\d+)", text)[1])

    assert [lanes(), lanes("--preset", "blackwell"), lanes("--set", "amax.lanes=2")] == [8, 4, 2]
    cli("generate", FILE, "--preset", "hopper").assert_refused("the hopper preset has no amax")
    cli("generate", FILE, "--set", "amax.lanes=3").assert_refused("amax.lanes must be 2, 4, 8 or 16")
    cli("generate", FILE, "--set", "amax.lane=2").assert_refused("did you mean 'lanes'")
    cli("generate", "tma", "--set", "amax.lanes=2").assert_refused("unknown block 'amax'")


def test_its_cycles_load_in_the_rack_model_and_change_nothing(cli):
    timing = cli("characterize", FILE, "-o", "blocks.json", "--json").json["blocks"]["amax"]
    assert (timing["rates"], timing["scaled_from"]) == ({"values_per_cycle": 8}, {"lanes": 4})
    plain, given = (bit2rack.estimate(model="llama-3.1-8b", blocks=blocks) for blocks in (None, "blocks.json"))
    assert (given.ttft_ms, given.tpot_ms) == (plain.ttft_ms, plain.tpot_ms)
    (note,) = [note for note in given.notes if "amax" in note]
    assert "unused" in note


@pytest.mark.signoff
def test_it_is_mutated_at_its_own_size_and_a_mutant_can_be_rerun(cli):
    outcome = cli("mutate", FILE, "--count", 4, "--sim", "icarus", "--test", "reset*", "--prove-seconds", 0, "--json")
    block = outcome.json["blocks"]["amax"]
    assert block["parameters"] == [{"lanes": 2}]
    rerun = cli(*shlex.split(block["kills"][0]["rerun"])[1:], "--json")
    assert rerun.json["blocks"]["amax"]["kills"] == block["kills"][:1]


def test_its_proofs_are_run_and_a_block_without_any_is_refused(cli):
    cli("prove", FILE).assert_refused("has no proofs")
    harness = """
from bit2rack.block import Proof

def no_sign(m, properties):
    m.submodules.part = part = Amax(AmaxParameters(lanes=2))
    properties.send_anything(part.i, "i")
    properties.receive_anyhow(part.o, "o")
    properties.prove("no_sign", ~part.o.valid | ~part.o.payload.amax[15])
    properties.cover("a_result", part.o.valid)

class AmaxBench(Bench):
    proofs = [Proof("no_sign", no_sign, "bounded", depth=4)]
"""
    edit("bench.py", "class AmaxBench(Bench):\n", harness)
    assert [(proof.name, proof.passed) for proof in bit2rack.prove(FILE).proofs] == [("no_sign", True)]


def test_a_block_that_was_named_sm_before_ours_keeps_the_name_and_its_cycles_load(cli, install):
    edit("bench.py", 'name = "amax"', 'name = "sm"')
    assert cli("characterize", FILE, "--set", "sm.lanes=2", "-o", "blocks.json").status == 0
    notes = bit2rack.estimate(model="llama-3.1-8b", blocks="blocks.json").notes
    assert any("sm" in note and "entry is unused" in note for note in notes)
    with selected(FILE) as selection:
        assert "sm" not in modules_of_other_blocks(selection.only(None))
    install("sm = amax.bench:AmaxBench")
    for blocks in ("sm", ()):
        with selected(blocks) as selection:
            assert selection.benches["sm"].__name__ == "AmaxBench"


def test_an_installed_block_goes_by_its_name_and_joins_the_others(cli, install):
    install("amax = amax.bench:AmaxBench")
    (run,) = cli("verify", "amax", *QUICK_OPTIONS).json["runs"]
    assert run["passed"] and run["rerun"].startswith("bit2rack verify amax ")
    installed = Path("site/amax/rtl.py")
    installed.write_text(installed.read_text().replace("a > b", "(a < b)"))
    assert cli("verify", "amax", *QUICK_OPTIONS).status == 1
    with selected(()) as everything:
        assert list(everything.benches) == [*BENCHES, "amax"]
        assert [bench.name for bench in everything.benches_of(everything.design("hopper"))] == Design.of(
            "hopper"
        ).blocks
    cli("verify", "amaxx").assert_refused("did you mean 'amax'")
    cli("verify", FILE).assert_refused("the name amax is taken by an installed block")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tma = amax.bench:AmaxBench", "the name tma is taken by a built-in block"),
        ("other = amax.bench", "its block is named amax"),
        ("amax = amax.bench:AmaxBunch", "did you mean 'AmaxBench'"),
        ("amax = amax.rtl:Amax", "is no subclass of Bench"),
        ("amax = amax.gone:AmaxBench", "No module named 'amax.gone'"),
        ("amax = not valid!", "write it as MODULE:CLASS"),
        ("amax = gone:AmaxBench", "there is no module gone"),
    ],
)
def test_a_bad_entry_point_is_named(cli, install, line, cause):
    install(line)
    cli("generate", line.split()[0]).assert_refused(f"the entry point `{line}`", cause)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("rtl.py", "MAGNITUDE_BITS = 15", "MAGNITUDE_BITS = = 15", "rtl.py, line 8: SyntaxError: invalid syntax"),
        ("golden.py", "import ml_dtypes", "import not_installed", "golden.py, line 3: ModuleNotFoundError"),
        ("bench.py", 'name = "amax"', 'name = "tma"', "the name tma is taken by a built-in block"),
        ("bench.py", 'name = "amax"', 'name = "my amax"', "lower-case letters"),
        ("bench.py", 'name = "amax"', "", "must define one subclass of Bench with a `name`"),
        ("bench.py", "    plan = ", "    plans = ", "AmaxBench has no plan"),
        ("bench.py", "def covers(", "def cover(", "AmaxBench has no covers"),
        ("bench.py", '"plan.toml"', '"gone.toml"', "the test plan of amax is missing"),
        ("bench.py", '[{"lanes": 2}]', '[{"lane": 2}]', "did you mean 'lanes'"),
        ("bench.py", "presets = PRESETS", "presets = AmaxParameters()", "must be a dictionary"),
        ("bench.py", "    plan = ", "    plan = None and ", "the plan of amax must be a path"),
        ("bench.py", "MutationSizes(builds=", "dict(builds=", "the mutation of amax must be a MutationSizes"),
        ("bench.py", '{"lanes": 4}', '{"lanes": "4"}', "holds sizes, which are whole numbers"),
        ("parameters.py", '"hopper"', '"volta"', "not 'volta'"),
        ("parameters.py", "frozen=True, ", "", "must be a frozen dataclass"),
        ("parameters.py", "lanes: int = 8", "gain: float = 0.5\n    lanes: int = 8", "amax.gain must be a bool"),
        ("rtl.py", "source(struct(amax=16))", "source(16)", "must be a `sink` or a `source` of a `struct`"),
        ("rtl.py", "struct(amax=16)", "struct(last=1, amax=16)", "with any `id` and `last` after them"),
    ],
)
def test_a_faulty_block_gives_one_message(cli, name, old, new, cause):
    edit(name, old, new)
    cli("generate", FILE).assert_refused(cause)


@pytest.mark.parametrize("command", ["generate", "verify"], ids=["here", "in a worker"])
def test_an_error_in_the_logic_gives_one_message_with_the_users_line(command):
    edit("rtl.py", "beat.x)", "beat.y)")
    done = in_a_new_process(command, FILE)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 2 and "rtl.py, line 24: AttributeError" in message


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[builds]", "[builds", "plan.toml is not valid TOML"),
        ("says =", "say =", "did you mean 'says'"),
        ("features.rows", "features.reset", "every block has the feature reset already"),
    ],
)
def test_a_faulty_plan_is_refused(cli, old, new, cause):
    edit("plan.toml", old, new)
    cli("coverage", FILE).assert_refused(cause)


def test_what_is_no_file_of_a_block_is_refused(cli):
    cli("verify", "absent.py").assert_refused("cannot read absent.py")
    cli("verify", "my blocks/amax").assert_refused("a block's file is named NAME.py")
    Path("json.py").write_text("")
    cli("verify", "json.py").assert_refused("has the name of another Python module")
    with pytest.raises(bit2rack.InputError, match=r"by its name or by its \.py file"):
        bit2rack.verify(BENCHES["tma"])


@pytest.mark.parametrize("command", ["verify", "coverage", "mutate"])
def test_a_cluster_is_refused_before_it_is_contacted(cli, command):
    cli(command, FILE, "--scheduler", "no address").assert_refused("--scheduler runs only built-in blocks")
