"""File lists as teams write them, and the sources that they lead to."""

from pathlib import Path

import pytest

from bit2rack import InputError
from bit2rack.tb.user_rtl.file_list import SourceList
from bit2rack.tb.user_rtl.sources import Sources


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**files):
    """A name has `__` for a slash and `_dot_` for a dot."""
    for name, text in files.items():
        path = Path(name.replace("__", "/").replace("_dot_", "."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def listed(text, *more, **options):
    write(ip__files_dot_f=text)
    return SourceList.read([Path("ip/files.f"), *more], **options)


def test_nested_lists_variables_comments_and_quotes(monkeypatch):
    write(ip__a_dot_sv="", ip__b_dot_sv="", ip__sub__c_dot_v="", ip__sub__a_dot_sv="", ip__inc__x="", lib__d_dot_sv="")
    write(ip__sub__own_dot_f="a.sv c.v +incdir+.", ip__sub__root_dot_f="a.sv", **{"ip__my dir__e_dot_sv": ""})
    monkeypatch.setenv("LIB", str(Path("lib").absolute()))
    found = listed(
        """// gone.sv
        # gone.sv
        /* gone.sv
           gone.sv */ b.sv// the top
        +incdir+inc+sub \\
        +define+ONE+TWO=2+NAME=\\"a.hex\\" -DTHREE=3 -define FOUR
        -F sub/own.f
        -f sub/root.f
        $LIB/d.sv ${LIB}/d.sv $(LIB)/d.sv "my dir/e.sv" sub\\c.v sub/*.sv
        """,
        defines=["TWO=22"],
    )
    files = [str(path.absolute().relative_to(Path.cwd())) for path in found.files]
    assert files == [
        "ip/b.sv", "ip/sub/a.sv", "ip/sub/c.v", "ip/a.sv", *["lib/d.sv"] * 3, "ip/my dir/e.sv",
        "ip/sub/c.v", "ip/sub/a.sv",
    ]  # fmt: skip
    assert found.include_dirs == [Path("ip/inc"), Path("ip/sub"), Path("ip/sub")]
    assert (found.defines, found.notes) == ({"ONE": "1", "TWO": "22", "NAME": '"a.hex"', "THREE": "3", "FOUR": "1"}, [])


def test_a_path_may_be_relative_to_the_current_folder():
    write(rtl__a_dot_sv="")
    assert listed("rtl/a.sv").files == [Path("rtl/a.sv")]


def test_what_has_no_effect_is_named():
    write(ip__a_dot_sv="")
    found = listed("-sverilog +v2k\n--threads 2\n+incdir+gone\n-sv a.sv")
    assert found.files == [Path("ip/a.sv")]
    assert "line 3: there is no folder gone" in found.notes[0]
    assert "no effect: -sverilog +v2k --threads 2." in found.notes[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ngone.sv", r"files.f, line 2: there is no file ip/gone.sv or gone.sv"),
        ("$BIT2RACK_UNSET/a.sv", "line 1: the environment variable BIT2RACK_UNSET is not set"),
        ("-f files.f", "includes itself"),
        ("-f", "-f needs a value"),
        ("+define+1A", "a define is written NAME or NAME=VALUE"),
        ("x" * 5000, "there is no file"),
        ("// nothing", "names no source file"),
        ("a.vhd", "a.vhd is VHDL"),
    ],
)
def test_a_bad_list_is_refused_by_its_cause(text, message):
    write(ip__a_dot_vhd="")
    with pytest.raises(InputError, match=message):
        Sources.read(listed(text))


def test_include_folders_come_before_the_neighbours_of_other_files():
    write(ip__src__top_dot_sv='`include "cells/x.svh"', ip__other__b_dot_sv="", ip__other__cells__x_dot_svh="wrong")
    write(ip__inc__cells__x_dot_svh="listed", first__cells__x_dot_svh="given")
    text = "+incdir+inc other/b.sv src/top.sv"
    assert Sources.read(listed(text)).files["x.svh"] == "listed\n"
    assert Sources.read(listed(text, include_dirs=[Path("first")])).files["x.svh"] == "given\n"


def test_a_library_folder_gives_only_the_modules_that_are_used():
    write(ip__top_dot_sv="module top; inner #(1) u(); own v(); endmodule module own; endmodule")
    write(ip__lib__inner_dot_vg="module inner; leaf u[1:0] (); endmodule", ip__lib__leaf_dot_v="module leaf; endmodule")
    write(ip__lib__own_dot_sv="broken", ip__lib__spare_dot_sv="broken")
    assert list(Sources.read(listed("top.sv -y lib +libext+.vg")).files) == ["top.sv", "inner.vg.sv", "leaf.v"]


def test_a_library_file_yields_to_the_designs_own_module():
    write(ip__top_dot_sv="module top; endmodule")
    write(ip__lib_dot_v="// module top\nmodule top; // endmodule\n old u(); endmodule : top\nmodule leaf; endmodule")
    assert Sources.read(listed("-v lib.v top.sv")).files["lib.v"] == "// module top\n\n\nmodule leaf; endmodule\n"
