"""In an ONNX export, every op gives what it gives in TensorFlow, on seeded data."""

import json

import numpy as np
import pytest

import skewless
from onnx_support import LETTERS
from op_cases import CASES, SCHEMA
from skewless.schemas.names import safe_names
from skewless.transforms.expressions import _ON_FLOATS
from skewless.transforms.onnx.session import open_session, run_session
from skewless.transforms.ops.registry import built_in_ops

FILL = {"fill_missing": 0}
TOKENS = [
    "a",
    "New York",
    "New\u00a0York\ufeff",
    "Zürich",
    "Zu\u0308rich",
    "한글",
    "007",
    "7.0",
    "?",
]
COLUMNS = {name: kind for name, kind in SCHEMA.items() if kind != "image"} | {
    "code": "string",
    "wide": "optional float64",
    "big": "int",
    "flag": "optional bool",
    "words": "list of string",
    "blob": "bytes",
}
EXPRESSIONS = [
    *(
        f"{a} {sign} {b}"
        for sign in ("+", "-", "*", "/", "//", "%")
        for a, b in ("xn", ("big", "n"))
    ),
    *("x ** 0.5", "n ** 3", "big ** 2", "-x", "round(x, 2)"),
    *(f"{name}(x)" for name in ("abs", "round", "floor", "ceil", "sqrt", "exp", "sin", "cos")),
    *("log(abs(x) + 1)", "min(x, n)", "max(big, n)", "haversine_km(x, n, 41.9, wide)"),
    *("length(s)", "length(blob)", "length(words)", "coalesce(x, wide)", "x > 0.1 or not flag"),
    "n if is_missing(s) or code in ['a', '한글'] else big",
]
MORE = {
    **{f"expr {n}": (text, [FILL]) for n, text in enumerate(EXPRESSIONS)},
    "expr of text": ("code + '-' + s", [{"hash": 10**9}]),
    "z_score per": ("wide", [{"z_score": {"per": "code"}}]),
    "min_max of a list": ("amounts", [{"min_max": {"per": "s"}}]),
    "bucketize per": ("x", [{"bucketize": {"buckets": 4, "per": "n"}}]),
    "bucketize many": ("wide", ["log1p", FILL, {"bucketize": 100}]),
    "bucketize ints": ("big", [{"bucketize": 5}]),
    "vocabulary of forms": ("code", [{"vocabulary": {"top_k": 5, "oov_buckets": 7}}]),
    "vocabulary of bytes": ("blob", [{"vocabulary": {"oov_buckets": 3}}]),
    "vocabulary of words": ("words", [{"vocabulary": {"oov_buckets": 3}}, "pad"]),
    "vocabulary nested": ("visits", ["vocabulary"]),
    "hash of text": ("text", [{"hash": 2**40}]),
    "hash of ints": ("big", [{"hash": 1000}]),
    "split at a space": ("text", ["lower", {"split": " "}, {"ngrams": [2, 3]}, {"hash": 99}]),
    "one_hot of a bool": ("flag", ["one_hot"]),
    "lookup by padded digits": ("shops.size", [FILL]),
    "lookup of a list": ("shops.tags", ["vocabulary", "multi_hot"]),
}
CHAINS = {
    name: (column, ops) for name, (column, ops, _) in CASES.items() if column != "picture"
} | MORE


