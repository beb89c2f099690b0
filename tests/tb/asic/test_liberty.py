import gzip
import re
from dataclasses import replace

import numpy as np
import pytest

from bit2rack.common.errors import InputError
from bit2rack.tb.synth.asic.generic import generic_library
from bit2rack.tb.synth.asic.liberty_reader import read_library
from bit2rack.tb.synth.asic.liberty_writer import liberty_text

GENERIC = generic_library()
TEXT = liberty_text(GENERIC)

# In ns, pF and uW, as most libraries are, with the load on a table's first axis and the indices in its template.
OTHER_UNITS = """
/* 25 \N{DEGREE SIGN}C */
library ("more") {
  time_unit : "1ns"; capacitive_load_unit (1.0, "pf"); leakage_power_unit : "1uW"; nom_voltage : 0.7;
  lu_table_template ("swapped") {
    variable_1 : total_output_net_capacitance; variable_2 : input_net_transition;
    index_1 ("0.001, 0.003, 0.005"); index_2 ("0.01, 0.03");
  }
  cell ("WIDE_NAND") {
    area : 2.5
    pg_pin (VSS) { pg_type : primary_ground; }
    leakage_power () { value : 0.002; related_pg_pin : VDD; }
    leakage_power () { value : 0.004; related_pg_pin : VDD; }
    leakage_power () { value : 0; related_pg_pin : VSS; }
    pin (A, B) { direction : input; capacitance : 0.0015; }
    pin (Z) {
      direction : output; function : "(A B)'";
      timing () { related_pin : "A B"; timing_sense : negative_unate; TABLES }
      internal_power () { related_pg_pin : VDD; rise_power (scalar) { values ("0.003"); }
                                                fall_power (scalar) { values ("0.001"); } }
      internal_power () { related_pg_pin : VSS; rise_power (scalar) { values ("9"); } }
    }
  }
  cell (FORBIDDEN) { dont_use : true; area : 1; pin (Z) { direction : output; function : "A"; } }
}
""".replace(
    "TABLES",
    " ".join(
        f'{kind} (swapped) {{ values ("0.1, 0.2", \\\n "0.3, 0.4", "0.5, 0.6"); }}'
        for kind in ("cell_rise", "cell_fall", "rise_transition", "fall_transition")
    ),
)


@pytest.fixture
def saved(tmp_path):
    def save(*contents):
        paths = [tmp_path / f"cells{n}.lib" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return paths

    return save


def without(*cells):
    return re.sub(rf"^  cell \(({'|'.join(cells)})\) {{.*?^  }}\n", "", TEXT, flags=re.MULTILINE | re.DOTALL)


def test_what_is_written_reads_back(saved):
    read = read_library(saved(TEXT))
    assert (read.inverter.name, read.buffer.name, read.flip_flop.function) == ("INV_X1", "BUF_X2", "IQN")
    in_order = replace(GENERIC, gates=tuple(sorted(GENERIC.gates, key=lambda cell: cell.name)))
    assert liberty_text(read) == liberty_text(in_order)


def test_files_may_be_gzipped_and_have_units_of_their_own(saved):
    library = read_library(saved(TEXT.replace("\n", "\r\n"), gzip.compress(OTHER_UNITS.encode())))
    assert library.cells.keys() - GENERIC.cells.keys() == {"WIDE_NAND"}
    cell = library.cells["WIDE_NAND"]
    assert (cell.area_um2, cell.leakage_nw) == pytest.approx((2.5, 3))
    assert [pin.capacitance_ff for pin in cell.inputs] == pytest.approx([1.5, 1.5])
    assert cell.output.internal_fj(10, 1) == pytest.approx(2)
    delay = cell.arcs[1].tables_ps["cell_rise"]
    assert [delay.at(10, 5), delay.at(30, 1), delay.at(20, 2)] == pytest.approx([500, 200, 250])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([""], "is not a Liberty file"),
        (["module top; endmodule"], "is not a Liberty file"),
        ([TEXT[: len(TEXT) // 2]], "is not a Liberty file: .*end of file"),
        ([gzip.compress(TEXT.encode())[:200]], "cannot read"),
        ([without("DFF")], "no plain rising-edge D flip-flop.*repeat --liberty"),
        ([without(r"INV_X\d")], "no inverter"),
        ([OTHER_UNITS], "no inverter"),
        ([TEXT, TEXT], "cell INV_X1 is also in"),
        ([TEXT, OTHER_UNITS.replace("0.7", "0.9")], "is for 0.7 V and .* is for 0.9 V"),
        ([TEXT.replace('"1ps"', '"1 parsec"')], "'1 parsec' is not a unit"),
        ([TEXT.replace("capacitive_load_unit (1, ff);", "")], "has no capacitive_load_unit"),
        ([TEXT, OTHER_UNITS.replace("2.5", "wide")], "cell WIDE_NAND.*'wide' is not a number"),
        ([TEXT, OTHER_UNITS.replace("0.5, 0.6", "0.5")], "5 values do not fit"),
        ([TEXT.replace("cell_rise", "output_current_rise")], "no inverter with NLDM delay tables"),
        ([TEXT.replace("internal_power", "other_power")], "has no internal_power"),
        ([TEXT, OTHER_UNITS.replace("internal_power", "other_power")], "WIDE_NAND in .* has no internal_power"),
        ([TEXT, OTHER_UNITS.replace("(A B)", "(A C)")], "WIDE_NAND: the function of Z names C"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_library_is_refused_with_its_cause(saved, contents, message):
    with pytest.raises(InputError, match=message):
        read_library(saved(*contents))


def test_the_generic_cells_follow_asap7(shared):
    asap7 = read_library(sorted((shared / "cells").glob("*.lib.gz")))

    def figures(library):
        cells = (library.inverter, library.buffer, library.flip_flop, library.clock_gate)
        delay = library.inverter.arcs[0].tables_ps["cell_rise"].at(20, 2)
        return np.array([*(cell.area_um2 for cell in cells), library.typical_slew_ps, delay])

    assert figures(GENERIC) == pytest.approx(figures(asap7), rel=0.2)


def test_a_folder_stands_for_its_liberty_files(tmp_path):
    (tmp_path / "NOTICE.txt").write_text("Not a library.")
    with pytest.raises(InputError, match="holds no Liberty files"):
        read_library([tmp_path])
    files = [tmp_path / "a.lib", tmp_path / "b.lib.gz"]
    files[0].write_text(TEXT)
    files[1].write_bytes(gzip.compress(OTHER_UNITS.encode()))
    (tmp_path / "._a.lib").write_bytes(b"\0\5\26\7")
    assert read_library([tmp_path]) == read_library(files)
