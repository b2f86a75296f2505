"""Workbooks from two writers, against the values that went into them."""

import zipfile
from datetime import UTC, date, datetime, timedelta

import openpyxl
import pytest
import xlsxwriter

import skewless
from skewless import DataError
from support import Read, scalars, write_csv

SCHEMA = {"zip": "string", "rent": "optional float64", "since": "timestamp"}
ROWS = [["02134", 1850.5, date(2021, 3, 4)], ["60614", 1420, datetime(2024, 12, 31, 23, 59, 59)]]
SECONDS = [
    datetime(2021, 3, 4, tzinfo=UTC).timestamp(),
    datetime(2025, 1, 1, tzinfo=UTC).timestamp() - 1,
]
COLUMNS = {"zip": ["02134", "60614"], "rent": [1850.5, 1420], "since": SECONDS}
TABLE = [list(SCHEMA), *ROWS]


def workbook(path, sheets, hidden=(), **options):
    """A cell may be a pair of a value and its number format."""
    with xlsxwriter.Workbook(path, {"default_date_format": "d/m/yy", **options}) as book:
        for name, rows in (sheets if isinstance(sheets, dict) else {"Data": sheets}).items():
            sheet = book.add_worksheet(name)
            sheet.hidden = name in hidden
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    value, code = cell if isinstance(cell, tuple) else (cell, None)
                    sheet.write(row, column, value, code and book.add_format({"num_format": code}))
    return path


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"constant_memory": True}])
def test_text_numbers_and_dates(tmp_path, options):
    result = Read(workbook(tmp_path / "a.xlsx", TABLE, **options), SCHEMA)
    assert (result.columns, result.rejects, result.warnings) == (COLUMNS, [], [])


def test_what_is_around_the_table_is_passed_over(tmp_path):
    title = [["Rents", None, "as of 2025"], []]
    below = [[], list(SCHEMA), ["99999", "cheap", date(2020, 1, 1)]]
    rows = [[None, *row] for row in (*title, *TABLE, *below)]
    result = Read(workbook(tmp_path / "a.xlsx", rows), SCHEMA, range_bytes=10)
    assert (result.columns, result.detected["header_line"]) == (COLUMNS, 3)
    assert str(result.rejects[0]).endswith('a.xlsx:8: column "rent": "cheap" is not a float.')
    assert result.ledger.filtered.total() == 1


def test_a_total_is_no_row(tmp_path):
    rows = [["shop", "sold"], *([f"shop {n}", n] for n in range(1, 11)), ["Total", 55]]
    result = Read(workbook(tmp_path / "a.xlsx", rows), {"shop": "string", "sold": "int"})
    assert result.columns["sold"] == list(range(1, 11))


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ([(0.075, "0.0%"), (0.07, "0%"), "12%"], "float64", [7.5, 7, 12]),
        ([(7.5, '0.0"%"'), (8, "0\\%")], "float64", [7.5, 8]),
        ([(2134, "00000"), (60614, "00000")], "string", ["02134", "60614"]),
        ([25.0, 0.1, 4006381333931, (5, "$0")], "string", ["25", "0.1", "4006381333931", "5"]),
        (
            [(-1234.567, '_("$"* #,##0_);_("$"* \\(#,##0\\)'), 0.1 + 0.2],
            "float64",
            [-1234.567, 0.3],
        ),
        ([1.234, "2,5", "1.000,5"], "float64", [1.234, 2.5, 1000.5]),
        ([True, False, "yes"], "bool", [1, 0, 1]),
        ([(timedelta(hours=26), "[h]:mm")], "int", [93_600]),
        (["two\r\nlines", " padded "], "string", ["two\r\nlines", "padded"]),
        (["31/01/2025", "01/02/2025"], "timestamp", [1738281600, 1738368000]),
    ],
)
def test_a_cell_is_what_people_see_unrounded(tmp_path, cells, kind, values):
    result = Read(workbook(tmp_path / "a.xlsx", [["x"], *([cell] for cell in cells)]), {"x": kind})
    assert (result.columns["x"], result.rejects) == (values, [])


def test_formats_of_two_currencies_are_a_mix(tmp_path):
    rows = [["x"], [(1, "[$€-407] #,##0.00")], [(2, "[$£-809]#,##0;[Red]-#,##0")]]
    with pytest.raises(DataError, match=r"a.xlsx:3: .* in £ here, and in € at \S+a.xlsx:2"):
        Read(workbook(tmp_path / "a.xlsx", rows), {"x": "float"}).ledger.units.check()


def test_a_plain_number_among_cells_of_percents_stops_the_run(tmp_path):
    rows = [["x"], [(0.5, "0%")], [0], [1.25]]
    with pytest.raises(DataError, match=r"a.xlsx:4: .* 100 times too small"):
        Read(workbook(tmp_path / "a.xlsx", rows), {"x": "float"})


