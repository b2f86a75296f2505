"""What `init` takes a column for: by its values first, and by its name only in a tie."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from ruamel.yaml import YAML
from sklearn.ensemble import HistGradientBoostingRegressor

import skewless
from skewless.cli.main import main
from support import Read, pinned_zone, write_csv

ROWS = 300
RNG = np.random.default_rng(0)


def among(*values, rows=ROWS):
    return RNG.choice(np.array(values, object), rows).tolist()


def between(low, high, rows=ROWS):
    return RNG.integers(low, high, rows).tolist()


@pytest.fixture
def init(tmp_path, capsys):
    """From a table or a file to its job, and to the lines that were printed."""

    def drafted(data, label=None):
        path = write_csv(tmp_path / "a.csv", data) if isinstance(data, dict) else str(data)
        flags = ["--label", label] if label else []
        assert main(["init", path, "-o", str(tmp_path / "job.yaml"), "--overwrite", *flags]) == 0
        job = YAML(typ="safe").load(tmp_path / "job.yaml")
        return job, capsys.readouterr().out.splitlines()

    return drafted


def role_of(job, name):
    if name in job.get("keys", ()):
        return "key"
    if job["schema"][name].endswith("timestamp"):
        return "time"
    return "category" if "vocabulary" in str(job["features"][name]) else "number"


def checks(printed):
    return [line.strip() for line in printed if line.strip().startswith("CHECK")]


@pytest.mark.parametrize(
    ("name", "cells", "role", "is_sure"),
    [
        ("Living Area", between(500, 3000), "number", True),
        ("floor area", [10 * n for n in between(40, 90)], "number", None),
        (
            "Pool Area",
            [0] * 290 + [480, 512, 519, 555, 576, 648, 738, 800, 368, 444],
            "number",
            None,
        ),
        ("lines_of_code", between(1, 80), "number", True),
        ("tax class", between(1, 20_000), "number", True),
        ("balance type", between(-50, 50), "number", True),
        ("salary", between(20_000, 60_000), "number", True),
        ("year", list(range(1700, 2000)), "number", True),
        ("children", RNG.poisson(1.2, ROWS).tolist(), "number", True),
        ("term", among(12, 24, 36, 60), "number", True),
        ("price", among(19, 49, 97, 151), "number", True),
        ("x", between(1, 9), "number", False),
        ("community_area", between(1, 30), "category", True),
        ("zip", among(2134, 60614, 94110, 10001), "category", True),
        ("zipCode", list(range(10_000, 10_300)), "category", True),
        ("product type", between(1, 5), "category", True),
        ("store_id", among("11.0", "12.0", "25.0", "40.0", ""), "category", True),
        ("id_client", between(1, 900), "category", True),
        ("x", among(11, 12, 25, 47), "category", False),
        ("x", among(*between(10**10, 2 * 10**10, 30)), "category", False),
        ("Unnamed: 0", list(range(ROWS)), "key", True),
        ("order_id", [f"{7 * n}.0" for n in range(ROWS)], "key", True),
        ("x", [f"u-{n:x}" for n in range(ROWS)], "key", True),
        ("x", between(10**11, 10**12), "key", False),
        ("x", [f"{n}.5 km" for n in range(ROWS)], "key", False),
        ("created", between(1_600_000_000, 1_700_000_000), "time", True),
        ("x", between(1_600_000_000_000, 1_700_000_000_000), "time", False),
        ("date", between(44_000, 45_000), "number", False),
        ("x", between(20250101, 20250129), "time", True),
        ("x", [f"${n:,}.25" for n in between(1, 9000)], "number", True),
        ("x", [f"{n}%" for n in between(1, 99)], "number", True),
        ("x", [f"{n},5 €" for n in between(1, 99)], "number", True),
        ("x", ["#DIV/0!", "#REF!", *RNG.random(ROWS - 2).round(4).tolist()], "number", True),
        ("x", among("-", "n.a.", 1.5, 2.5, 3.5, 4.5, 6.5), "number", True),
        ("x", ["<5"] * 2 + RNG.random(ROWS - 2).round(4).tolist(), "number", False),
        ("x", among("$1.50", "€2.50"), "number", False),
        ("x", [-999] * 9 + RNG.random(ROWS - 9).round(4).tolist(), "number", False),
        ("고객번호", between(1, 200), "category", True),
        ("FlightNum", between(1, 7000), "number", False),
        ("x", [365_243] * 50 + between(-9000, 0, ROWS - 50), "number", False),
        (
            "issued",
            [f"{m}-20{y}" for m in ("Jan", "May") for y in range(10, 25)] * 10,
            "category",
            False,
        ),
        ("StockCode", ["22069A", *between(20_000, 20_050, ROWS - 1)], "category", True),
        ("lines", among("Yes", "No", "No phone service"), "category", True),
        ("ean", among("4.00638E+12", "5.90123E+12", "96385074"), "category", False),
        ("dependents", among("0", "1", "2", "3+"), "category", None),
    ],
)
def test_a_columns_role(init, name, cells, role, is_sure):
    job, printed = init({name: cells, "other": RNG.random(ROWS)})
    assert role_of(job, name) == role
    assert job["schema"][name].startswith("optional")
    assert is_sure is None or (not checks(printed)) == is_sure


def test_typed_floats_and_typed_text_are_judged_alike(init, tmp_path):
    frame = pd.DataFrame({"store_id": among(11.0, 12.0, 25.0, np.nan), "cost": among("$1.5", "$2")})
    frame.astype({"store_id": float}).to_parquet(tmp_path / "a.parquet")
    job, _ = init(tmp_path / "a.parquet")
    assert job["schema"] == {"store_id": "optional int", "cost": "optional float"}
    assert sorted(skewless.run(tmp_path / "job.yaml").vocabulary("store_id")) == [11, 12, 25]


@pytest.mark.parametrize(
    ("name", "cells", "classes"),
    [
        ("churned", [1, 1, 1, 0] * 75, [0, 1]),
        ("y", among("-1.0", "1.0"), [-1, 1]),
        ("digit", between(0, 10), list(range(10))),
        ("rating", between(1, 6), None),
        ("y", between(0, 5000), None),
    ],
)
def test_a_label_of_ints_is_classes_or_an_amount(init, tmp_path, name, cells, classes):
    init({"x": RNG.random(ROWS), name: cells}, name)
    output = skewless.run(tmp_path / "job.yaml")
    assert output.manifest.features[name].cardinality == (classes and len(classes))
    assert not classes or output.vocabulary(name) == classes


@pytest.mark.parametrize("zone", ["Asia/Seoul", "America/Chicago", "Asia/Kathmandu"])
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_hours_are_local(init, tmp_path, zone, form):
    first = datetime(2025, 1, 1, tzinfo=pinned_zone("UTC"))
    times = [(first + timedelta(hours=101 * n)).astimezone(pinned_zone(zone)) for n in range(80)]
    frame = pd.DataFrame({"t": pd.to_datetime(times, utc=True).tz_convert(zone)})
    getattr(frame, f"to_{form}")(tmp_path / f"a.{form}", index=False)
    _, printed = init(tmp_path / f"a.{form}")
    hours = skewless.preview(tmp_path / "job.yaml").t_hour
    assert [own.argmax() for own in hours] == [time.hour for time in times]
    assert len(checks(printed)) == (form == "csv")


@pytest.mark.parametrize("write", [json.dumps, lambda pair: str(tuple(pair))])
def test_each_position_of_a_pair_is_scaled_by_itself(init, tmp_path, write):
    pairs = RNG.normal([40, -100], [5, 15], (60, 2)).round(3)
    init({"place": list(map(write, pairs.tolist()))})
    scaled = skewless.preview(tmp_path / "job.yaml")[["place_0", "place_1"]]
    np.testing.assert_allclose(scaled, (pairs - pairs.mean(0)) / pairs.std(0), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ("".join(f"01/{n:02}/2014;{n}\n" for n in range(1, 13)), "day_first"),
        ("".join(f"1,{n:03};{n}\n" for n in range(1, 13)), "decimal"),
    ],
)
def test_what_is_ambiguous_is_said_and_stops_the_run(init, tmp_path, text, setting):
    (tmp_path / "a.csv").write_text("x;y\n" + text)
    job, printed = init(tmp_path / "a.csv", "y")
    assert list(job["source"]) == ["path"]
    [check] = checks(printed)
    assert f"source.{setting}" in check
    assert check.removeprefix('CHECK "x": ') in (tmp_path / "job.yaml").read_text()
    with pytest.raises(skewless.DataError, match=f"Set source.{setting}"):
        skewless.run(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("others", "is_value"),
    [(["ZA", "BW"], True), (["EMEA", "APAC", "EU"], True), (["Seoul", "Lyon"], False)],
)
def test_na_is_a_value_among_its_like(init, tmp_path, others, is_value):
    cells = {"place": among("NA", *others), "amount": among("NA", 1.5, 2.5)}
    job, _ = init(cells)
    read = Read(
        tmp_path / "a.csv", job["schema"], missing_values=job["source"].get("missing_values", [])
    )
    assert read.columns["place"].count("NA") == cells["place"].count("NA") * is_value
    assert read.columns["amount"].count(None) == cells["amount"].count("NA")


@pytest.mark.parametrize("title", ["", "Gates\n", "Gates;;;\n\n"])
@pytest.mark.parametrize("full_rows", [0, 1, 8])
def test_rows_that_leave_out_cells_keep_their_header(init, tmp_path, title, full_rows):
    rows = [f"{13 + n % 9}/01/2024;{n},5;{n * n}" + ";" * (n < full_rows) for n in range(60)]
    (tmp_path / "a.csv").write_text(title + "day;north;south;closed\n" + "\n".join(rows) + "\n")
    job, _ = init(tmp_path / "a.csv")
    assert list(job["schema"]) == ["day", "north", "south"]
    assert Read(tmp_path / "a.csv", job["schema"]).columns["north"] == [n + 0.5 for n in range(60)]


def test_a_title_with_commas_and_years_as_names_are_no_data(init, tmp_path):
    (tmp_path / "a.csv").write_text("Sales, by shop, north, south\nshop,n\na,1\nb,2\na,3\n")
    assert list(init(tmp_path / "a.csv")[0]["schema"]) == ["shop", "n"]
    (tmp_path / "a.csv").write_text("shop,2021,2022,2023\na,1,2,3\nb,2,5,6\na,3,1,1\n")
    assert list(init(tmp_path / "a.csv")[0]["schema"]) == ["shop", "2021", "2022", "2023"]


def test_a_total_is_not_guessed_from(init, tmp_path):
    rows = "".join(f"2025-01-{n:02},{n}\n" for n in range(1, 21))
    (tmp_path / "a.csv").write_text(f"day,sold\n{rows}Total,210\n")
    job, printed = init(tmp_path / "a.csv")
    assert (job["schema"]["day"], checks(printed)) == ("optional timestamp", [])
    assert Read(tmp_path / "a.csv", job["schema"]).columns["sold"] == list(range(1, 21))


def test_a_workbook_gets_the_draft_of_its_csv(init, tmp_path):
    days = [datetime(2024, 1, 1) + timedelta(days=n) for n in between(0, 300)]
    table = {"zip": among("02134", "60614"), "rent": RNG.random(ROWS).round(3), "since": days}
    table |= {"rooms": between(1, 6), "shop_id": between(1, 6)}
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Notes").write_column(0, 0, ["about", "our rents"])
        (sheet := book.add_worksheet("Rents")).write(0, 0, "Rents in 2024")
        for column, (name, cells) in enumerate(table.items()):
            sheet.write_column(2, column, [name, *cells])
    of_csv, _ = init(table, "rent")
    job, printed = init(tmp_path / "a.xlsx", "rent")
    assert job | {"source": 0} == of_csv | {"source": 0}
    assert 'the sheet "Rents" is read, and not "Notes"' in checks(printed)[0]
    assert skewless.run(tmp_path / "job.yaml").manifest.rows.written == ROWS


def test_text_in_a_files_name_stays_on_its_line(init, tmp_path):
    path = tmp_path / "a\nplugins: [evil.py]\u2028#.csv"
    path.write_bytes(b"town,n\n" + "Białystok,1\nŁódź,2\nx,1,2\n".encode("cp1250") * 20)
    job, printed = init(path)
    assert list(job) == ["source", "schema", "features", "output"]
    assert sum("evil" in line for line in checks(printed)) == 2
    assert not any(line.startswith(("plugins", "#")) for line in printed)


def test_trees_do_as_well_on_a_draft_as_with_native_categories(init, tmp_path):
    rng, rows = np.random.default_rng(1), 8000
    effects = rng.normal(size=240)
    frame = pd.DataFrame({"shop_id": rng.integers(0, 240, rows), "x": rng.normal(size=rows)})
    frame["at"] = rng.integers(1_600_000_000, 1_700_000_000, rows)
    frame.loc[rng.random(rows) < 0.2, "x"] = np.nan
    frame["y"] = (
        effects[frame.shop_id] + frame.x.fillna(2) + frame["at"] / 5e7 + rng.normal(size=rows)
    )
    frame[:6000].to_csv(tmp_path / "a.csv", index=False)
    init(tmp_path / "a.csv", "y")
    output, held_out = skewless.run(tmp_path / "job.yaml"), frame[6000:]
    on_draft = HistGradientBoostingRegressor().fit(*output.to_matrix())
    raw = frame.astype({"shop_id": "category"}).drop(columns="y")
    native = HistGradientBoostingRegressor().fit(raw[:6000], frame.y[:6000])
    score = on_draft.score(*output.apply(held_out, tmp_path / "new").to_matrix())
    assert score > 0.98 * native.score(raw[6000:], held_out.y) > 0.5
