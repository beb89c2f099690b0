"""One simulator process running a cocotb test module.

cocotb's own runner waits for ever on a simulation that is stuck, and changes its behaviour under pytest, so this
starts the process itself. A request goes in as a pickle, and the tests leave their results in the same folder.
"""

import os
import pickle
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import find_libpython
from cocotb_tools import config as cocotb_config

from ...common.errors import ToolError
from .builds import cocotb_command
from .heartbeat import TIMEOUT_S, run_watched
from .log import first_error, read_log
from .tools import find_tool
from .verilog import Verilog

_REQUEST_FILE = "request.pickle"


@dataclass(frozen=True)
class CocotbOutcome:
    tests: dict[str, str | None]
    """Each test that cocotb ran, with why it failed or else None."""
    crash: str | None
    log: str

    def fault_of(self, test: str) -> str | None:
        """Why a module's only test did not pass. What the design said explains more than cocotb's view of it."""
        if logged := first_error(self.log):
            return logged.text
        return self.tests.get(test) or self.crash or (None if test in self.tests else "the test did not run")


def write_request(folder: Path, request: Any) -> None:
    (folder / _REQUEST_FILE).write_bytes(pickle.dumps(request))


def read_request() -> Any:
    """The test module calls this to get the request that `run_cocotb` was given."""
    return pickle.loads(Path(_REQUEST_FILE).read_bytes())


def run_cocotb(
    simulator: str,
    design: Verilog,
    module: str,
    request: Any,
    folder: Path,
    *,
    stop_early: bool = False,
    seed: int = 0,
    waves: bool = False,
    count_lines: bool = False,
    timeout_s: float = TIMEOUT_S,
) -> CocotbOutcome:
    command = cocotb_command(simulator, design, seed=seed, waves=waves, count_lines=count_lines)
    write_request(folder, request)
    design.write_data(folder)
    environment = _environment(simulator, design.top, module, seed)
    environment |= {"COCOTB_MAX_FAILURES": str(int(stop_early)), "BIT2RACK_RESET_CYCLES": str(design.reset_cycles)}
    return read_outcome(folder, design, run_watched(command, folder, environment, timeout_s))


def read_outcome(folder: Path, design: Verilog, crash: str | None) -> CocotbOutcome:
    return CocotbOutcome(_read_results(folder / "results.xml"), crash, read_log(folder, design, crash))


def with_cocotb_libraries(environment: dict[str, str]) -> dict[str, str]:
    libraries = filter(None, [str(cocotb_config.libs_dir), environment.get("LD_LIBRARY_PATH")])
    return environment | {"LD_LIBRARY_PATH": os.pathsep.join(libraries)}


def _environment(simulator: str, top: str, module: str, seed: int) -> dict[str, str]:
    libpython = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    if libpython is None:
        raise ToolError("cocotb needs this Python's shared library (on Debian, the package libpython3)")
    # A COCOTB_ variable left over from the user's own benches could filter our tests or turn X into 0.
    inherited = {k: v for k, v in find_tool(simulator).environment().items() if not k.startswith("COCOTB_")}
    return with_cocotb_libraries(inherited) | {
        "GPI_USERS": f"{libpython};{cocotb_config.pygpi_entry_point()}",
        "PYGPI_USERS": f"{__package__}.start:start",
        "BIT2RACK_PARENT_PID": str(os.getpid()),
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "PYTHONDONTWRITEBYTECODE": "1",  # a user's bytecode could hide their next edit
        "OPENBLAS_NUM_THREADS": "1",
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": module,
        "COCOTB_RANDOM_SEED": str(seed),
        "COCOTB_RESULTS_FILE": "results.xml",
        "COCOTB_ANSI_OUTPUT": "0",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulator == "verilator")),
    }


def _read_results(path: Path) -> dict[str, str | None]:
    try:
        cases = ElementTree.parse(path).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return {}
    results = {}
    for case in cases:
        problem = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
        results[case.get("name", "")] = None if problem is None else _reason(problem)
    return results


def _reason(problem: ElementTree.Element) -> str:
    """A check's own message says all. Any other exception is a fault of the bench, and needs its type and its line."""
    message, kind = problem.get("message") or problem.tag, problem.get("type")
    frames = re.findall(r'^ *File "(.+)", line (\d+)', problem.text or "", re.MULTILINE)
    if kind in (None, "AssertionError") or not frames:
        return message
    outside_libraries = [(file, line) for file, line in frames if "site-packages" not in file]
    file, line = (outside_libraries or frames)[-1]
    return f"{kind}: {message} ({Path(file).name}, line {line})"
