"""A messy table's cells give one feature through every entrance, or all of them refuse."""

import csv
import functools
import json
import math
import random
from datetime import UTC, datetime, timedelta, timezone

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import skewless
from skewless.columns.coerce import coerce
from skewless.columns.times.dates import are_served
from skewless.schemas.manifest import ColumnSpec
from skewless.schemas.spelling import Spelling
from skewless.serving.export.text_inputs import from_text
from skewless.serving.verify.onnx.known_values import KnownValues
from support import example, post, rejects, served_here, stored

ROWS = 40
SCHEMA = {
    "row": "int",
    "city": "optional string",
    "note": "string",
    "store": "optional string",
    "price": "optional float",
    "count": "optional int",
    "big": "int",
    "ok": "optional bool",
    "day": "optional timestamp",
    "at": "timestamp",
    "steps": "list of int",
}
FEATURES = {
    "row": [],
    "city": ["vocabulary"],
    "note": [],
    "store": [{"fill_missing": "none"}],
    "price": [{"fill_missing": -1}],
    "price_z": {"from": "price", "ops": [{"impute": "mean"}, "z_score"]},
    "count": [{"fill_missing": -1}],
    "big": [],
    "ok": [{"fill_missing": False}],
    "day": {"from": "day", "ops": [{"date_part": "year"}, {"fill_missing": -1}]},
    "at": [],
    "steps": [{"pad": 3}],
}
REFUSED = (skewless.DataError, tf.errors.InvalidArgumentError)


