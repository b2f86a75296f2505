import bz2
import csv
import gzip
import io
import random
import re
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from skewless import DataError
from support import Read

SCHEMA = {
    "name": "string",
    "price": "optional float",
    "count": "int",
    "ok": "bool",
    "day": "timestamp",
}
CLEAN = "name,price,count,ok,day\nZoë,1234.5,1200,true,2025-03-14\nNA,,7,false,2025-04-02\n"
DAYS = [int(datetime(2025, month, day, tzinfo=UTC).timestamp()) for month, day in [(3, 14), (4, 2)]]
EXPECTED = {
    "name": ["Zoë", "NA"],
    "price": [1234.5, None],
    "count": [1200, 7],
    "ok": [1, 0],
    "day": DAYS,
}


def dates(first, second):
    return CLEAN.replace("2025-03-14", first).replace("2025-04-02", second)


SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal comma": SEMICOLONS.replace("1234.5", "1.234,5").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "thin spaces": SEMICOLONS.replace("1234.5", "1\u202f234,5"),
    "whole number with a point": CLEAN.replace("1200", "1200.0"),
    "spaces": CLEAN.replace("Zoë", '"Zoë"').replace(",", "  , "),
    "header case": CLEAN.replace("name,price", "Name ,PRICE"),
    "title": 'Sales, "draft\n\nExported today,,,,\n' + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n   \n,,,,\nNA") + "\n,,,,\n",
    "NA": CLEAN.replace(",,", ",NA,"),
    "null": CLEAN.replace(",,", ",null,"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "NO"),
    "day first": dates("14/03/2025", "02/04/2025"),
    "month first": dates("3/14/25", "4/2/25"),
    "dots": dates("14.03.2025", "2.4.2025"),
    "month names": dates("14 Mar 2025", '"April 2nd, 2025"'),
    "times and zones": dates("2025-03-14T09:00:00.5+09:00", "2025/04/02 12:00 AM"),
    "epoch seconds": dates(*map(str, DAYS)),
    "epoch milliseconds": dates(*(f"{day}000" for day in DAYS)),
    "epoch nanoseconds": dates(*(f"{day}999999999" for day in DAYS)),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text, schema=None, **settings):
        (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Read(tmp_path / "data.csv", schema or SCHEMA, **settings)

    return read_text


@pytest.mark.parametrize("name", VARIANTS)
def test_an_ordinary_file_reads_as_the_clean_one(read, name):
    result = read(VARIANTS[name])
    assert (result.columns, result.rejects) == (EXPECTED, [])


def test_cp949_with_thousands_separators(read):
    result = read(
        '관서명,절도 발생\n중부서,"1,395"\n종로서,413\n'.encode("cp949"),
        {"관서명": "string", "절도 발생": "int"},
    )
    assert result.columns == {"관서명": ["중부서", "종로서"], "절도 발생": [1395, 413]}
    assert result.detected == {"format": "csv", "encoding": "cp949", "delimiter": ","}


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["München", "Köln", "Besançon"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk", "Wrocław", "Białystok"]),
        ("cp1251", ["Владивосток", "Москва", "Казань"]),
        ("cp949", ["서울특별시", "부산", "인천"]),
        ("gb18030", ["黑龙江", "北京", "广东", "福建"]),
        ("cp932", ["さいたま市", "東京", "大阪"]),
    ],
)
@pytest.mark.parametrize("rows", [1, 5000])
def test_a_guessed_encoding_shows_letters_and_names_the_setting(read, encoding, words, rows):
    text = "city\n" + "\n".join(words * rows) + "\n"
    result = read(text.encode(encoding), {"city": "string"})
    assert result.columns == {"city": words * rows}
    [warning] = result.warnings
    pattern = rf'data.csv: the encoding was guessed as {encoding}.*"(.*)"\. If .* source.encoding'
    assert set() < set(re.search(pattern, warning)[1].split()) <= set(text)
    assert read(text.encode(encoding), {"city": "string"}, encoding=encoding).warnings == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("name", ["BMI", "Имя", "이름"])
@pytest.mark.parametrize("rows", [3, 30_000])
def test_a_utf_needs_no_warning(read, encoding, name, rows):
    result = read((f"{name},n\n" + "MZ é,1\n" * rows).encode(encoding), {name: "string"})
    assert (result.columns, result.warnings) == ({name: ["MZ é"] * rows}, [])


@pytest.mark.parametrize("setting", ["utf-8", "latin-1", "utf-16"])
def test_a_wrong_encoding_in_the_job_is_named(read, setting):
    with pytest.raises(DataError, match=r"et source\.encoding to the file's own"):
        read("도시,n\n서울,1\n\n".encode("cp949"), {"도시": "string", "n": "int"}, encoding=setting)


