"""CSV rows that leave out their empty last cells, and the damage that looks like that."""

import pytest

from support import Read

SCHEMA = {"a": "string", "b": "optional int", "c": "optional string", "d": "optional int"}
FULL = "x,1,p,2\n" * 60


def read(tmp_path, text, schema=SCHEMA, **source):
    (tmp_path / "a.csv").write_text("a,b,c,d\n" + text)
    return Read(tmp_path / "a.csv", schema, **source)


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_the_cells_that_a_row_leaves_out_are_empty(tmp_path, end):
    result = read(tmp_path, 'w,1,p,2\nx,3,"q, r"\ny,4\nz' + end)
    assert result.columns == {
        "a": ["w", "x", "y", "z"],
        "b": [1, 3, 4, None],
        "c": ["p", "q, r", None, None],
        "d": [2, None, None, None],
    }
    assert result.rejects == []


def test_a_habit_gets_no_warning(tmp_path):
    assert read(tmp_path, FULL + "y,5,q\n" * 9).warnings == []


def test_a_row_without_a_required_cell_is_rejected(tmp_path):
    result = read(tmp_path, "x,1,p\ny,2\n", SCHEMA | {"c": "string"})
    assert result.columns["a"] == ["x"]
    assert [reject.reason for reject in result.rejects] == [
        "the row has 2 cells, and should have 4"
    ]


def test_a_rare_short_row_gets_a_warning(tmp_path):
    result = read(tmp_path, FULL + "y,5,q\n" + FULL)
    assert result.columns["d"].count(None) == 1
    assert "a.csv:62: this is a row with fewer cells than the header" in result.warnings[0]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (FULL + "Source: our own survey\n", [62]),
        (FULL + "y,12", [62]),
        (FULL[:96] + "y,5,a broken\ncell,7\n", [14, 15]),
        (FULL + "y,5,a broken\ncell,7\n" + FULL, [62, 63]),
    ],
)
def test_a_note_a_cut_and_a_stray_line_break_are_no_short_rows(tmp_path, text, lines):
    result = read(tmp_path, text)
    assert ([reject.line for reject in result.rejects], set(result.columns["a"])) == (lines, {"x"})


def test_each_small_file_is_judged_by_itself(tmp_path):
    for name, text in {"a": "x,1\ny,2\n", "b": "x,1,p,2\nz,12"}.items():
        (tmp_path / f"{name}.csv").write_text("a,b,c,d\n" + text)
    result = Read(tmp_path, SCHEMA)
    assert (result.columns["a"], len(result.rejects)) == (["x", "y", "x"], 1)


def test_empty_rows_that_are_read_as_rows_get_a_warning(tmp_path):
    result = read(tmp_path, "x,1,p,2\n,,,\n,,,\n", SCHEMA | {"a": "optional string"})
    assert "one of 2 rows with no value at all" in result.warnings[0]
    assert read(tmp_path, "x,1,p,2\n,,,\n").columns["a"] == ["x"]
