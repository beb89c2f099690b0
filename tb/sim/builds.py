"""Compiling a design with Icarus or Verilator, once for each distinct input."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from cocotb_tools import config as cocotb_config

from ...common.errors import ToolError, require_choice
from ...common.jobs import usable_cores
from .cache import cache_folder, cached_build, cached_json, plain_temporary_root
from .tools import find_tool
from .verilog import VERILATOR_SUFFIX, Verilog

SIMULATORS = ("icarus", "verilator")
# Warnings stop no build, but Verilator counts a design's own $error and $fatal during elaboration among them.
_VERILATOR_LENIENCE = ("-Wno-fatal", "-Wno-lint", "-Wno-style", "--no-timing", "-Werror-USERERROR", "-Werror-USERFATAL")
WAVES_FILE = "dump.vcd"
LINE_COUNTS_FILE = "coverage.dat"
_LARGEST_SEED = 2**31 - 2  # Verilator's seeds start at 1
_ONE_UNIT_BYTES = 20 << 20  # of C++; beyond it, the compiler's memory matters more than its start-up
_LINK_MAKEFILE = """
VERILATOR_ROOT = {root}
include $(VERILATOR_ROOT)/include/verilated.mk
sim: main.o {archives}
\t$(LINK) $(LDFLAGS) $^ $(LDLIBS) -o $@
"""


def cocotb_command(simulator: str, design: Verilog, *, seed: int, waves: bool, count_lines: bool = False) -> list[str]:
    """Build the design for cocotb, and return the command that simulates it. Only Verilator can count lines."""
    require_choice("the simulator", simulator, SIMULATORS)
    if simulator == "icarus":
        vvp = find_tool("icarus").path.with_name("vvp")
        return [
            str(vvp),
            "-n",
            "-i",  # unbuffered, so that the log shows in which test the design printed
            "-m",
            cocotb_config.lib_entry("vpi", "icarus"),
            str(_build_icarus(design, waves)),
        ]
    # Only the ports are public: the usual --public-flat-rw stops Verilator from optimising anything.
    public = "".join(f'public_flat_rw -module "{design.top}" -var "{name}"\n' for name in design.port_names)
    main = design.around_main((cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp").read_text())
    flags = ["--vpi", "-LDFLAGS", "-L../cocotb -lcocotbvpi_verilator -Wl,--allow-shlib-undefined"]
    if waves:
        flags.append("--trace")
    if count_lines:
        flags.append("--coverage-line")
    program = build_verilator(
        design,
        {"ports.vlt": f"`verilator_config\n{public}", "main.cpp": f"// cocotb {version('cocotb')}\n{main}"},
        flags,
        optimise=design.optimise,
    )
    # Random start values would take branches that no stimulus does.
    command = [str(program), *(["+verilator+rand+reset+0"] if count_lines else random_start(seed))]
    if waves:
        command.append("--trace")
    return command


def random_start(seed: int) -> list[str]:
    """Verilator has no X, so registers start at random values, which also shows up a missing reset."""
    return ["+verilator+rand+reset+2", f"+verilator+seed+{seed % _LARGEST_SEED + 1}"]


def require_compiles(simulator: str, design: Verilog) -> None:
    """A quick check, so that a user's mistake is one message and not a failure of every job."""
    try:
        if simulator == "verilator":
            _lint(design)
        else:
            _build_icarus(design, waves=False)
    except ToolError as error:
        raise ToolError(design.with_own_names(str(error))) from error


def _lint(design: Verilog) -> None:
    verilator, flags = find_tool("verilator"), _verilator_flags(design)

    def lint() -> None:
        with _work_folder({}) as work:
            command = [verilator.path, "--lint-only", *flags, *_verilator_sources(design, work)]
            verilator.run(command, cwd=work, what=f"compiling {design.name} with Verilator")

    cached_json("lint", (design.files, flags, verilator), lint)


def _verilator_flags(design: Verilog) -> list[str]:
    flags = ["--top-module", design.top, "--timescale", "1ns/1ps", "--assert", *_VERILATOR_LENIENCE]
    return [*flags, *design.flags.get("verilator", ())]


def _verilator_sources(design: Verilog, folder: Path) -> list[str]:
    return [*design.named_with(VERILATOR_SUFFIX), *design.write(folder)]


def _build_icarus(design: Verilog, waves: bool) -> Path:
    icarus, flags = find_tool("icarus"), design.flags.get("icarus", ())

    def build(folder: Path) -> None:
        (folder / "options.f").write_text("+timescale+1ns/1ps\n")
        command = [icarus.path, "-g2012", *flags, "-f", "options.f", "-o", "sim.vvp", "-s", design.top]
        command += design.write(folder)
        if waves:
            dump = f'$dumpfile("{WAVES_FILE}"); $dumpvars(0, {design.top});'
            (folder / "waves.v").write_text(f"module bit2rack_waves; initial begin {dump} end endmodule\n")
            command += ["-s", "bit2rack_waves", "waves.v"]
        icarus.run(command, cwd=folder, what=f"compiling {design.name} with Icarus")

    return cached_build("icarus", (design.top, design.files, flags, waves, icarus), build) / "sim.vvp"


