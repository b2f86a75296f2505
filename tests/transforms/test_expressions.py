"""Expressions agree with NumPy, in a traced graph as TensorFlow optimizes it."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pytest

from skewless.columns.arrays import arrow_type
from skewless.pipelines.jobs import load_job
from skewless.transforms.evaluation import Evaluation, traced
from skewless.transforms.fitted import FittedSteps
from skewless.transforms.raw import raw_tensors


def evaluate(expressions, schema, rows):
    """Each one's values, with None where it is missing, before they are stored as float32."""
    features = {
        str(n): {"expr": e, "ops": [{"fill_missing": 0}]} for n, e in enumerate(expressions)
    }
    job = load_job({"schema": schema, "features": features})

    def results(raw):
        evaluation = Evaluation(raw, FittedSteps.empty())
        values = (evaluation.values(step.inputs[0]) for step in job.features.values())
        return [(x.flat, False if x.missing is None else x.missing) for x in values]

    arrays = {name: pa.array(rows[name], arrow_type(kind)) for name, kind in job.schema.items()}
    computed = traced(results, job.schema)(raw_tensors(arrays, job.schema))
    return [
        np.where(missing, None, flat.numpy().astype(object)).tolist() for flat, missing in computed
    ]


ROWS = 60
RNG = np.random.default_rng(0)
SCHEMA = {"x": "optional float", "y": "float", "n": "optional int", "m": "int"}
VALUES = {
    "x": RNG.normal(0, 5, ROWS).astype(np.float32).astype(float),
    "y": RNG.integers(-8, 9, ROWS) / 4,
    "n": RNG.integers(-9, 10, ROWS),
    "m": RNG.integers(-3, 4, ROWS),
}
GAPS = {
    name: RNG.random(ROWS) < 0.15 * kind.startswith("optional") for name, kind in SCHEMA.items()
}


@dataclass
class Term:
    text: str
    values: Any
    missing: Any
    columns: frozenset


def term(text, values, parts, missing=None):
    values = np.broadcast_to(values, ROWS)
    values = values.astype(np.int64) if values.dtype == bool else values
    missing = np.any([part.missing for part in parts], 0) if missing is None else missing
    missing = missing | ~np.isfinite(values)
    columns = frozenset().union(*(part.columns for part in parts))
    return Term(f"({text})", np.where(missing, 0, values), missing, columns)


def number(rng, depth):
    if not depth:
        if rng.random() < 0.25:
            constant = rng.choice([2, 3, -7, 0, 0.5, -1.25, 49.0])
            return term(constant, constant, [], np.zeros(ROWS, bool))
        name = rng.choice(list(SCHEMA))
        return Term(name, VALUES[name], GAPS[name], frozenset(name))
    a, b = number(rng, depth - 1), number(rng, rng.randrange(depth))
    form = rng.choice(["arithmetic"] * 4 + ["function", "whole", "pair", "if", "coalesce", "power"])
    if form == "arithmetic":
        sign = rng.choice(["+", "-", "*", "/", "//", "%"])
        by_zero = (b.values == 0) & (sign in ("/", "//", "%"))
        values = eval(f"a {sign} b", {"a": a.values, "b": b.values})
        return term(f"{a.text} {sign} {b.text}", values, [a, b], a.missing | b.missing | by_zero)
    if form == "function":
        name = rng.choice(["abs", "sqrt", "negative"])
        return term(f"{name.replace('negative', '-')}({a.text})", getattr(np, name)(a.values), [a])
    if form == "whole":
        name = rng.choice(["round", "floor", "ceil"])
        return term(f"{name}({a.text})", getattr(np, name)(a.values).astype(np.int64), [a])
    if form == "pair":
        name = rng.choice(["min", "max"])
        values = getattr(np, f"{name}imum")(a.values, b.values)
        return term(f"{name}({a.text}, {b.text})", values, [a, b])
    if form == "power":
        return term(f"{a.text} ** 2", a.values**2, [a])
    if form == "coalesce":
        values = np.where(a.missing, b.values, a.values)
        return term(f"coalesce({a.text}, {b.text})", values, [a, b], a.missing & b.missing)
    test = condition(rng, depth - 1)
    values, missing = (
        np.where(test.values, *pair) for pair in ((a.values, b.values), (a.missing, b.missing))
    )
    return term(
        f"{a.text} if {test.text} else {b.text}", values, [a, b, test], missing | test.missing
    )


def condition(rng, depth):
    form = rng.choice(
        ["compare", "compare", "in", "is_missing"] + ["not", "and", "or"] * bool(depth)
    )
    if form in ("and", "or"):
        a, b = condition(rng, depth - 1), condition(rng, depth - 1)
        is_guarded = bool(a.columns & b.columns) & (a.values == (form == "or"))
        values = getattr(np, f"logical_{form}")(a.values, b.values)
        return term(
            f"{a.text} {form} {b.text}", values, [a, b], a.missing | (b.missing & ~is_guarded)
        )
    if form == "not":
        a = condition(rng, depth - 1)
        return term(f"not {a.text}", a.values == 0, [a])
    a, b = number(rng, depth), number(rng, 0)
    if form == "in":
        return term(f"{a.text} not in [1, -2, 0.5]", ~np.isin(a.values, [1, -2, 0.5]), [a])
    if form == "is_missing":
        return term(f"is_missing({a.text})", a.missing, [a], np.zeros(ROWS, bool))
    sign = rng.choice(["<", "<=", "==", "!=", ">=", ">"])
    return term(
        f"{a.text} {sign} {b.text}", eval(f"a {sign} b", {"a": a.values, "b": b.values}), [a, b]
    )


