"""Lines of a CSV file that would be lost, or are no rows; and the clean data nearest to each."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from skewless.schemas.errors import DataError
from support import Read


@pytest.fixture
def read(tmp_path):
    def read_text(text, schema, **source):
        (tmp_path / "a.csv").write_text(text)
        return Read(tmp_path / "a.csv", schema, **source)

    return read_text


ITEMS = {"item": "string", "price": "float"}
REVIEWS = "".join(f'"Good, I think.\nWould buy {n} again",{n}\n' for n in range(300))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('item\tprice\n"Best buy\t1\ncable\t2\nmonitor 27"\t4\ndesk\t5\n', 2),
        ('item,price\nfine,0\n"opens,1\ncloses",2\n', 3),
        # It is one bad row, which `max_rejects` would let pass.
        ('item,price\n"opens,1\n' + "a,2\n" * 50 + 'b,3"\n' + "c,4\n" * 500, 2),
        ('item,price\n"opens,1\n' + "a,2\n" * 50 + "cut short\n" + 'b",3\n', 2),
        ('item,price\n"Two\nlines",1\n"opens,1\ncloses",2\n', 4),
        (f'item,price\n{REVIEWS}"opens,1\n' + "a,2\n" * 5 + 'b",3\n', 602),
    ],
    ids=[
        "tabs",
        "commas",
        "rejected",
        "with a bad line",
        "beside a cell of two lines",
        "among cells of several lines",
    ],
)
def test_a_quote_that_swallows_rows_stops_until_the_job_says_what_it_is(read, text, line):
    with pytest.raises(DataError, match=f'a.csv:{line}: a quote opens .* source.quote: ""'):
        read(text, ITEMS)
    lines = text.count("\n") - 1
    assert read(text, ITEMS, quote="").ledger.read == lines
    assert read(text, ITEMS, quote='"').ledger.read < lines


def test_cells_of_several_lines_are_no_swallowed_rows(read):
    assert len(read(f'item,price\n{REVIEWS}"I give it 4,5\nstars",1\n', ITEMS).splits) == 301
    assert len(read('item,price\n"Hello,\n\nsee order 1",1\n', ITEMS).splits) == 1
    assert len(read('s,y\n"Dear Ann, hello\nand goodbye",1\n', {"s": "string"}).splits) == 1


TEXTS = ['24" monitor', 'a "big" one', 'ends in "', "a, b", "plain"]


@pytest.mark.parametrize("style", [{"doublequote": False}, {"quoting": csv.QUOTE_NONE}])
@pytest.mark.parametrize("texts", [TEXTS, *([text] for text in TEXTS[:2]), TEXTS[2:]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_backslash_escapes_are_detected(read, style, texts, quoting):
    items = ["desk"] * 300 + texts + ["end"]
    frame = pd.DataFrame({"item": items, "price": 1})
    result = read(frame.to_csv(index=False, escapechar="\\", **{"quoting": quoting} | style), ITEMS)
    assert (result.columns["item"], result.rejects, result.warnings) == (items, [], [])


@pytest.mark.parametrize("item", ["C:\\dir\\", "C:\\a, b\\", '{"say": "\\"hi\\""}', "\\\\host\\x"])
def test_backslashes_that_are_text_stay(read, item):
    text = pd.DataFrame({"item": [item, "desk", item], "price": 1}).to_csv(index=False)
    assert read(text + "a row,too,long\n", ITEMS).columns["item"] == [item, "desk", item]


def test_an_escape_far_into_a_file_stops_until_the_job_says_what_it_is(read):
    text = "item,price\n" + "a desk of oak,5\n" * 30_000 + '"24\\" monitor",3\n'
    with pytest.raises(DataError, match=r"a.csv:30002: .* source.escape: '\\'"):
        read(text, ITEMS, range_bytes=100_000)
    assert read(text, ITEMS, escape="\\").columns["item"][-1] == '24" monitor'
    assert len(read(text, ITEMS, escape="").rejects) == 1


SHOPS = {"shop": "optional string", "units": "optional int", "sales": "optional float"}
HEADER, ROWS = "shop,units,sales\n", "Seoul,3,12.5\nLyon,1200,4.25\nPorto,7,0.25\nSeoul,42,8\n"


@pytest.mark.parametrize(
    ("text", "filtered"),
    [
        (f"{ROWS}Total,1252,25\n\n", 1),
        (f"{ROWS}Grand total:,1252,", 1),
        (f"{ROWS}합계,1252,6.25", 1),  # a sum and a mean
        (f"{ROWS},1252,25.00", 1),
        (f"{ROWS * 2}Yhteensä,2504,50", 1),
        (f"{ROWS}North Total,1252,25\n{ROWS}South Total,1252,25\nGrand Total,2504,50", 3),
        (f"TOTAL,1252,25\n{ROWS}", 1),
        (f"{ROWS}Total,1252,25\nSource: our tills,,\n", 1),
        (f"{ROWS}Subtotal,1252,25\n{ROWS}Subtotal,1252,25\nTotal,2504,50", 3),
        (f"{ROWS}Total,1252,25\n{HEADER}{ROWS}Total,1252,25", 3),
        (f"{ROWS * 6}Oslo,n/k,n/k\nTotal,7519,151", 1),
        (f"{ROWS}Total,5,2", 0),
        (f"Total,9,9\n{ROWS}Total,2000,30", 0),
        (f"{ROWS}Total Recall,1252,3", 0),
        ("a,1,2\nb,1,2\nc,2,4\nd,1,2\ne,5,10", 0),
        ("a,-3,2\nb,2,-3\nc,-1,1\nd,3,1\ne,1,1", 0),
    ],
)
def test_a_total_is_filtered_out_and_a_row_that_is_only_named_so_stays(read, text, filtered):
    result = read(HEADER + text, SHOPS)
    assert result.ledger.filtered.total() == filtered
    assert any("counts as filtered out" in note for note in result.warnings) == bool(filtered)
    assert bool(result.warnings) == bool(filtered)
    assert max(filter(None, result.columns["units"])) <= 1200 or not filtered


def test_a_total_is_found_in_any_column_and_however_its_file_is_cut(read, tmp_path):
    units = np.random.default_rng(0).integers(1, 9, 2000).tolist()
    text = "id,units\n" + "".join(f"{n},{u}\n" for n, u in enumerate(units))
    text += f"Total,{sum(units)}\n"
    for schema in ({"id": "int", "units": "int"}, {"units": "int"}):
        for size in (None, 200):
            result = read(text, schema, range_bytes=size)
            assert (result.columns["units"], result.rejects) == (units, [])
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert Read(tmp_path / "b.csv.gz", {"units": "int"}, range_bytes=999).columns["units"] == units
    assert read(text, {"units": "int"}, keep_totals=True).columns["units"][-1] == sum(units)


@pytest.mark.parametrize("text", ["All,1252,25\n" + ROWS, ROWS + "All,1252,25\nOur tills,,\n"])
def test_a_total_may_be_named_outside_the_schema(read, text):
    assert 1252 not in read(HEADER + text, {"units": "optional int"}).columns["units"]


def test_a_category_named_total_stays(read):
    rows = "".join(f"Men,{c},1,2\nWomen,{c},3,4\nTotal,{c},4,6\n" for c in ("DE", "FR", "IT"))
    schema = {"sex": "string", "country": "string", "n": "int", "m": "int"}
    result = read("sex,country,n,m\n" + rows, schema)
    assert (
        len(result.splits) == 9 and "one of 3 rows with the look of a total" in result.warnings[0]
    )
    firms = "firm,a,b,c\nShell,1,5,7\nEsso,1,6,7\nAral,1,7,7\nTotal,3,6,7\n"
    assert len(read(firms, dict.fromkeys("abc", "int")).splits) == 4


@pytest.mark.parametrize("size", [None, 2000])
def test_a_firm_named_total_stays_though_some_of_its_rows_are_sums_by_chance(read, size):
    rng = np.random.default_rng(1)
    brands = rng.choice(["Total", "Shell", "Esso", "Aral"], 5000)
    text = pd.DataFrame({"brand": brands, "pumps": rng.integers(1, 12, 5000)}).to_csv(index=False)
    result = read(text, {"brand": "string", "pumps": "int"}, range_bytes=size)
    assert (result.columns["brand"], result.warnings) == (brands.tolist(), [])


def test_a_last_row_that_may_be_a_total_gets_a_warning(read):
    [warning] = read(f"{HEADER}{ROWS}Total,2000,3", SHOPS).warnings
    assert "a.csv:6: " in warning and "It is read as data" in warning
    assert read(f"{HEADER}{ROWS}Total,2000,3", SHOPS, where="shop != Total").warnings == []


@pytest.mark.parametrize("again", ["city,n", '"city","n"', "\ufeffcity,n", "CITY,N"])
@pytest.mark.parametrize(
    "schema", [{"city": "string", "n": "string"}, {"city": "string", "n": "int"}, {"n": "int"}]
)
def test_a_repeated_header_is_filtered_out(read, again, schema):
    result = read(f"city,n\nSeoul,1\n{again}\ncity,2\n", schema)
    assert list(map(int, result.columns["n"])) == [1, 2]
    assert (result.ledger.filtered.total(), result.rejects) == (1, [])
    assert "a.csv:3: this is a row with the header's names again" in result.warnings[0]


def test_a_header_in_another_order_stops_and_names_that_are_values_stay(read):
    schema = {"home": "string", "away": "string"}
    with pytest.raises(DataError, match=r"a.csv:3: a header comes again, with its columns in"):
        read("home,away,day\nLyon,Porto,1\naway,home,date\nSeoul,Oslo,2\n", schema)
    assert len(read("0,1\n1,0\n0,1\n", {"0": "string", "1": "string"}).splits) == 2
    years = read("city,2020\nLyon,1\ncity,2020\n", {"city": "string", "2020": "float"})
    assert years.columns["2020"] == [1]
    rows = "home,away\naway,home\nhome,home\naway,away\n"
    assert len(read("home,away\n" + rows, schema).splits) == 4
    assert read("word\na\nword\n", {"word": "string"}).columns == {"word": ["a", "word"]}
