"""A seeded job with history, and its features by brute force, one row at a time."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DAY, START = 86_400, 1_735_689_600
EVAL_FROM = START + 24 * DAY
MISSING = -1
SCHEMA = {
    "id": "int",
    "paid_at": "timestamp",
    "customer": "optional string",
    "terminal": "int",
    "amount": "optional float",
    "items": "optional int",
    "shop": "optional string",
    "fraud": "bool",
}
DISPUTE_SCHEMA = {"upheld": "bool", "fee": "float", "state": "string"}
NUMBERS = ("count", "sum", "mean", "min", "max", "std", "first", "last", "distinct")


def _reduced(column, window):
    return {
        f"{column.replace('.', '_')}_{how}": {
            "from": column,
            "ops": [{"within": window}, {"reduce": how}, {"fill_missing": MISSING}],
        }
        for how in NUMBERS
    }


FEATURES = {
    **_reduced("bought.amount", "7d"),
    **_reduced("bought.items", "36h"),
    **_reduced("bought.seconds_ago", 3 * DAY),
    "shop_distinct": {"from": "bought.shop", "ops": [{"within": "7d"}, {"reduce": "distinct"}]},
    "shop_last": {
        "from": "bought.shop",
        "ops": [{"within": "7d"}, {"reduce": "last"}, {"fill_missing": "none"}],
    },
    "shops": {
        "from": "bought.shop",
        "ops": [{"within": "7d"}, {"fill_missing": "?"}, {"pad": {"length": 4, "keep": "last"}}],
    },
    "oldest_items": {"from": "bought.items", "ops": [{"within": "2d"}, {"pad": 3}]},
    "amounts": {"from": "bought.amount", "ops": [{"within": "5h"}, {"fill_missing": MISSING}]},
    "capped_sum": {
        "from": "bought.amount",
        "ops": [{"within": "1d"}, {"clip": {"max": 20}}, {"reduce": "sum"}],
    },
    "log_ages": {
        "from": "bought.seconds_ago",
        "ops": [{"within": "7d"}, "log1p", {"pad": {"length": 3, "keep": "last"}}],
    },
    "frauds": {"from": "seen.fraud", "ops": [{"within": "4d"}, {"reduce": "sum"}]},
    "risk": {
        "from": "disputes.upheld",
        "ops": [{"within": "10d"}, {"reduce": "mean"}, {"fill_missing": MISSING}],
    },
    "fee": {
        "from": "disputes.fee",
        "ops": [{"within": "3650d"}, {"reduce": "last"}, {"fill_missing": MISSING}],
    },
}


@dataclass
class Case:
    payments: list
    disputes: list

    @classmethod
    def seeded(cls, seed, rows=400):
        """With ties, gaps, missing values, rows long before and after the others, and a hot key."""
        rng = np.random.default_rng(seed)

        def sometimes(value):
            return None if rng.random() < 0.15 else value

        def moment():
            day = rng.choice([*range(10), *range(18, 30)])  # with a gap
            return int(START + day * DAY + rng.integers(0, 6) * 4 * 3600 + rng.integers(0, 2))

        payments = [
            {
                "id": row,
                "paid_at": moment(),
                "customer": sometimes("hot" if rng.random() < 0.4 else f"c{rng.integers(12)}"),
                "terminal": int(rng.integers(5)),
                "amount": sometimes(
                    float(rng.choice([0.1, 12.5, 99.99, -3.0, rng.normal(50, 30)]))
                ),
                "items": sometimes(int(rng.integers(-2, 6))),
                "shop": sometimes(str(rng.choice(["a", "B", "b", "ab", "é", "z", "10", "9"]))),
                "fraud": bool(rng.random() < 0.3),
            }
            for row in range(rows)
        ]
        payments[0] |= {"paid_at": START - 400 * DAY, "customer": "hot"}
        payments[1] |= {"paid_at": START + 33 * DAY, "customer": "hot"}
        payments[2] |= {"paid_at": START + DAY, "customer": "hot", "amount": 1e30}
        disputes = [
            {
                "terminal_id": int(rng.integers(1, 7)),
                "filed_at": moment() + DAY,
                "upheld": bool(rng.random() < 0.5),
                "fee": float(rng.integers(1, 50)),
                "state": str(rng.choice(["open", "closed", "void"])),
            }
            for _ in range(rows // 4)
        ]
        return cls(payments, disputes)

    def job(self, folder, features=FEATURES, files=3):
        """Writes the data there."""
        for name, rows in (("payments", self.payments), ("disputes", self.disputes)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            table = pa.Table.from_pylist(rows)
            for number, part in enumerate(np.array_split(np.arange(len(rows)), files)):
                pq.write_table(table.take(part), folder / name / f"{number}.parquet")
        return {
            "source": {
                "path": str(folder / "payments"),
                "where": "terminal != 4",
                "range_bytes": 1,
            },
            "schema": SCHEMA,
            "keys": ["id"],
            "splits": {"time": {"column": "paid_at", "from": {"eval": EVAL_FROM}}},
            "events": {
                "bought": {"key": "customer", "time": "paid_at"},
                "seen": {"key": ["terminal", "customer"], "time": "paid_at", "delay": "1d"},
                "disputes": {
                    "path": str(folder / "disputes"),
                    "schema": DISPUTE_SCHEMA,
                    "where": "state != void",
                    "key": "terminal_id",
                    "time": "filed_at",
                    "from": "terminal",
                    "at": "paid_at",
                    "delay": "2d",
                },
            },
            "features": features | {"fraud": []},
            "label": "fraud",
            "output": {"path": str(folder / "out"), "format": "parquet"},
        }

    @property
    def rows(self):
        """Those that pass the job's `where`."""
        return [row for row in self.payments if row["terminal"] != 4]

    def events_of(self, row):
        """All with the row's key: future ones, ties, the row itself, and void disputes too."""
        bought = [e for e in self.payments if row["customer"] and e["customer"] == row["customer"]]
        return {
            "bought": bought,
            "seen": [e for e in bought if e["terminal"] == row["terminal"]],
            "disputes": [e for e in self.disputes if e["terminal_id"] == row["terminal"]],
        }

    def request(self, row):
        return row | self.events_of(row)

    def assert_row(self, found, row, features=FEATURES):
        expected = self.expected(row, features)
        assert_features(found, {name: expected[name] for name in features}, row)

    def expected(self, row, features=FEATURES):
        """The columns that these features use order the events of one time."""
        named = {feature["from"] for feature in features.values()}

        def used(table, schema):
            return [name for name in schema if f"{table}.{name}" in named]

        events, now = self.events_of(row), row["paid_at"]

        def bought(column, span):
            seen = window(events["bought"], "paid_at", now, span, used("bought", SCHEMA))
            return [now - e["paid_at"] if column == "seconds_ago" else e[column] for e in seen]

        def disputes(column, span):
            own = [e for e in events["disputes"] if e["state"] != "void"]
            return [
                e[column]
                for e in window(
                    own, "filed_at", now - 2 * DAY, span, used("disputes", DISPUTE_SCHEMA)
                )
            ]

        spans = {"amount": 7 * DAY, "items": 36 * 3600, "seconds_ago": 3 * DAY}
        values = {
            f"bought_{column}_{how}": reduced(bought(column, span), how, MISSING)
            for column, span in spans.items()
            for how in NUMBERS
        }
        shops, ages = bought("shop", 7 * DAY), bought("seconds_ago", 7 * DAY)
        frauds = window(events["seen"], "paid_at", now - DAY, 4 * DAY, ("fraud",))
        return values | {
            "shop_distinct": reduced(shops, "distinct"),
            "shop_last": reduced(shops, "last", "none"),
            "shops": padded([shop or "?" for shop in shops[-4:]], 4, ""),
            "oldest_items": padded([n or 0 for n in bought("items", 2 * DAY)[:3]], 3, 0),
            "amounts": [MISSING if x is None else x for x in bought("amount", 5 * 3600)],
            "capped_sum": sum(min(x, 20) for x in bought("amount", DAY) if x is not None),
            "log_ages": padded([math.log1p(age) for age in ages[-3:]], 3, 0),
            "frauds": sum(event["fraud"] for event in frauds),
            "risk": reduced(disputes("upheld", 10 * DAY), "mean", MISSING),
            "fee": reduced(disputes("fee", 3650 * DAY), "last", MISSING),
        }


