"""Messy tables, sent cell for cell as written, give what protobuf finds in the records."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from skewless.columns.coerce import coerce
from skewless.columns.dates import are_served
from skewless.schemas.manifest import ColumnSpec
from skewless.schemas.spelling import Spelling
from skewless.serving.export.text_inputs import from_text
from support import serve, stored

ROWS = 150
SCHEMA = {
    "city": "optional string",
    "note": "string",
    "price": "optional float",
    "count": "optional int",
    "big": "int",
    "ok": "optional bool",
    "day": "optional timestamp",
    "at": "timestamp",
}
FEATURES = {
    "city": ["vocabulary"],
    "note": [],
    "price": [{"fill_missing": -1}],
    "price_z": {"from": "price", "ops": [{"impute": "mean"}, "z_score"]},
    "count": [{"fill_missing": -1}],
    "big": [],
    "ok": [{"fill_missing": False}],
    "day": [{"date_part": "year"}, {"fill_missing": -1}],
    "at": [],
}


class Table:
    """Random values, and a messy cell for each."""

    def __init__(self, seed, is_csv):
        self.rng = rng = random.Random(seed)
        self.comma = is_csv and seed % 2 == 1
        self.trim = seed % 3 != 2 and is_csv
        self.ticks = [1000, 1, 10**9, 10**6][seed % 4]
        makers = {name: getattr(self, name) for name in SCHEMA}
        rows = [{name: make() for name, make in makers.items()} for _ in range(ROWS)]
        rng.shuffle(rows)
        self.values = {name: [row[name][0] for row in rows] for name in SCHEMA}
        self.cells = {name: [row[name][1] for row in rows] for name in SCHEMA}

    def spaced(self, text):
        return " " * self.rng.choice([0, 0, 1, 3]) + text + " " * self.rng.choice([0, 0, 1])

    def or_missing(self, value, *spellings, listed="-999"):
        if self.rng.random() < 0.25:
            words = ["", "NA", "null", "?", "-999", listed, "unknown"]
            value, spellings = None, words
        return value, self.spaced(self.rng.choice(spellings))

    def city(self):
        return None, self.spaced(
            self.rng.choice(["Seoul", "서울", "New York", "NA", "unknown", ""])
        )

    def note(self):
        cell = self.spaced(self.rng.choice(['say "hi"', "a,b;c", "two\nlines", "\ttab", "é\u00a0"]))
        return (cell.strip(" ") if self.trim else cell).encode(), cell

    def price(self):
        value = round(self.rng.uniform(0, 10 ** self.rng.randint(1, 7)), 2)
        spellings = [f"{value:.2f}", f"{value:,.2f}", f"{value:.10e}", f"+{value:.4f}"]
        marks = str.maketrans(".,", ",.") if self.comma else {}
        return self.or_missing(
            value, *(text.translate(marks) for text in spellings), listed="-999.0".translate(marks)
        )

    def count(self):
        value = self.rng.choice([0, 7, 1_234_567, 2**53 + 1, 2**63 - 1])
        grouped = f"{value:,}".replace(",", "." if self.comma else ",")
        return self.or_missing(value, str(value), f"00{value}", grouped)

    def big(self):
        value = self.rng.randint(-(2**63), 2**63 - 1)
        return value, self.spaced(str(value).replace("-", self.rng.choice("-−")))

    def ok(self):
        value = self.rng.random() < 0.5
        return self.or_missing(value, *["no FALSE 0 off F", "yes True 1 ON t"][value].split())

    def day(self):
        moment = datetime.fromtimestamp(self.rng.randint(-(2**31), 2**32), UTC)
        local = moment.astimezone(timezone(timedelta(minutes=self.rng.choice([-300, 330, 540]))))
        plain = [f"{moment:%Y-%m-%d}", f"{moment:%Y-%m-%d %H:%M}", f"{moment:%Y-%m-%dT%H:%M:%S}.5Z"]
        return self.or_missing(moment.year, local.isoformat(), *plain)

    def at(self):
        seconds = self.rng.choice([-1, 1, 2, 2]) * self.rng.randint(10**8, 10**9)
        return seconds, self.spaced(str(seconds * self.ticks + self.rng.randrange(self.ticks)))

    def write(self, path):
        rows = [
            dict(zip(SCHEMA, row, strict=True)) for row in zip(*self.cells.values(), strict=True)
        ]
        with path.open("w", newline="", encoding="utf-8") as file:
            if path.suffix == ".jsonl":
                file.writelines(json.dumps(row) + "\n" for row in rows)
                return rows
            quoting = self.rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
            writer = csv.DictWriter(file, SCHEMA, delimiter=",;"[self.comma], quoting=quoting)
            writer.writeheader()
            writer.writerows(rows)
        return rows


@pytest.mark.parametrize(("seed", "suffix"), [(0, "csv"), (1, "csv"), (2, "csv"), (3, "jsonl")])
def test_cells_as_written_give_the_records(seed, suffix, tmp_path):
    table = Table(seed, suffix == "csv")
    rows = table.write(file := tmp_path / f"rows.{suffix}")
    source = {"path": str(file), "missing_values": [-999, "unknown"], "max_rejects": 0}
    source |= {"trim": False} if suffix == "csv" and not table.trim else {}
    job = {"source": source, "schema": SCHEMA, "features": FEATURES}
    output = skewless.run(job, output=tmp_path / "out")
    records = {name: [value for (value,) in values] for name, values in stored(output).items()}
    for name in SCHEMA.keys() - {"city"}:
        fill = 0 if name == "ok" else -1
        written = [fill if value is None else value for value in table.values[name]]
        assert records[name] == (np.float32(written).tolist() if name == "price" else written), name

    output.export(None, tmp_path / "export")
    export = skewless.load_export(tmp_path / "export")
    export.predict_files(file, tmp_path / "predictions")
    answers = {
        "serve_text": serve(tmp_path / "export", "serve_text", **table.cells),
        "predict": export.predict(rows),
        "predict_files": pq.read_table(tmp_path / "predictions").to_pydict(),
        "transform": output.transform(rows),
    }
    for way, answer in answers.items():
        for name in FEATURES:
            assert np.array(answer[name], object).tolist() == records[name], (way, name)


SEEDS = {
    "float": ["12.5", "1,234.5", "1.234,5", "-1e-7", "1 000", ".5", "inf", "3e39", "-999.0", "NA"],
    "int": ["12", "1,234", "1.234", "9223372036854775807", "-9223372036854775808", "1e3", "-999"],
    "bool": ["true", "N", "1.0", "off", "-999", "?"],
    "timestamp": [
        *("2024-02-29", "2023-02-28T23:59:60Z", "0001-01-01 00:00+09:00", "9999-12-31T20-0330"),
        *("20250131", "1738333800", "1738333800123.5", "-1e9", "45000", "-999", "1900-01-01"),
    ],
}


def mutated(rng, text):
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randint(0, len(text))
        text = (
            text[:at] + rng.choice([*"0123456789.,-+e:TZ \t−", ""]) + text[at + rng.randint(0, 1) :]
        )
    return text


@pytest.mark.parametrize(
    ("base", "written"),
    [
        *((base, {"decimal": mark}) for base in ("float", "int") for mark in ".,"),
        ("bool", {}),
        ("timestamp", {}),
        ("timestamp", {"epoch_unit": "ms"}),
        ("timestamp", {"epoch_unit": "s", "epochs_only": True}),
    ],
)
def test_serve_text_reads_a_cell_as_the_readers_do_or_refuses_it(base, written):
    rng, spelling = random.Random(0), Spelling(missing_values=("-999", "1900-01-01"), **written)
    column = ColumnSpec(f"optional {base}", "x", spelling)
    cells = sorted({mutated(rng, rng.choice(SEEDS[base])) for _ in range(500)})
    values, wrong = coerce(cells, column.kind, spelling)
    may_refuse = wrong.copy()
    if base == "timestamp":
        may_refuse |= ~are_served(pa.array([cell.strip() for cell in cells]))
    assert 10 < wrong.sum() < len(cells) - 10
    read = tf.function(lambda x: from_text({"x": x}, {"x": column})["x"].values, autograph=False)
    for cell, value, is_wrong, is_other in zip(
        cells, values.tolist(), wrong, may_refuse, strict=True
    ):
        try:
            got = read(tf.constant([cell])).numpy().tolist()
        except tf.errors.InvalidArgumentError:
            assert is_other, cell
        else:
            # TensorFlow takes a float32 below 1.2e-38 for zero.
            expected = pytest.approx([] if value is None else [value], rel=0, abs=1.2e-38)
            assert (is_wrong, got) == (False, expected), cell
