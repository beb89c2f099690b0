"""The Verilog that `generate sm` writes, under a stock AXI bench and with a user's memories in it."""

import re
from pathlib import Path

import numpy as np
import pytest

from bit2rack import generate
from bit2rack.common.presets import Design, overrides_for
from bit2rack.golden.sm.commands import Load, Mma, Move, Store
from bit2rack.golden.sm.machine import run_program
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.benches.sm.beats import program_beats
from bit2rack.tb.benches.sm.bench import SmBench
from bit2rack.tb.benches.sm.stimulus.programs import random_program
from bit2rack.tb.sim.cocotb_run import run_cocotb
from bit2rack.tb.sim.payload import pack_beat
from bit2rack.tb.sim.verilog import Verilog

BENCH = SmBench.of(Design.of())
SRAM = re.compile(r"^(module bit2rack_sm_sram\w* \((.*?)\);\n)(.*?)^endmodule", re.MULTILINE | re.DOTALL)


@pytest.fixture
def text(tmp_path):
    return generate("sm", tmp_path / "ip", overrides=overrides_for("sm", SmBench.small)).files[0].read_text()


def with_macros(text):
    """Each memory module keeps its ports, and gets the macro as its body."""

    def replaced(module):
        highest, depth = re.search(r"reg \[(\d+):0\] words \[(\d+):0\]", module[3]).groups()
        enables = int(re.search(r"(?:\[(\d+):0\] )?write_enable", module[2])[1] or 0) + 1
        sizes = f"#({int(highest) + 1}, {int(depth) + 1}, {enables})"
        ports = "clk, read_enable, read_address, read_data, write_enable, write_address, write_data"
        return f"{module[1]}  sram_macro {sizes} macro ({ports});\nendmodule"

    edited, count = SRAM.subn(replaced, text)
    assert count >= 3  # shared memory, tensor memory and the collector
    return edited + Path(__file__).with_name("sram_macro.v").read_text()


def packets_of(program):
    """`tlast` ends a beat's record, and the client sets it by itself."""
    ports = stream_ports(BENCH.block())
    beats = program_beats(program.parameters, program.queues)
    return {queue: b"".join(pack_beat(ports[queue], beat)[:-1] for beat in each) for queue, each in beats.items()}


def memories_after(text, programs, folder, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    request = [(program.memory.tobytes(), packets_of(program)) for program in programs]
    design = Verilog("bit2rack_sm", {"sm.v": text}, {})
    # A stock client reports no cycles, so the limit on one cycle is a limit on its whole run.
    outcome = run_cocotb("icarus", design, "axi_sm_client", request, folder, timeout_s=600)
    assert outcome.tests == {"programs_on_an_axi_ram": None}, outcome.crash or outcome.log
    return [np.fromfile(folder / f"memory{number}.bin", np.uint8) for number in range(len(programs))]


@pytest.mark.signoff
@pytest.mark.parametrize("edit", [str, with_macros])
def test_an_axi_ram_with_pauses_ends_up_as_the_golden_memory(text, edit, tmp_path, monkeypatch):
    programs = [random_program(BENCH.parameters, seed) for seed in (1, 2)]
    kinds = {type(command) for each in programs for queue in each.queues[0].values() for command in queue}
    assert kinds >= {Load, Mma, Move, Store}
    for program, memory in zip(programs, memories_after(edit(text), programs, tmp_path, monkeypatch), strict=True):
        assert (memory != program.memory).any()
        assert (memory == run_program(program)).all()


def test_the_header_has_only_the_parameters_of_the_rtl(text):
    header = text.partition("\nmodule")[0]
    assert "smem_kib=" in header and "tma.lookahead=" in header and "m_axi_araddr[63:0]" in header
    assert not re.search("l2_cycles|hbm_cycles|l2_mib|request_bytes", header)