def window(events, time, end, span, used):
    """Oldest first, and then by the `used` columns: text by its bytes, and missing values last."""

    def order(event):
        values = (v.encode() if isinstance(v := event[name], str) else v for name in used)
        return event[time], [(v is None, v) for v in values]

    return sorted((e for e in events if end - span <= e[time] < end), key=order)


def reduced(items, how, of_nothing=None):
    items = [item for item in items if item is not None]
    if how in ("count", "distinct"):
        return len(items if how == "count" else set(items))
    if how == "sum":
        return math.fsum(items)
    if not items:
        return of_nothing
    functions = {"mean": statistics.fmean, "std": statistics.pstdev, "min": min, "max": max}
    return functions[how](items) if how in functions else items[0 if how == "first" else -1]


def padded(items, length, padding):
    return items + [padding] * (length - len(items))


def assert_features(found, expected, about=None):
    """Of one row. A list may have padding at its end, as an export gives it."""
    for name, wanted in expected.items():
        got = np.asarray(found[name]).tolist()
        if isinstance(wanted, list) and len(got) > len(wanted):
            assert not any(got[len(wanted) :]), (about, name)
            got = got[: len(wanted)]
        if np.asarray(wanted).dtype.kind == "U":
            assert np.char.encode(wanted).tolist() == _as_bytes(got), (about, name)
        else:
            np.testing.assert_allclose(got, wanted, 1e-6, 1e-9, err_msg=f"{about}: {name}")


def _as_bytes(text):
    if isinstance(text, list):
        return list(map(_as_bytes, text))
    return text.encode() if isinstance(text, str) else text


def records_by_id(output):
    tables = (output.to_arrow(split).to_pylist() for split in output.manifest.splits)
    return {row["id"]: row for rows in tables for row in rows}


def assert_records(output, case, features=FEATURES):
    records = records_by_id(output)
    assert len(records) == len(case.rows)
    for row in case.rows:
        case.assert_row(records[row["id"]], row, features)