class Table:
    """Random values, and a messy cell for each. Every fourth row has one fault."""

    def __init__(self, seed, suffix):
        self.rng, self.suffix = random.Random(seed), suffix
        self.comma = suffix == "csv" and seed % 2 == 1
        self.trim = suffix == "csv" and seed % 3 != 2
        self.ticks = [1000, 1, 10**9, 10**6][seed % 4]
        made = [{name: getattr(self, name)() for name in list(SCHEMA)[1:]} for _ in range(ROWS)]
        self.values = [{"row": n} | {k: own[k][0] for k in own} for n, own in enumerate(made)]
        self.rows = [{"row": n} | {k: own[k][1] for k in own} for n, own in enumerate(made)]
        self.bad = range(3, ROWS, 4)
        self.good = [n for n in range(ROWS) if n not in self.bad]
        faults = self.faults()
        for turn, n in enumerate(self.bad):
            self.rows[n] |= faults[turn % len(faults)]
        self.cells = [dict(row) for row in self.rows]
        if suffix == "jsonl":
            self.disturb_keys()

    def faults(self):
        gap = "[1, NaN, 3]" if self.suffix == "csv" else [1, math.nan, 3]
        other_mark = "12.5" if self.comma else "12,5"
        changes = {"price": other_mark, "count": "1e-1", "big": "NA", "ok": "2", "at": "noon"}
        changes |= {"day": "2025-02-30", "note": "unknown", "steps": gap}
        return [{name: cell} for name, cell in changes.items()]

    def disturb_keys(self):
        for n in self.good[::3]:
            self.rows[n] = {self.rng.choice([k, k.upper()]): v for k, v in self.rows[n].items()}
            self.rows[n]["extra"] = {"price": "cheap"}
        for n in self.good[1::3]:
            self.rows[n] = {key: cell for key, cell in self.rows[n].items() if cell != ""}
        *_, near, unknown = self.bad
        self.rows[near] = dict(self.cells[0], row=near)
        self.rows[near]["prices"] = self.rows[near].pop("price")
        self.rows[unknown] = {"fare": 1}

    def spaced(self, text):
        return " " * self.rng.choice([0, 0, 1, 3]) + text + " " * self.rng.choice([0, 0, 1])

    def or_missing(self, value, *spellings, listed="-999"):
        if self.rng.random() < 0.25:
            words = ["", "NA", "null", "?", "-999", listed, "unknown"]
            value, spellings = None, words
        return value, self.spaced(self.rng.choice(spellings))

    def city(self):
        cell = self.spaced(self.rng.choice(["Seoul", "서울", "New York", "NA", "unknown", ""]))
        return cell, cell

    def note(self):
        cell = self.spaced(self.rng.choice(['say "hi"', "a,b;c", "two\nlines", "\ttab", "é\u00a0"]))
        return cell.strip(" ") if self.trim else cell, cell

    def store(self):
        choices = [("5", 5.0), ("0.1", 0.1), ("1000000000000000", 1e15), (None, None)]
        choices += [("5", 5), ("true", True), ("5.0", "5.0")] * (self.suffix == "jsonl")
        text, typed = self.rng.choice(choices)
        return text, text or "" if self.suffix == "csv" else typed

    def price(self):
        value = round(self.rng.uniform(0, 10 ** self.rng.randint(1, 7)), 2)
        spellings = [f"{value:.2f}", f"{value:,.2f}", f"{value:.10e}", f"+{value:.4f}"]
        if self.rng.random() < 0.2:
            value, spellings = self.rng.choice([(1234, ["1,234"]), (1.234, ["1.234"])])
        marks = str.maketrans(".,", ",.") if self.comma else {}
        return self.or_missing(
            value, *(text.translate(marks) for text in spellings), listed="-999.0".translate(marks)
        )

    def count(self):
        value = self.rng.choice([0, 7, 1_234_567, 2**53 - 1, 2**53 + 1, 2**63 - 1])
        grouped = f"{value:,}".replace(",", "." if self.comma else ",")
        return self.or_missing(value, str(value), f"00{value}", grouped)

    def big(self):
        value = self.rng.randint(-(2**63), 2**63 - 1)
        return value, self.spaced(str(value).replace("-", self.rng.choice("-−")))

    def ok(self):
        value = self.rng.random() < 0.5
        return self.or_missing(value, *["no FALSE 0 off F", "yes True 1 ON t"][value].split())

    def day(self):
        moment = datetime(self.rng.randint(1905, 2100), 6, self.rng.randint(1, 30), 7, tzinfo=UTC)
        local = moment.astimezone(timezone(timedelta(minutes=self.rng.choice([-300, 330, 540]))))
        plain = [f"{moment:%Y-%m-%d}", f"{moment:%Y-%m-%d %H:%M}", f"{moment:%Y-%m-%dT%H:%M:%S}.5Z"]
        return self.or_missing(int(moment.timestamp()), local.isoformat(), *plain)

    def at(self):
        seconds = self.rng.choice([-1, 1, 2, 2]) * self.rng.randint(10**8, 10**9)
        return seconds, self.spaced(str(seconds * self.ticks + self.rng.randrange(self.ticks)))

    def steps(self):
        items = [self.rng.randint(1, 9) for _ in range(self.rng.randint(0, 3))]
        return items, str(items) if self.suffix == "csv" else items

    def write(self, path):
        if self.suffix == "parquet":
            return pq.write_table(pa.Table.from_pylist(self.rows), path)
        with path.open("w", newline="", encoding="utf-8") as file:
            if self.suffix == "jsonl":
                return file.writelines(json.dumps(row) + "\n" for row in self.rows)
            quoting = self.rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
            writer = csv.DictWriter(file, SCHEMA, delimiter=",;"[self.comma], quoting=quoting)
            writer.writeheader()
            return writer.writerows(self.rows)

    def expected(self, n):
        """The features that need no fit, by arithmetic."""
        own = {name: -1 if value is None else value for name, value in self.values[n].items()}
        return {name: own[name] for name in ("row", "note", "count", "big", "at")} | {
            "store": self.values[n]["store"] or "none",
            "price": float(np.float32(own["price"])),
            "ok": int(own["ok"] is True),
            "day": -1 if own["day"] == -1 else datetime.fromtimestamp(own["day"], UTC).year,
            "steps": [*own["steps"], 0, 0, 0][:3],
        }


def plain(value):
    value = value.tolist() if hasattr(value, "tolist") else value
    return value.decode() if isinstance(value, bytes) else value


