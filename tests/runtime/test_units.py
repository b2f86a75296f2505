"""Numbers with a currency or a percent sign, in files and in every entrance."""

import json

import pandas as pd
import pytest
import tensorflow as tf

import skewless
from skewless.runtime.export import open_export
from skewless.storage.locate import locate
from support import Read, post, rejects, scalars, serve, served_here, write_csv

WRITTEN = {
    "$": {"$1,823.71": 1823.71, "-$5": -5, "$-5": -5, "($5.50)": -5.5, "$ (7)": -7, " $-  ": 0},
    "USD": {"USD 12.5": 12.5, "12.5 USD": 12.5, "US$3": 3, "$4 USD": 4, "9": 9},
    "€": {"1.234,50\u00a0€": 1234.5, "€ 0,5": 0.5, "−3,25 EUR": -3.25, "- €": 0},
    "%": {"7.5%": 7.5, "-12 %": -12, "%40": 40, "100": 100},
    "₩": {"₩12,000": 12000, "3,500원": 3500},
    "Rs": {"Rs. 1,00,000": 100000, "Rs.500": 500, "₹20": 20},
    "CAD": {"$5 CAD": 5, "C$6": 6},
    "a rare sign": {"₾7.5": 7.5},
    "none": {"(1,234.5)": -1234.5, "#DIV/0!": None, "#WERT!": None, "Err:502": None, "1e3": 1000},
}


def job(tmp_path, path, kind="optional float", **more):
    return {
        "source": {"path": path, **more},
        "schema": {"x": kind},
        "features": {"x": [{"fill_missing": -1}]},
        "output": {"path": str(tmp_path / "out")},
    }


@pytest.mark.parametrize("unit", WRITTEN)
def test_a_number_is_read_with_its_sign(tmp_path, unit):
    path = write_csv(tmp_path / "a.csv", {"x": list(WRITTEN[unit]), "n": [1] * len(WRITTEN[unit])})
    result = Read(path, {"x": "optional float64"})
    assert (result.columns["x"], result.rejects) == (list(WRITTEN[unit].values()), [])
    result.ledger.units.check()


@pytest.mark.parametrize(
    "cell", ["$5%", "$", "5 km", "$$5", "(-5)", "-", "5$5", "ABC 5", "$ five", "€5 USD"]
)
def test_what_is_no_number_stays_none(tmp_path, cell):
    result = Read(write_csv(tmp_path / "a.csv", {"x": [cell, "$1"]}), {"x": "float"})
    assert (result.columns["x"], len(result.rejects)) == ([1], 1)


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    """Its only signs lie far into the file."""
    folder = tmp_path_factory.mktemp("priced")
    columns = {"price": ["2"] * 5000 + ["$1,200.50"], "rate": ["7.5%"] * 5001, "n": [3] * 5001}
    output = skewless.run(
        {
            "source": {"path": write_csv(folder / "a.csv", columns), "range_bytes": 20_000},
            "schema": {"price": "optional float", "rate": "float", "n": "int"},
            "features": {"price": [{"fill_missing": -1}], "rate": [], "n": []},
        },
        output=folder / "out",
    )
    output.export(None, folder / "1")
    output.verify(folder / "1")
    return output, folder / "1"


def test_every_entrance_takes_the_fitted_unit_and_no_other(priced):
    output, folder = priced
    assert scalars(output, "price")[-1] == 1200.5
    export = skewless.load_export(folder)
    with served_here(open_export(locate(folder))) as url:

        def over_http(row):
            status, answer = post(url, {"instances": [row]})
            if status != 200:
                raise skewless.DataError(answer["error"])
            return {name: [value] for name, value in answer["predictions"][0].items()}

        entrances = [
            lambda row: output.transform([row]),
            lambda row: export.predict(pd.DataFrame([row])),
            lambda row: serve(folder, "serve_text", **{k: [v] for k, v in row.items()}),
            over_http,
        ]
        row = {"price": "($3.25)", "rate": "12 %", "n": "4"}
        for call in entrances:
            assert {name: own[0] for name, own in call(row).items()} == {
                "price": -3.25,
                "rate": 12,
                "n": 4,
            }
            assert call(row | {"price": "#VALUE!", "rate": "12"})["price"][0] == -1
            for other in ({"price": "€3"}, {"rate": "$12"}, {"n": "4%"}):
                with pytest.raises((skewless.DataError, tf.errors.InvalidArgumentError)):
                    call(row | other)
    with pytest.raises(skewless.DataError, match=r'"€3" is not a float in \$'):
        output.transform([row | {"price": "€3"}])