@pytest.mark.parametrize(("setting", "encoding"), [("utf-8", "utf-16"), ("utf-16", "utf-16-le")])
def test_a_byte_order_mark_settles_which_utf_it_is(read, setting, encoding):
    assert read(CLEAN.encode(encoding), encoding=setting).columns == EXPECTED


@pytest.mark.parametrize(("setting", "encoding"), [("utf-16", "utf-16-be"), ("cp1252", "cp1252")])
def test_the_setting_reads_what_is_too_short_to_guess(read, setting, encoding):
    assert read(CLEAN.encode(encoding), encoding=setting).columns == EXPECTED


def test_evidence_far_into_the_file_counts(read):
    text = (
        "a;d;s\n"
        + "1,234;03/04/2025;x\n" * 30_000
        + "2,5;25/04/2025;Düsseldorf, Köln und München\n"
    )
    result = read(
        text.encode("cp1252"), {"a": "float", "d": "timestamp", "s": "string"}, range_bytes=100_000
    )
    assert result.columns["a"][0] == pytest.approx(1.234)
    assert result.columns["d"][0] == datetime(2025, 4, 3, tzinfo=UTC).timestamp()
    assert result.columns["s"][-1] == "Düsseldorf, Köln und München"


@pytest.mark.parametrize(
    ("text", "kind", "setting", "value"),
    [
        ("03/04/2025", "timestamp", {"day_first": True}, 1743638400),
        ("1,234", "float", {"decimal": "."}, 1234),
        ("1.250", "float", {"decimal": ","}, 1250),
    ],
)
def test_an_ambiguous_file_names_the_setting(read, text, kind, setting, value):
    with pytest.raises(
        DataError,
        match=f'data.csv: column "a": .*ambiguous .*"{text}".*source.{next(iter(setting))}',
    ):
        read(f"a;b\n{text};x\n", {"a": kind})
    assert read(f"a;b\n{text};x\n", {"a": kind}, **setting).columns == {"a": [value]}


def test_files_may_order_their_columns_differently(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,13/01/2025\n")
    (tmp_path / "b.csv").write_text("y;extra;x\n02/01/2025;?;2\n")
    (tmp_path / "_SUCCESS").write_text("")
    for path in (tmp_path, tmp_path / "*.csv"):
        assert Read(path, {"x": "int", "y": "timestamp"}).columns == {
            "x": [1, 2],
            "y": [1736726400, 1735776000],
        }


def test_each_bad_row_is_kept_with_its_place_and_cells(read):
    lines = [
        "n,s",
        '1,"two',
        'lines"',
        "12 km,b",
        "3",
        "4,d,extra",
        ",e",
        '6,"f"g',
        "0x10,h",
        "",
        "9223372036854775808,i",
        '8,5" nail',
        "9,caf\udce9 é é",
    ]
    data = "\n".join(lines).encode(errors="surrogateescape")
    result = read(data, {"n": "int", "s": "string"}, encoding="utf-8")
    assert result.columns == {"n": [1, 8], "s": ["two\nlines", '5" nail']}
    assert [(r.line, r.column) for r in result.rejects] == [
        (4, "n"),
        (5, None),
        (6, None),
        (7, "n"),
        (8, None),
        (9, "n"),
        (11, "n"),
        (13, "s"),
    ]
    assert [r.raw for r in result.rejects[:3]] == ['{"n": "12 km", "s": "b"}', None, None]
    assert str(result.rejects[0]).endswith('data.csv:4: column "n": "12 km" is not an int.')
    assert result.ledger.reasons == {
        "wrong type": 4,
        "wrong cell count": 2,
        "missing value": 1,
        "stray quote": 1,
    }
    assert result.ledger.read == 10


@pytest.mark.parametrize("cell", ["2025-02-30", "31/13/2025", "2025-01-01 25:00", "45730", "soon"])
def test_an_impossible_date_is_rejected(read, cell):
    assert len(read(f"d,x\n{cell},1\n", {"d": "timestamp"}).rejects) == 1


def test_a_blank_line_in_a_single_optional_column_is_a_missing_value(read):
    assert read("x\n10\n\n30\n", {"x": "optional float"}).columns == {"x": [10, None, 30]}


def test_explicit_settings(read):
    text = "junk\n 1 ~'a~b'~-999\n2~?~5\n"
    settings = {
        "delimiter": "~",
        "quote": "'",
        "header": False,
        "column_names": ["n", "s", "x"],
        "skip_rows": 1,
        "missing_values": ["?", -999],
    }
    result = read(text, {"n": "int", "s": "optional string", "x": "optional float"}, **settings)
    assert result.columns == {"n": [1, 2], "s": ["a~b", None], "x": [None, 5]}
    assert read("a,b\n x ,1\n", {"a": "string"}, trim=False).columns == {"a": [" x "]}


def test_where_filters_apart_from_rejects(read):
    text = "city,fare\nSeoul,5\nRock and Roll,0.1\nBusan,x\nLagos,x\nSeoul,\nSeoul,-1\n"
    result = read(
        text,
        {"city": "string", "fare": "optional float"},
        where="fare >= 0.1 and city in [Seoul, 'Rock and Roll', Busan]",
    )
    assert result.columns["city"] == ["Seoul", "Rock and Roll"]
    assert (result.ledger.filtered.total(), [r.line for r in result.rejects]) == (3, [4])


@pytest.mark.parametrize("size", range(1, 24))
def test_a_cell_with_a_line_break_is_one_row_wherever_the_file_is_cut(read, size):
    result = read(
        'a,b\n1,"x\ny,w"\n2,"\n3,z\n"\n4,q\n', {"a": "int", "b": "string"}, range_bytes=size
    )
    assert result.columns == {"a": [1, 2, 4], "b": ["x\ny,w", "\n3,z\n", "q"]}


@pytest.mark.parametrize("members", [1, 7])
def test_a_thousand_gzipped_rows(read, members):
    text = ("n\n" + "".join(f"{n}\n" for n in range(1000))).encode()
    step = len(text) // members + 1
    data = b"".join(gzip.compress(text[i : i + step]) for i in range(0, len(text), step))
    assert read(data, {"n": "int"}, range_bytes=500).columns == {"n": list(range(1000))}


LONG = ("a,b\n" + "".join(f"{n},{n * n}\n" for n in range(5000))).encode()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (gzip.compress(LONG)[:-200], "data.csv: the file is damaged: gzip"),
        (gzip.compress(LONG)[:-8] + bytes(8), "data.csv: the file is damaged: gzip"),
        (bz2.compress(LONG)[:-20], "data.csv: the file is damaged: bz2"),
        (pa.compress(LONG, "zstd", asbytes=True)[:-20], "data.csv: the file is damaged: zstd"),
        ('a,b\n1,x\n2,"open\n3,y\n', "data.csv:3: a quote opens here and is never closed"),
        ('a,b\n1,"open\n2,y\n3,"z"\n4,w\n', "data.csv:2: a quote opens here and is never closed"),
        ("aa,b\n1,2\n", 'data.csv:1: there is no column "a". Did you mean "aa"'),
        ("a,a,b\n1,2,3\n", '2 columns are named "a"'),
        (b"\0\x01\x10\xff" + bytes(300), "Set source.format or source.encoding"),
    ],
    ids=lambda value: value[-25:] if isinstance(value, str) else "",
)
def test_a_damaged_file_is_an_error_that_names_it(read, data, words):
    with pytest.raises(DataError, match=words):
        read(data, {"a": "int", "b": "string"})