def rows_of(columns):
    columns = {name: list(map(plain, np.asarray(columns[name], object))) for name in FEATURES}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def padded(lists, padding):
    return [items + [padding] * (max(map(len, lists)) - len(items)) for items in lists]


def through_rows(call, table, numbers):
    return call([table.rows[n] for n in numbers])


def through_text(signature, table, numbers):
    """It takes only text, so a client spells its typed values."""
    rows = [table.cells[n] | {"store": table.values[n]["store"] or ""} for n in numbers]
    request = {name: [str(row[name]) for row in rows] for name in SCHEMA}
    lists = [list(map(str, json.loads(text.replace("nan", "NaN")))) for text in request["steps"]]
    request["steps"] = padded(lists, "")
    return signature(**{name: tf.constant(cells, tf.string) for name, cells in request.items()})


def through_typed(signature, table, numbers):
    request = {name: [table.values[n][name] for n in numbers] for name in SCHEMA}
    request["steps"] = padded(request["steps"], None)
    specs = signature.structured_input_signature[1]
    for name, spec in specs.items():
        is_text = spec.dtype == tf.string
        cells = [cell or "" for cell in request[name]] if is_text else request[name]
        request[name] = tf.constant(np.array(cells, spec.dtype.as_numpy_dtype), spec.dtype)
    return signature(**request)


def through_examples(signature, table, numbers):
    def items(name, value):
        if isinstance(value, list):
            return value
        return [{"price": float}.get(name, str.encode if isinstance(value, str) else int)(value)]

    records = [
        example(**{k: items(k, v) for k, v in table.values[n].items() if v not in (None, [])})
        for n in numbers
    ]
    return signature(examples=tf.constant(records))


def through_http(url, rows):
    status, answer = post(url, {"instances": rows})
    if status == 400:
        raise skewless.DataError(answer["error"])
    return {name: [row[name] for row in answer["predictions"]] for name in FEATURES}


def through_beam(output, elements, folder):
    def save(row):
        with open(folder / "applied", "a") as file:
            file.write(json.dumps(row, default=bytes.decode) + "\n")

    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Impulse() | beam.FlatMap(lambda _: elements)
        _ = rows | skewless.beam.Apply(output) | beam.Map(save)
    return list(map(json.loads, (folder / "applied").read_text().splitlines()))