def test_new_data_in_another_currency_is_rejected(priced, tmp_path):
    path = write_csv(tmp_path / "b.csv", {"price": ["$1", "£2"], "rate": [1, 2], "n": [1, 2]})
    applied = priced[0].apply(path, tmp_path / "new", source={"max_rejects": 0.5})
    assert (scalars(applied, "price"), [reject["line"] for reject in rejects(applied)]) == (
        [1],
        [3],
    )


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "frame"])
def test_a_single_cell_in_another_currency_stops_the_run(tmp_path, form):
    frame = pd.DataFrame({"x": ["$1.50"] * 3000 + ["€2"]})
    path = tmp_path / f"a.{form}"
    frame.to_parquet(path) if form == "parquet" else frame.to_csv(path, index=False)
    if form == "jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    data = frame if form == "frame" else None
    with pytest.raises(skewless.DataError, match=r'"x" is in \$ here, and in € at \S+:300[12]'):
        skewless.run(job(tmp_path, str(path), range_bytes=5000), data=data)
    assert not (tmp_path / "out").exists()


def test_where_can_keep_one_currency(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"x": ["$1", "€2", "$3"], "shop": ["us", "de", "us"]})
    given = job(tmp_path, path, where="shop == us") | {"schema": {"x": "int", "shop": "string"}}
    assert scalars(skewless.run(given), "x") == [1, 3]


def test_percents_beside_fractions_stop_the_run(tmp_path):
    write_csv(tmp_path / "a.csv", {"x": ["7.5%", "12%"]})
    write_csv(tmp_path / "b.csv", {"x": [0.075, 0.12]})
    with pytest.raises(skewless.DataError, match=r"a.csv:2: .* percent sign here, and in \S+b.csv"):
        skewless.run(job(tmp_path, str(tmp_path / "*.csv")))


def test_so_they_do_in_new_data(priced, tmp_path):
    path = write_csv(tmp_path / "b.csv", {"price": [1, 2], "rate": ["5%", "0.075"], "n": [1, 2]})
    with pytest.raises(skewless.DataError, match="percent sign here"):
        priced[0].apply(path, tmp_path / "new")


def test_a_price_with_three_digits_after_its_point_is_ambiguous(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"x": ["Rp 15.000", "Rp 900"], "n": [1, 2]})
    with pytest.raises(skewless.DataError, match=r"Set source.decimal"):
        Read(path, {"x": "float"})
    assert Read(path, {"x": "float"}, decimal=",").columns["x"] == [15_000, 900]
    path = write_csv(tmp_path / "a.csv", {"x": ["1.125%", "2.250"], "n": [1, 2]})
    assert Read(path, {"x": "float"}).columns["x"] == [1.125, 2.25]


def test_a_lookup_is_held_to_one_currency_and_events_keep_theirs(run, tmp_path):
    path = write_csv(tmp_path / "a.csv", {"k": [1, 2], "t": ["2025-01-01"] * 2, "x": ["$1", "€2"]})
    data, schema = {"k": [1], "t": ["2025-01-02"]}, {"k": "int", "t": "timestamp"}
    table = {"path": path, "key": "k", "schema": {"x": "float"}}
    features = {"x": {"from": "side.x", "ops": [{"fill_missing": 0}]}}
    with pytest.raises(skewless.DataError, match=r"is in \$ here, and in €"):
        run(data, schema, features, lookups={"side": table})
    table |= {"time": "t", "schema": schema | {"x": "float"}, "where": "k == 1"}
    features = {"x": {"from": "side.x", "ops": [{"within": "7d"}, {"reduce": "sum"}]}}
    output = run(data, schema, features, events={"side": table})
    row = {"k": 1, "t": "2025-01-02", "side": [{"t": "2025-01-01", "x": "$4", "k": 1}]}
    assert output.transform([row])["x"].tolist() == [4]


@pytest.mark.parametrize("kind", ["int", "string"])
def test_ids_that_a_spreadsheet_rounded_get_a_warning(tmp_path, kind):
    path = write_csv(tmp_path / "a.csv", {"x": ["96385074", "4.00638E+12", "5.9E+12", "1E+3"]})
    [warning] = Read(path, {"x": kind}).warnings
    assert 'a.csv:3: this is one of 2 rows in which column "x" has lost digits' in warning
    assert Read(path, {"x": "float"}).warnings == []
