"""`store: false`: a feature that only other features use."""

import numpy as np
import pytest

import skewless
from support import scalars, stored, write_csv

SCHEMA = {"a": "float", "b": "optional float", "city": "string"}
DATA = {"a": [1.0, 6.0, -4.0, 8.0], "b": [2.0, 3.0, None, 0.0], "city": list("xyxz")}


def hidden(**feature):
    return feature | {"store": False}


def test_it_feeds_others_and_is_in_no_record_or_export(run, tmp_path):
    rates = write_csv(tmp_path / "rates.csv", {"key": ["X", "Y", "Z"], "rate": [10, 20, 30]})
    features = {
        "ratio": hidden(expr="a / b"),
        "key": hidden(**{"from": "city"}, ops=[{"replace": {"pattern": "x", "with": "X"}}]),
        "{}_scaled": hidden(each=["a"], ops=["z_score"]),
        "filled": {"from": "ratio", "ops": [{"fill_missing": -1}]},
        "guarded": {"expr": "coalesce(ratio, 0) + a_scaled"},
        "rate": {"from": "rates.rate", "ops": [{"fill_missing": 0}]},
    }
    lookups = {"rates": {"path": rates, "key": "key", "schema": {"rate": "int"}}}
    output = run(DATA, SCHEMA, features, lookups=lookups)
    assert sorted(stored(output)) == sorted(output.features) == ["filled", "guarded", "rate"]
    assert scalars(output, "filled") == [0.5, 2, -1, -1]
    assert scalars(output, "rate") == [10, 0, 10, 0]
    a = np.array(DATA["a"])
    guarded = np.array([0.5, 2, 0, 0]) + (a - a.mean()) / a.std()
    np.testing.assert_allclose(scalars(output, "guarded"), guarded, rtol=1e-6)
    output.export(None, tmp_path / "export")
    output.verify(tmp_path / "export")


@pytest.mark.parametrize(
    "user",
    [{"from": "log", "ops": ["z_score"]}, {"expr": "a + log", "ops": ["z_score"]}, {"from": "log"}],
)
def test_a_value_that_it_loses_stops_the_run_as_in_its_users_own_chain(run, user):
    features = {"log": hidden(**{"from": "a"}, ops=["log1p"]), "user": user}
    with pytest.raises(skewless.DataError, match=r'3: .* feature "user" has no value. log1p'):
        run(DATA, SCHEMA, features)


@pytest.mark.parametrize(
    "lossy", [{"expr": "1 / (a - 6)"}, {"from": "city", "ops": [{"ordinal": ["x", "z"]}]}]
)
def test_concat_stores_no_zero_for_a_value_that_it_loses(run, lossy):
    features = {"lossy": hidden(**lossy), "user": {"from": ["a", "lossy"], "ops": ["concat"]}}
    with pytest.raises(skewless.DataError, match=r'2: .* feature "user" has no value'):
        run(DATA, SCHEMA, features)


@pytest.mark.parametrize("guard", ["coalesce(log, 9)", "log if a > 0 else 9.0"])
def test_its_user_may_say_what_a_lost_value_gives(run, guard):
    features = {"log": hidden(expr="log(a)"), "user": {"expr": guard}}
    expected = [0, np.log(6), 9, np.log(8)]
    np.testing.assert_allclose(scalars(run(DATA, SCHEMA, features), "user"), expected, rtol=1e-6)


def test_many_that_branch_and_join(run):
    features = {"p0": hidden(expr="a + 1"), "q0": hidden(expr="a - 1"), "last": {"from": "p40"}}
    for n in range(40):
        features[f"p{n + 1}"] = hidden(expr=f"max(p{n}, q{n})")
        features[f"q{n + 1}"] = hidden(expr=f"min(p{n}, q{n})")
    assert scalars(run(DATA, SCHEMA, features), "last") == [a + 1 for a in DATA["a"]]


def test_extend_keeps_its_ids(run):
    features = {"id": hidden(**{"from": "city"}, ops=["vocabulary"]), "city": {"from": "id"}}
    first = run({"city": list("xxy")}, {"city": "string"}, features)
    second = run({"city": list("zzzyyx")}, {"city": "string"}, features, name="b", extend=first)
    assert second.vocabulary("city") == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("features", "more", "words"),
    [
        ({"a": hidden(), "city": []}, {"label": "a"}, "a label or a weight must be stored"),
        ({"a": hidden()}, {}, "no feature is stored"),
        ({"a": {"store": "never"}}, {}, "store"),
        ({"c": hidden(expr="nothing"), "a": []}, {}, '"nothing" is not in schema'),
    ],
)
def test_mistakes(run, features, more, words):
    with pytest.raises(skewless.JobError, match=words):
        run(DATA, SCHEMA, features, **more)
