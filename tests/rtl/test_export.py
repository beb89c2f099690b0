import re
from pathlib import Path

from bit2rack import generate
from bit2rack.common.presets import Design
from bit2rack.rtl.toolkit.export import to_rtlil
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.sim.cocotb_run import run_cocotb


def test_the_cell_is_written_once(tmp_path):
    text = (
        generate("tensor_core", tmp_path, overrides=["tensor_core.rows=3", "tensor_core.family=tf32"])
        .files[0]
        .read_text()
    )
    assert text.count("module bit2rack_tensor_core_cell") == 1
    assert len(re.findall(r"bit2rack_tensor_core_cell cell_", text)) == 3 * 8


def test_parts_kept_from_another_design_change_nothing():
    kept, reused = {}, []

    def keeping(identity, elaborate):
        if identity in kept:
            reused.extend(kept[identity]["kinds"].values())
        else:
            kept[identity] = elaborate()
        return kept[identity]

    def core(rows):
        return bench_for(Design.of(overrides=["tensor_core.family=tf32", f"tensor_core.rows={rows}"]), "tensor_core")

    to_rtlil(core(1).block(), "first", keeping)
    assert to_rtlil(core(2).block(), "second", keeping) == to_rtlil(core(2).block(), "second", lambda _, make: make())
    assert "Cell" in reused


def test_a_stock_axi_stream_bench_drives_the_mac(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    design = bench_for(Design.of(), "nvfp4_mac").verilog()
    # A stock client reports no cycles, so the limit on one cycle is a limit on its whole run.
    outcome = run_cocotb("icarus", design, "axi_client", None, tmp_path, timeout_s=600)
    assert outcome.tests == {"documented_layout": None}, outcome.log
