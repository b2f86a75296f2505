"""Mistakes in expressions, in the names between features, in lookups and in weights."""

import jsonschema
import pytest
from ruamel.yaml import YAML

from skewless import JobError
from skewless.pipelines.jobs import json_schema, load_job

HEAD = """\
schema: {x: float, n: optional int, s: string, t: timestamp, ids: list of int, y: bool}
lookups:
  zone: {path: zones.csv, key: id, from: s, schema: {name: string, tags: list of list of int}}
features:
"""


def load(tmp_path, features, rest=""):
    (tmp_path / "job.yaml").write_text(HEAD + "".join(f"  {line}\n" for line in features) + rest)
    return load_job(tmp_path / "job.yaml")


def error_of(tmp_path, features, rest=""):
    with pytest.raises(JobError) as caught:
        load(tmp_path, features, rest)
    return str(caught.value).replace(f"{tmp_path}/", "")


@pytest.mark.parametrize(
    ("text", "character", "words"),
    [
        ("x / secs", 5, 'column "secs" is not in schema'),
        ("'é' + s + zone.nam", 11, 'of lookup "zone". Did you mean "name"?'),
        ("x * s", 5, '"*" needs a number, but this is a string'),
        ("x > 1 and n", 11, "needs true or false, but this is an int"),
        ("s == 1", 6, "can't mix a string with an int"),
        ("s < 'b'", 1, "needs a number"),
        ("1 if y else s", 13, "can't mix"),
        ("ids + 1", 1, "Take its length()"),
        ("t + t", 5, "two timestamps can't be added"),
        ("t > 'monday'", 5, "is not a date"),
        ("t > 2024-11-15", 5, "Put a date in quotes"),
        ("t - 2024-01-01 > 0", 5, "Put a date in quotes"),
        ("t > 11/15/2024", 5, "a number, and not a time"),
        ("2024 == t", 1, "a number, and not a time"),
        ("t.hour", 1, "the op date_part"),
        ("y == true", 6, "Write True"),
        ("s == Seoul", 6, "If it is text, put it in quotes"),
        ("s + n", 1, "declare both as string"),
        ("log1p(x)", 1, "Write log(1 + x)"),
        ("s == ''", 6, "is_missing"),
        ("1 + sqr(x)", 5, 'unknown function "sqr". Did you mean "sqrt"?'),
        ("min(x)", 1, "takes 2 or more arguments, and has 1"),
        ("round(x, n)", 10, "round(x, 2)"),
        ("x in ids", 6, "a list of constants"),
        ("feature('x')", 1, 'there is no feature "x"'),
        ("col(s)", 1, "takes a name"),
        ("x + 99999999999999999999", 5, "doesn't fit in 64 bits"),
        ("n is None", 1, "is_missing(x)"),
        ("y & y", 1, "Write `and`"),
        ("x ^ 2", 1, "write **"),
        ("x + ids[0]", 5, "doesn't take this part of Python"),
        ("__import__('os').getcwd()", 1, "doesn't take this part of Python"),
        ("s.upper()", 1, "doesn't take this part of Python"),
        ("x +", 3, "ends too soon"),
        ("x = 1", 1, "=="),
        ("x) + (x", 2, "not one expression"),
        ("abs(x", 1, "brackets don't pair up"),
        ("1 + 2", 1, "the same in every row"),
        ("x" + " + x" * 150, 1, "over 100 deep"),
    ],
)
def test_an_expression_error_names_the_line_and_the_place(tmp_path, text, character, words):
    message = error_of(tmp_path, ["f:", "  ops: [fill_missing: 0]", f'  expr: "{text}"'])
    assert message.startswith(f'job.yaml:7: feature "f": expr, at character {character} (')
    assert words in message


