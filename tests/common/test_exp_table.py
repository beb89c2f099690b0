import pytest

from bit2rack.common.errors import InputError
from bit2rack.common.exp_table import load_table

TEXT = load_table().to_csv()
FIRST_ROW = TEXT.splitlines()[1]


def load(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return load_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "My fit\n\n" + TEXT.upper().replace(",", " ; ") + ";;\n",
        "c2,c1,note,c0\n" + "".join(f'{c2},"{c1}",x,{c0}\n' for c0, c1, c2 in load_table().rows),
        "c0,c1,c2\n" + "".join(f"{c0:.18e},{c1:.1f},{c2:E}\n" for c0, c1, c2 in load_table().rows),
    ],
    ids=["plain", "spreadsheet", "decimal and reordered", "saved as floats"],
)
def test_a_table_is_its_content(tmp_path, text):
    assert {load(tmp_path, text)} == {load_table()}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("c0,c1,c2", "a,b,c", "no header"),
        (FIRST_ROW, "", "64 rows of coefficients, not 63"),
        (FIRST_ROW, "0x2000000,1.5,0", "line 2, column c1"),
        (FIRST_ROW, "3.36E+07,0,0", "line 2, column c0: .* may have been rounded"),
        (FIRST_ROW, "0x2000000,1", "line 2, column c2"),
        (FIRST_ROW, "0x2000000,1,000,0", "line 2: 4 cells under 3 columns"),
        (FIRST_ROW, "0x2000000,0,1024", "c2 of segment 0 does not fit 10"),
        (FIRST_ROW, "0x1ffffff,0,0", "segment 0 gives significands outside"),
        (FIRST_ROW, "0x3ff0000,0xffff,0", "segment 0 gives significands outside"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        load(tmp_path, TEXT.replace(old, new))
