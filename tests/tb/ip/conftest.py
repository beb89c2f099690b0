import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bit2rack import generate
from bit2rack.common.presets import overrides_for
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.env.bench import Bench
from bit2rack.tb.sim.tools import find_tool
from bit2rack.tb.sim.verilog import Verilog

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror"]
RUNTIME = ["verilated", "verilated_dpi", "verilated_threads", "verilated_timing"]


class CModel:
    """A compiled model. Arrays go in as pointers, and the enums come from its header."""

    def __init__(self, result, *more_sources):
        self.result, source, header = result, *result.dpi[1:]
        library = source.with_suffix(".so")
        flags = [*STRICT, "-fsanitize=undefined", "-shared", "-fPIC", f"-DTOP={result.top}", "-include", header]
        subprocess.run(["gcc", "-std=c99", *flags, "-o", library, source, *more_sources], check=True)
        subprocess.run(["g++", *STRICT, "-fsyntax-only", source], check=True)
        self.library = ctypes.CDLL(str(library))
        numbers = re.findall(rf"{result.top.upper()}_(\w+) (?:= )?(\d+)", header.read_text())
        self.constants = {name: int(value) for name, value in numbers}

    def __getitem__(self, name):
        return self.constants[name.upper()]

    def call(self, function, *arguments):
        """A string stands for a constant, and a list for an array that C only reads."""
        arguments = [self[each] if isinstance(each, str) else each for each in arguments]
        arguments = [np.array(each, np.uint32) if isinstance(each, list) else each for each in arguments]
        assert all(x.dtype == np.uint32 and x.flags.c_contiguous for x in arguments if isinstance(x, np.ndarray))
        passed = [each.ctypes if isinstance(each, np.ndarray) else each for each in arguments]
        return getattr(self.library, f"{self.result.top}_{function}")(*passed)


@pytest.fixture
def no_undefined_behaviour(capfd):
    """UBSan reports on standard error, and lets the program go on."""
    yield
    assert "runtime error" not in capfd.readouterr().err


@pytest.fixture(scope="session")
def without_rtl(tmp_path_factory):
    """`generate` with an empty Verilog file, since elaborating takes far longer than all the rest."""

    def empty(bench):
        return Verilog(bench.name, {"empty.v": ""}, stream_ports(bench.block()))

    def write(block, settings=None, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Bench, "verilog", empty)
            overrides = overrides_for(block, settings or {})
            return generate(block, tmp_path_factory.mktemp("ip"), overrides=overrides, **options)

    return write


@pytest.fixture(scope="session")
def c_model(without_rtl):
    def build(block, settings=None, loops=None, **options):
        """`loops` names a file here that calls the model over whole arrays."""
        more = [Path(__file__).with_name(loops)] if loops else []
        return CModel(without_rtl(block, settings, dpi=True, **options), *more)

    return build


@pytest.fixture(scope="session")
def tool():
    def run(name, program, *arguments, folder):
        found = find_tool(name)
        command = [str(word) for word in (found.path.parent / program, *arguments)]
        return subprocess.run(
            command, cwd=folder, env=found.environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    return run


@pytest.fixture(scope="session")
def verilate(tool):
    def build(top, *arguments, folder, one_unit=False):
        """Returns a function that runs the program. No warning is waived, and only the optimiser is turned off."""
        quick = ["-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0"]
        if one_unit:  # Verilator's runtime is most of a small build, and its files all read the same headers
            (folder / "runtime.cpp").write_text("".join(f'#include "{name}.cpp"\n' for name in RUNTIME))
            quick += ["-MAKEFLAGS", "VM_GLOBAL_FAST=", folder / "runtime.cpp"]
        flags = ["--binary", "--assert", "--top-module", top, "-o", "sim", *quick]
        built = tool("verilator", "verilator", *flags, *arguments, folder=folder)
        assert built.returncode == 0, built.stdout
        start = ["+verilator+rand+reset+2", "+verilator+seed+1"]
        return lambda *plusargs: tool("verilator", folder / "obj_dir/sim", *start, *plusargs, folder=folder)

    return build