@pytest.mark.parametrize(
    ("features", "rest", "words"),
    [
        (
            ["a: {from: b}", "b: {expr: a + 1}"],
            "",
            'a cycle: feature "a" needs feature "b", which needs feature "a"',
        ),
        (["a: {expr: n + 1}"], "", 'column "n" is optional, so this chain can end on a missing'),
        (["a: {from: zone.name}"], "", 'lookup "zone" has no value for an unknown key'),
        (["a: {from: x * 2}"], "", "For arithmetic, make a feature with expr"),
        (["ids: [vocabulary, pad: 3, keep: last]"], "", "It is an option: write pad: {keep:"),
        (["x: [robust_scale: {per: s}]"], "", "It takes none, so remove it"),
        (["x: [cyclic: 24, z_score]"], "", "can't follow cyclic, which gives a vector. Remove"),
        (["a: {from: [x, s], ops: [concat]}"], "", "vocabulary and one_hot"),
        (["ids: [target_encode: x]"], "", "For a list, use count"),
        (["y: []"], "label: y\nweight: {0: 1, 1: 5}", "Give a feature's, or balanced"),
        (["a: {expr: x, from: x}"], "", "expr names its own inputs"),
        (["a: {expr: min(x, 1)}"], "", "Put the whole expr in quotes"),
        (["x: [expr: x + 1]"], "", "It is a key beside `ops`"),
        (["a: {from: [x, n], ops: [concat]}"], "", 'column "n" is an optional int. Put fill_'),
        (["a: {from: t, ops: [date_part: {part: day, timezone: Chicago}]}"], "", "America/Chicago"),
        (["x: [clip: {quantiles: [0.9, 0.1]}]"], "", "the low one and the high one"),
        (["ids: [pad: {keep: last}]"], "", "without a length"),
        (["s: [target_encode]"], "", "the job has no label"),
        (["a: {from: y, ops: [target_encode: s]}"], "", 'its target "s" is a string'),
        (["s: [target_encode]"], "label: s", 'a cycle: feature "s" needs feature "s"'),
        (
            ["s: [vocabulary: {shared: v, top_k: 5}]", "n: [vocabulary: {shared: v, top_k: 6}]"],
            "",
            '"v" has top_k 5 in one feature and 6 in another',
        ),
        (
            ["s: [vocabulary: {shared: v}, vocabulary: {shared: v}]"],
            "",
            'the shared vocabulary "v" would be fitted on its own results',
        ),
        (["x: []"], "weight: x", "a weight goes with a label"),
        (["y: []"], "label: y\nweight: x", "Add it to features, as x: []"),
        (["y: []", "ids: []"], "label: y\nweight: ids", "Name one with a number per row"),
        (["x: []"], "label: x\nweight: balanced", 'one class per row, but label "x" is a float'),
    ],
)
def test_a_mistake_is_one_error(tmp_path, features, rest, words):
    (message,) = error_of(tmp_path, features, rest).splitlines()
    assert words in message
    assert message.startswith("job.yaml:")


@pytest.mark.parametrize(
    ("lookup", "words"),
    [
        ({"from": "x"}, 'a key is a string or an int, but "x" is a float'),
        ({"from": "idz"}, 'Did you mean "ids"?'),
        ({"from": "a"}, 'a cycle: feature "a" needs lookup "z", which needs feature "a"'),
        ({"from": "ids", "schema": {"v": "list of list of int"}}, "two is the limit"),
        ({"schema": {"v": "image"}}, "can't hold images"),
        ({"schema": {"v": "text"}}, 'column "v": unknown type "text". Did you mean "string"?'),
        ({"key": None}, "Add key, and from"),
        ({"path": None}, "Add path"),
        ({"where": "w > 1"}, 'column "w" is not in schema'),
        ({"kye": "n"}, 'Did you mean "key"?'),
    ],
)
def test_a_mistake_in_a_lookup_is_one_error(lookup, words):
    job = {
        "schema": {"x": "float", "n": "int", "ids": "list of int"},
        "lookups": {"z": {"path": "z.csv", "key": "n", "schema": {"v": "int"}} | lookup},
        "features": {"a": {"from": "z.v", "ops": ["vocabulary"]}},
    }
    with pytest.raises(JobError) as caught:
        load_job(job)
    (message,) = str(caught.value).splitlines()
    assert words in message


@pytest.mark.parametrize(
    "text", ["coalesce(n, 0)", "0 if is_missing(n) else n", "not is_missing(n) and n > 1"]
)
def test_an_expression_that_handles_a_gap_needs_no_fill(tmp_path, text):
    assert not load(tmp_path, [f'a: {{expr: "{text}"}}']).features["a"].type.optional


def test_a_date_in_quotes_is_no_subtraction(tmp_path):
    steps = load(tmp_path, ["""a: {expr: "s == 'by 2024-11-15' or t > '2024-11-15'"}"""]).features
    assert steps["a"].columns == ("s", "t")


def test_a_name_is_a_column_first_and_a_feature_may_come_later(tmp_path):
    lines = ["raw: {from: x}", "made: {expr: feature('x')}", "on: {from: made}", "x: [z_score]"]
    steps = load(tmp_path, lines).features
    assert steps["raw"].op is None
    assert steps["made"].key == steps["on"].key == steps["x"].key != steps["raw"].key


def test_a_long_line_of_features_is_refused_in_words(tmp_path):
    lines = [f"f{n}: {{expr: f{n + 1} + 1}}" for n in range(400)] + ["f400: {from: x}"]
    assert "nested too deeply" in error_of(tmp_path, lines)
    assert "over 120 ops in a row" in error_of(tmp_path, lines[::-1])


def test_the_json_schema_takes_the_new_keys(tmp_path):
    features = ["a: {expr: x * 2, ops: [clip: {quantiles: [0, 1]}]}", "y: []"]
    load(tmp_path, features, "label: y\nweight: balanced")
    document = YAML(typ="safe").load(tmp_path / "job.yaml")
    jsonschema.validate(document, json_schema())
    document["lookups"]["zone"]["kye"] = "id"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, json_schema())