def rows(count, seed):
    rng = np.random.default_rng(seed)

    def of(values):
        return values[rng.integers(len(values))]

    def text(longest):
        return "".join(of(LETTERS) for _ in range(rng.integers(longest + 1)))

    def some(make):
        return [make() for _ in range(rng.integers(4))]

    def token():
        return of(
            [of(TOKENS), of(TOKENS), f" {of(TOKENS)} ", "x" + text(4), f"00{rng.integers(9)}"]
        )

    def number():
        return of([rng.normal(3, 1), rng.lognormal(2, 2), float(rng.integers(4)), 0.1])

    makers = {
        "x": number,
        "n": lambda: int(of([rng.integers(-3, 12), rng.integers(-(2**40), 2**40), -999])),
        "s": token,
        "text": lambda: text(of([5, 30, 30, 300])),
        "ids": lambda: some(lambda: int(rng.integers(30))),
        "when": lambda: int(rng.integers(-(2**32), 2**33)),
        "code": token,
        "wide": number,
        "big": lambda: int(of([rng.integers(-9, 9), rng.integers(-(2**63), 2**63)])),
        "flag": lambda: bool(rng.integers(2)),
        "words": lambda: some(token),
        "amounts": lambda: some(number),
        "visits": lambda: some(lambda: some(lambda: int(rng.integers(9)))),
        "blob": lambda: token().encode(),
    }
    gaps = {name: 0.1 * kind.startswith("optional") for name, kind in COLUMNS.items()}
    return {
        name: [None if rng.random() < gaps[name] else make() for _ in range(count)]
        for name, make in makers.items()
    }


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx_ops")
    tables = {
        "names": [{"n": 9, "name": "nine"}, {"n": 11, "name": "11"}],
        "shops": [
            {"code": c, "size": n, "tags": ["p", c][:n]} for n, c in enumerate(["a", "07", "3"])
        ],
    }
    for name, table in tables.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, table)))
    shops = {"size": "int", "tags": "list of string"}
    job = {
        "source": {"missing_values": ["-999"], "trim": True},
        "schema": COLUMNS,
        "lookups": {
            "names": {"path": f"{folder}/names.jsonl", "key": "n", "schema": {"name": "string"}},
            "shops": {"path": f"{folder}/shops.jsonl", "key": "code", "schema": shops},
        },
        "features": {
            name: {"expr" if name.startswith("expr") else "from": column, "ops": ops}
            for name, (column, ops) in CHAINS.items()
        },
    }
    output = skewless.run(job, data=rows(300, seed=0), output=folder / "out")
    output.export(None, folder / "export", format="onnx")
    return output, skewless.load_export(folder / "export")


@pytest.fixture(scope="module")
def results(exported):
    (output, export), data = exported, rows(600, seed=1)
    return output.transform(data), export.predict(data)


def test_every_op_but_those_on_images_has_a_case():
    """tests/functions/test_in_onnx.py has users' code, and test_history_export.py has `within`.
    A weight is not served."""
    others = {
        "resize",
        "normalize",
        "balanced",
        "downsample",
        "within",
        "preprocessing_fn",
        "tft.vocabulary",
        "tft.bucketize",
    }
    assert {name.split()[0] for name in CHAINS} == built_in_ops().keys() - others
    assert [name for name in _ON_FLOATS.keys() - {"negative"} if name not in str(EXPRESSIONS)] == []


def padded(lists, like):
    if not isinstance(lists, list):
        return lists
    dense = np.full_like(like, b"" if like.dtype == object else 0)
    for place, item in enumerate(lists):
        dense[place] = padded(item, like[place]) if like.ndim > 1 else item
    return dense


@pytest.mark.parametrize("name", CHAINS)
def test_an_op_gives_the_values_of_tensorflow(results, name):
    """Floats to the last bit, as a tree's threshold can be a value of the records."""
    got = results[1][safe_names(CHAINS)[name]]
    wanted = padded(results[0][name], got)
    assert len(np.unique(wanted)) > 1
    np.testing.assert_array_equal(got, wanted)


def test_plain_onnxruntime_takes_an_empty_batch(exported):
    session = open_session(f"{exported[1].path}/model.onnx")
    dtypes = {"string": object, "float": "float32", "double": "float64"}
    inputs = {
        x.name: np.zeros([0] * len(x.shape), dtypes.get(x.type[7:-1], x.type[7:-1]))
        for x in session.get_inputs()
    }
    assert {len(values) for values in run_session(session, inputs).values()} == {0}