def build_verilator(design: Verilog, extra_files: Mapping[str, str], flags: Sequence[str], *, optimise: str) -> Path:
    """Return the executable. `extra_files` hold its `main.cpp`, and any headers and configuration."""
    return _verilated(design, "Vtop", extra_files, ["--exe", "-o", "sim", *flags], optimise, ["sim"]) / "sim"


def build_library(design: Verilog, name: str, extra_files: Mapping[str, str], *, optimise: str) -> list[Path]:
    """The archives of the class `V` + `name`, with the `main.cpp` of `extra_files`, and of Verilator's runtime."""
    archives = [f"libV{name}.a", "libverilated.a"]
    # Wide operations stay calls, which halves the C++.
    folder = _verilated(design, f"V{name}", extra_files, ["-fno-expand"], optimise, archives)
    return [folder / archive for archive in archives]


def link(files: Mapping[str, str], archives: Sequence[Path]) -> Path:
    """The executable of the `main.cpp` among `files`, built by the compiler that built the archives."""
    verilator, what = find_tool("verilator"), "compiling a driver"
    copies = [f"{number}.a" for number in range(len(archives))]

    def build(folder: Path) -> None:
        with _work_folder(files) as work:
            for copy, archive in zip(copies, archives, strict=True):
                (work / copy).symlink_to(archive)
            root = verilator.run([verilator.path, "--getenv", "VERILATOR_ROOT"], cwd=work, what=what).strip()
            (work / "link.mk").write_text(_LINK_MAKEFILE.format(root=root, archives=" ".join(copies)))
            _make(work, what, ["-f", "link.mk", "OPT_FAST=-O1", "sim"])
            shutil.move(work / "sim", folder / "sim")

    inputs = (files, [(archive.parent.name, archive.name) for archive in archives], _LINK_MAKEFILE, verilator)
    return cached_build("driver", inputs, build) / "sim"


def _verilated(
    design: Verilog, prefix: str, extra_files: Mapping[str, str], flags: Sequence[str], optimise: str, goals: list[str]
) -> Path:
    """The folder that holds `goals`, which are files that Verilator's makefile can make."""
    verilator = find_tool("verilator")
    what = f"compiling {design.name} with Verilator"
    common_flags = ["--cc", "--prefix", prefix, "--Mdir", "obj", "--x-assign", "unique", "--x-initial", "unique"]
    common_flags += ["--output-split-cfuncs", "500", *_verilator_flags(design)]

    def build(folder: Path) -> None:
        with _work_folder(extra_files) as work:
            (work / "cocotb").symlink_to(cocotb_config.libs_dir)
            sources = [name for name in extra_files if not name.endswith(".h") and name != "main.cpp"]
            sources += _verilator_sources(design, work)
            verilator.run([verilator.path, *common_flags, *flags, *sources], cwd=work, what=what)

            # As a part of the model, `main.cpp` shares its unit or its precompiled header.
            with (work / "obj" / f"{prefix}_classes.mk").open("a") as makefile:
                makefile.write("\nVM_SUPPORT_FAST += main\n")
            options = ["-f", f"{prefix}.mk", f"OPT_FAST={optimise}", "OPT_GLOBAL=-O1", "USER_CPPFLAGS=-I.."]
            # The many files of a small design would mostly read the same headers, so they compile as one unit.
            if sum(path.stat().st_size for path in (work / "obj").glob("*.cpp")) <= _ONE_UNIT_BYTES:
                options.append("VM_PARALLEL_BUILDS=0")
            _make(work / "obj", what, [*options, *goals])
            for goal in goals:
                shutil.move(work / "obj" / goal, folder / goal)

    return cached_build(
        "verilator", (design.top, design.files, extra_files, common_flags, flags, optimise, verilator), build
    )


@contextmanager
def _work_folder(files: Mapping[str, str]) -> Iterator[Path]:
    """make cannot cope with a space in a path, so it works in a temporary folder and sees all else by links."""
    with tempfile.TemporaryDirectory(prefix="bit2rack-", dir=plain_temporary_root()) as temporary:
        for name, text in files.items():
            (Path(temporary) / name).write_text(text)
        yield Path(temporary)


def _make(folder: Path, what: str, arguments: Sequence[str]) -> None:
    verilator = find_tool("verilator")
    command = ["make", f"-j{usable_cores()}", *arguments]
    if shutil.which("ccache", path=verilator.environment()["PATH"]):
        command.append("OBJCACHE=ccache")
    ccache = {"CCACHE_DIR": str(cache_folder("ccache")), "CCACHE_MAXSIZE": "500M", "CCACHE_DEPEND": "1"}
    verilator.run(command, cwd=folder, what=what, env=ccache)