@pytest.mark.filterwarnings("ignore::skewless.SkewlessWarning")
@pytest.mark.parametrize(("seed", "suffix"), [(0, "parquet"), (1, "csv"), (2, "csv"), (3, "jsonl")])
def test_a_cell_gives_one_feature_through_every_entrance(seed, suffix, tmp_path):
    table = Table(seed, suffix)
    table.write(file := tmp_path / f"rows.{suffix}")
    source = {"path": str(file), "missing_values": [-999, "unknown"], "max_rejects": 0.5}
    source |= {"trim": False} if suffix == "csv" and not table.trim else {}
    job = {"source": source, "schema": SCHEMA, "features": FEATURES}
    output = skewless.run(job, output=tmp_path / "out")
    columns = {n: own if n == "steps" else [x for (x,) in own] for n, own in stored(output).items()}
    records = dict(zip(table.good, rows_of(columns), strict=True))
    assert len(rejects(output)) == len(table.bad)
    for n, record in records.items():
        assert record == record | table.expected(n)

    output.export(None, tmp_path / "export")
    export = skewless.load_export(tmp_path / "export")
    export.predict_files(file, tmp_path / "predictions")
    predicted = pq.read_table(tmp_path / "predictions").to_pandas(integer_object_nulls=True)
    assert predicted.index[predicted["error"].notna()].tolist() == list(table.bad)
    previewed = skewless.preview(job)
    for way, answer in {"predict": predicted.iloc[table.good], "preview": previewed}.items():
        assert rows_of(answer) == list(records.values()), way
    alone = [pa.Table.from_pylist([table.cells[n]]) for n in range(12)]
    applied = through_beam(output, [*table.rows, *alone], tmp_path)
    twice = sorted(table.good + [n for n in table.good if n < len(alone)])
    assert sorted(applied, key=lambda row: row["row"]) == [records[n] for n in twice]

    loaded = export._loaded
    exact = [n for n in table.good if (table.values[n]["count"] or 0) < 2**53]
    with served_here(loaded) as url:
        ways = {
            name: (functools.partial(through_rows, call, table), table.good, table.bad)
            for name, call in [
                ("transform", output.transform),
                ("export.predict", export.predict),
                ("HTTP", functools.partial(through_http, url)),
            ]
        }
        for name, call, good, bad in [
            ("serve_text", through_text, table.good, table.bad),
            ("serving_default", through_typed, exact, sorted(set(table.good) - set(exact))),
            ("serve_examples", through_examples, table.good, []),
        ]:
            ways[name] = functools.partial(call, loaded.signatures[name], table), good, bad
        if seed == 1:  # the readers are the same, so one table will do
            with pytest.MonkeyPatch.context() as patch:  # `export` would refuse the largest ints
                patch.setattr(KnownValues, "check_inputs_hold_them", lambda _: None)
                output.export(None, tmp_path / "onnx", format="onnx")
            call = functools.partial(through_rows, skewless.load_export(tmp_path / "onnx").predict)
            refused = sorted(set(range(ROWS)) - set(exact))
            ways["ONNX"] = functools.partial(call, table), exact, refused
        for way, (call, good, bad) in ways.items():
            mixed = [table.rng.sample(good, size) for size in (2, 5, len(good))]
            for numbers in [*([n] for n in good), *mixed]:
                assert rows_of(call(numbers)) == [records[n] for n in numbers], way
            for numbers in (own for n in bad for own in ([n], [*table.rng.sample(good, 2), n])):
                with pytest.raises(REFUSED):
                    call(numbers)


SEEDS = {
    "float": ["12.5", "1,234.5", "1.234,5", "-1e-7", "1 000", ".5", "inf", "3e39", "-999.0", "NA"],
    "int": ["12", "1,234", "1.234", "9223372036854775807", "-9223372036854775808", "1e3", "-999"],
    "bool": ["true", "N", "1.0", "off", "-999", "?"],
    "timestamp": [
        *("2024-02-29", "2023-02-28T23:59:60Z", "0001-01-01 00:00+09:00", "9999-12-31T20-0330"),
        *("20250131", "1738333800", "1738333800123.5", "-1e9", "45000", "-999", "1900-01-01"),
        "20250131.0",
    ],
}
SIGNED = [
    "$1,234.5",
    "($5)",
    "$ -",
    "-$999",
    "5 USD",
    "$5 CAD",
    "7,5 %",
    "1.234 €",
    "(€12)",
    "#REF!",
]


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
        ("float", {"unit": "$"}),
        ("float", {"unit": "%", "decimal": ","}),
        ("int", {"unit": "€", "decimal": ","}),
        ("bool", {}),
        ("timestamp", {}),
        ("timestamp", {"epoch_unit": "ms"}),
        ("timestamp", {"epoch_unit": "s", "epochs_only": True}),
    ],
)
def test_serve_text_reads_a_cell_as_the_readers_do_or_refuses_it(base, written):
    rng, spelling = random.Random(0), Spelling(missing_values=("-999", "1900-01-01"), **written)
    column = ColumnSpec(f"optional {base}", "x", spelling)
    seeds = SEEDS[base] + SIGNED * bool(spelling.unit)
    cells = sorted({mutated(rng, rng.choice(seeds)) for _ in range(500)})
    values, wrong = coerce(cells, column.kind, spelling)
    may_refuse = wrong.copy()
    if base == "timestamp":
        may_refuse |= ~are_served(pa.array([cell.strip() for cell in cells]))
    assert 10 < wrong.sum() < len(cells) - 10

    @tf.function(autograph=False)
    def read(cells):
        values = from_text({"x": cells}, {"x": column})["x"].values
        return values[~tf.math.is_nan(values)] if base == "float" else values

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
