"""Proving with ABC that a mutant behaves as the original does. Whatever is not proved in time is not equivalent."""

import math
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...common.errors import ToolError
from ...rtl.toolkit.ports import StreamPort
from ..sim.cache import cached_build
from ..sim.tools import find_tool
from .aig import FALSE, Circuit, Graph
from .miter import PORTS, miter
from .netlist import SELECT, Mutated, Mutation, run_yosys
from .unrolling import unrolled_miter

# Undefined values become free inputs. Modules are lowered before they are flattened, and so only once each.
_LOWER = (
    "memory_map; dffunmap; setundef -undriven -anyseq; aigmap; techmap; setundef -undriven -anyseq; aigmap; "
    "flatten -noscopeinfo; write_aiger -ascii -symbols circuit.aag"
)
# What a module gives its instances and memories become outputs, and what it gets from them free inputs.
_CUT_OUT = "expose -evert {module}/t:* {module}/t:$* %d {module}/t:$mem_v2; delete -output {module}/w:*.{select}"
_SIMPLIFY = "scleanup; &get; &scorr -C 100; &put"
_PROVED = ("Property proved", "Networks are equivalent", "UNSATISFIABLE")


class ProofAnswer(NamedTuple):
    equivalent: bool
    reason: str


def prove_in_module(design: Mutated, mutation: Mutation, seconds: float) -> ProofAnswer:
    """The cheap proofs, which let the module's inputs be anything."""
    circuit, prover = _circuit(design.rtlil, mutation.module, alone=True), _Prover(seconds)
    graph, differences = miter(circuit, mutation.number, any_state=True)
    if prover.never_true(graph, graph.any(differences.values())):
        return ProofAnswer(True, "in any state of its module")
    if circuit.next_state and prover.never_true(*unrolled_miter(circuit, mutation.number)):
        return ProofAnswer(True, "through its module's pipeline")
    if circuit.next_state and prover.never_differs(circuit, mutation.number):
        return ProofAnswer(True, "in every reachable state of its module")
    return ProofAnswer(False, "not proved in time")


def prove_in_pipeline(design: Mutated, mutation: Mutation, seconds: float) -> ProofAnswer:
    graph, difference = unrolled_miter(_circuit(design.rtlil, design.top, alone=False), mutation.number)
    proved = _Prover(seconds).never_true(graph, difference)
    return ProofAnswer(proved, "through the block's pipeline" if proved else "not proved in time")


def prove_in_block(design: Mutated, mutation: Mutation, seconds: float) -> ProofAnswer:
    circuit = _circuit(design.rtlil, design.top, alone=False)
    proved = _Prover(seconds).never_differs(circuit, mutation.number, design.streams.values())
    if proved is None:
        return ProofAnswer(False, "not proved in time")
    return ProofAnswer(proved, "in every reachable state of the block" if proved else "some input tells it apart")


@lru_cache(maxsize=8)
def _circuit(rtlil: str, module: str, *, alone: bool) -> Circuit:
    cut = [_CUT_OUT.format(module=module, select=SELECT)] if alone else []
    script = "; ".join(["read_rtlil mutants.il", *cut, f"hierarchy -top {module}", _LOWER])

    def lower(folder: Path) -> None:
        (folder / "mutants.il").write_text(rtlil)
        run_yosys(folder, script)
        (folder / "mutants.il").unlink()

    folder = cached_build("aig", (rtlil, script, find_tool("yosys").version), lower)
    return Circuit.read((folder / "circuit.aag").read_text())


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


class _Prover:
    """Its time is counted in CPU seconds, so that a busy machine proves as much as an idle one."""

    def __init__(self, seconds: float) -> None:
        self._deadline = _cpu_seconds() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - _cpu_seconds()

    def abc(self, aiger: bytes, commands: str) -> str:
        yosys = find_tool("yosys")
        program = yosys.path.with_name("yosys-abc")
        if not program.exists():
            raise ToolError(f"proving a mutant equivalent needs {program}")
        limit = f'ulimit -c 0; ulimit -t {max(1, math.ceil(self.seconds_left))}; exec "$@"'
        with tempfile.TemporaryDirectory(prefix="bit2rack-") as folder:
            Path(folder, "miter.aig").write_bytes(aiger)
            return subprocess.run(
                ["sh", "-c", limit, "sh", program, "-s", "-c", f"read miter.aig; {commands}"], cwd=folder,
                env=yosys.environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False,
            ).stdout  # fmt: skip

    def never_true(self, graph: Graph, literal: int) -> bool:
        """The graph must have no registers."""
        return literal == FALSE or "UNSATISFIABLE" in self.abc(graph.aiger([literal]), "iprove")

    def never_differs(self, circuit: Circuit, number: int, streams: Collection[StreamPort] = ()) -> bool | None:
        """It is None if time runs out. Random inputs, then counterexamples, choose the registers to duplicate."""
        everything = set(circuit.register_names.values())
        graph, differences = miter(circuit, number, duplicated=everything, watch_all=True, streams=streams)
        duplicated: set[str] = set()
        log = self.abc(graph.aiger(list(differences.values())), "sim3 -a -F 100 -W 4 -R 2") if differences else ""
        while PORTS not in (failed := [list(differences)[index] for index in _failed_outputs(log)]):
            if self.seconds_left <= 0:
                return None
            duplicated.update(failed)
            graph, differences = miter(circuit, number, duplicated=duplicated, streams=streams)
            if not differences:
                return True
            aiger = graph.aiger(list(differences.values()))
            log = self.abc(aiger, f"{_SIMPLIFY}; pdr")
            if "UNDECIDED" in log:  # what `pdr` says when it is left with nothing but zeros
                log = self.abc(aiger, f"{_SIMPLIFY}; dprove")
            if not _failed_outputs(log):
                return any(words in log for words in _PROVED) or None
        return False


def _failed_outputs(log: str) -> list[int]:
    return [int(index) for index in re.findall(r"Output +(\d+) (?:of miter .* )?was asserted", log)]