def test_limits_can_be_met_and_raised(read):
    text = "a,b\n1,x\n2," + "y" * 5000 + "\n"
    with pytest.raises(DataError, match=r"data.csv:3: .*limits.row_bytes"):
        read(text, {"a": "int"}, limits={"row_bytes": 1000})
    assert read(text, {"a": "int"}, limits={"row_bytes": 6000}, range_bytes=10).columns == {
        "a": [1, 2]
    }
    with pytest.raises(DataError, match=r"2 columns.*limits.columns"):
        read(text, {"a": "int"}, limits={"columns": 1})


@pytest.mark.parametrize("seed", range(150))
def test_random_tables_in_random_dialects_come_back_whole(read, seed):
    rng = random.Random(seed)
    delimiter, ending = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    pieces = ["a", "bé", ",", ";", "\t", "|", '"', '""', "\n", "\r\n", "\r", " ", "1,2", "NA"]
    rows = [
        [
            n,
            "<" + "".join(rng.choices(pieces, k=rng.randrange(8))) + ">",
            rng.choice([None, n + 0.25]),
            rng.choice([None, "\n", '"', "x"]),
        ]
        for n in range(rng.randrange(1, 60))
    ]
    mark, text = rng.choice(".,"), io.StringIO()
    writer = csv.writer(
        text,
        delimiter=delimiter,
        lineterminator="\r\n",
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    lines = []
    for n, s, x, t in [["n", "s", "x", "t"], *rows]:
        writer.writerow([n, s, "" if x is None else str(x).replace(".", mark), t])
        lines.append(text.getvalue()[:-2] + ending * rng.choice([1, 1, 1, 2]))
        text.seek(0)
        text.truncate()
    data = "".join(lines).encode(encoding)
    schema = {"n": "int", "s": "string", "x": "optional float", "t": "optional string"}
    # These cells are no language's words, so nothing could tell their code page.
    settings = {"encoding": encoding} if encoding == "cp1252" else {}
    data = rng.choice([bytes, gzip.compress])(data)
    result = read(data, schema, range_bytes=rng.randrange(20, 600), **settings)
    assert result.rejects == []
    assert [list(row) for row in zip(*result.columns.values(), strict=True)] == rows