def test_a_formula_gives_its_result_and_must_have_one(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        (sheet := book.add_worksheet()).write_row(0, 0, ["n", "x", "unread"])
        for row, result in enumerate([1, 2.5, "#DIV/0!"], 1):
            sheet.write_row(row, 0, [row, None, "=A2"])
            sheet.write_formula(row, 1, "=A2/2", value=result)
    assert Read(path, {"x": "optional float"}).columns == {"x": [1, 2.5, None]}
    never = "the formula in C2 was never computed"
    with pytest.raises(DataError, match=never):
        Read(path, {"unread": "float"})
    openpyxl.load_workbook(path).save(path)
    with pytest.raises(DataError, match=never):
        Read(path, {"n": "int", "unread": "optional float"})


def test_the_sheet_is_the_named_one_or_the_one_with_the_columns(tmp_path):
    other = [list(SCHEMA), ["11111", 1, date(2020, 1, 1)]]
    sheets = {"Notes": [["zip", "means"], ["a", "b"]], "Empty": [], "Rents": TABLE, "Old": other}
    path = workbook(tmp_path / "a.xlsx", sheets, hidden=["Old"])
    assert Read(path, SCHEMA).columns == COLUMNS
    assert Read(path, SCHEMA, sheet="old").columns["zip"] == ["11111"]
    with pytest.raises(DataError, match=r'no sheet "Rent". Did you mean "Rents"'):
        Read(path, SCHEMA, sheet="Rent")
    with pytest.raises(DataError, match=r'no column "rent".* The sheet is "Notes"'):
        Read(path, {"zip": "string", "rent": "float"}, sheet="Notes")
    with pytest.raises(DataError, match='the sheets "Rents", "Old" all have columns'):
        Read(workbook(path, sheets), SCHEMA)


def test_a_folder_of_workbooks_and_one_beside_its_csv(tmp_path):
    for name in ("a.xlsx", "b.xlsm"):
        workbook(tmp_path / name, TABLE)
    (tmp_path / "~$a.xlsx").write_bytes(b"the lock of an open workbook")
    assert Read(tmp_path, SCHEMA).columns["zip"] == COLUMNS["zip"] * 2
    (tmp_path / "b.xlsm").unlink()
    write_csv(tmp_path / "a.csv", {"zip": ["1"], "rent": [2], "since": ["2020-01-01"]})
    assert Read(tmp_path, SCHEMA).columns["zip"] == ["1"]


def test_a_workbook_without_a_header_or_in_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(workbook(tmp_path / "a.xlsx", [["A title"], *ROWS]), "a.xlsx")
    source = {"header": False, "column_names": list(SCHEMA), "skip_rows": 1}
    assert Read(tmp_path / "a.zip", SCHEMA, **source).columns == COLUMNS


def test_the_limit_is_on_the_unpacked_size(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["x"], *[["y" * 30_000]] * 100])
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    assert path.stat().st_size < unpacked - 1 < 100_000
    for limit in (unpacked - 1, 100_000):  # the second is passed only by the text that cells share
        with pytest.raises(DataError, match=f"over {limit:,} bytes.*limits.workbook_bytes"):
            Read(path, {"x": "string"}, limits={"workbook_bytes": limit})


def test_a_damaged_or_misnamed_workbook(tmp_path):
    data = workbook(path := tmp_path / "a.xlsx", TABLE).read_bytes()
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(DataError, match=r"a.xlsx: the file is damaged"):
        Read(path, SCHEMA)
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(DataError, match=r"an Excel workbook.*source.format: xlsx"):
        Read(tmp_path / "a.csv", SCHEMA)


def test_a_source_a_lookup_and_new_data(tmp_path):
    zones = [["Zones"], ["zip", "income"], ["02134", 70], ["60614", 90]]
    path = str(workbook(tmp_path / "a.xlsx", {"Rents": TABLE, "Zones": zones}))
    lookup = {"path": path, "sheet": "Zones", "key": "zip", "schema": {"income": "int"}}
    job = {
        "source": {"path": path},
        "schema": SCHEMA,
        "lookups": {"zone": lookup},
        "features": {"income": {"from": "zone.income", "ops": [{"fill_missing": 0}]}, "rent": []},
        "label": "rent",
    }
    output = skewless.run(job, output=tmp_path / "out")
    assert (scalars(output, "income"), scalars(output, "rent")) == ([70, 90], [1850.5, 1420])
    output.export(None, tmp_path / "1")
    output.verify(tmp_path / "1")
    new = workbook(tmp_path / "b.xlsx", [list(SCHEMA), ["60614", (5, "$0.00"), date(2025, 1, 1)]])
    applied = output.apply(str(new), tmp_path / "new")
    assert (scalars(applied, "income"), scalars(applied, "rent")) == ([90], [5])