def random_term(rng):
    """The last bit of exp or sin may differ, so they come last, where nothing amplifies it."""
    if rng.random() < 0.3:
        return condition(rng, 2)
    inner, name = number(rng, 3), rng.choice([None] * 4 + ["exp", "log", "sin", "cos"])
    return (
        term(f"{name}({inner.text})", getattr(np, name)(inner.values), [inner]) if name else inner
    )


def test_random_expressions_agree_with_numpy():
    rng = random.Random(0)
    with np.errstate(all="ignore"):
        terms = [t for t in (random_term(rng) for _ in range(70)) if t.columns]
    rows = {name: np.where(GAPS[name], None, VALUES[name]).tolist() for name in SCHEMA}
    for wanted, got in zip(terms, evaluate([t.text for t in terms], SCHEMA, rows), strict=True):
        assert [value is None for value in got] == wanted.missing.tolist(), wanted.text
        values = np.array([value for value in got if value is not None] or wanted.values[:0])
        assert values.dtype == wanted.values.dtype, wanted.text
        np.testing.assert_allclose(
            values, wanted.values[~wanted.missing], 1e-12, 1e-300, False, wanted.text
        )


LARGEST, LEAST = 2**63 - 1, -(2**63)
TYPES = {
    "big": "int",
    "d": "int",
    "p": "float",
    "s": "optional string",
    "ids": "list of int",
    "t": "timestamp",
    "price (usd)": "float",
    "user.age": "int",
    "ﬁ": "int",
}
CELLS = {
    "big": [2**53 + 1, LARGEST, LEAST],
    "d": [0, 1, -1],
    "p": [0.1, 49.0, 2.5],
    "s": ["서울", None, "a"],
    "ids": [[], [1, 2], [3]],
    "t": [0, 86_400, 1_735_689_600],
    "price (usd)": [1.0, 2.0, 3.0],
    "user.age": [1, 2, 3],
    "ﬁ": [4, 5, 6],
}
EDGES = {
    "big + 1": [2**53 + 2, None, LEAST + 1],
    "big - 2 * d * d": [2**53 + 1, LARGEST - 2, None],
    "big * 2": [2**54 + 2, None, None],
    "big // d": [None, LARGEST, None],
    "big % d": [None, 0, 0],
    "abs(big)": [2**53 + 1, LARGEST, None],
    "big == 9007199254740992": [0, 0, 0],
    "(d + 2) ** 39": [2**39, 3**39, 1],
    "(d + 2) ** 40": [2**40, None, 1],
    "2 ** d": [1.0, 2.0, 0.5],
    "floor(p * 1e18) // 1000000000000000000": [0, None, 2],
    "p > 0.1": [0, 1, 1],
    "p in [0.1, 2.5]": [1, 0, 1],
    "p / 49 == 1": [0, 1, 0],
    "(d + 1) // 0.1": [9.0, 19.0, 0.0],
    "round(p)": [0, 49, 2],
    "round(p / 3, 2)": [0.03, 16.33, 0.83],
    "round(p, -1)": [0.0, 50.0, 0.0],
    "0 <= d < 1": [1, 0, 0],
    "d == 0 or p / d > 1": [1, 1, 0],
    "d == 1 or s == 'a'": [0, None, 1],
    "length(s)": [2, None, 1],
    "length(ids) + d": [0, 3, 0],
    "coalesce(s, '') + '!'": ["서울!".encode(), b"!", b"a!"],
    "t - '1970-01-02'": [-86_400, 0, 1_735_603_200],
    "t + 60 >= '2025-01-01T00:01:00Z'": [0, 0, 1],
    "col('price (usd)') * user.age": [1.0, 4.0, 9.0],
    "  ﬁ\n  + 1  # as typed, though Python reads the name as fi": [5, 6, 7],
}


@pytest.fixture(scope="module")
def edges():
    return dict(zip(EDGES, evaluate(EDGES, TYPES, CELLS), strict=True))


@pytest.mark.parametrize("text", EDGES)
def test_an_edge(edges, text):
    assert [(type(value), value) for value in edges[text]] == [(type(v), v) for v in EDGES[text]]


def test_haversine_km():
    rows = {"a": [0, 0, 90, 30], "b": [0, 10, 0, 5], "c": [0, 0, -90, 30], "d": [90, 10, 0, 185]}
    (distances,) = evaluate(["haversine_km(a, b, c, d)"], dict.fromkeys(rows, "float"), rows)
    np.testing.assert_allclose(distances, np.radians([90, 0, 180, 120]) * 6371.0088, atol=1e-6)
