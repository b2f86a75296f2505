"""Mistakes in `events` and in the features that use them, and leaks that a job file shows."""

import jsonschema
import pytest
from ruamel.yaml import YAML

from skewless import JobError
from skewless.pipelines.jobs import json_schema, load_job
from skewless.schemas.history.durations import seconds_in

JOB = """\
source: {path: pay.csv}
schema: {card: int, t: timestamp, x: float, tip: optional float, tags: list of string, fraud: bool}
events:
  past: EVENTS
features:
  f: FEATURE
  fraud: []
label: fraud
"""
OWN = "{key: card, time: t}"
OTHER = "{path: e.csv, key: id, time: filed, from: card, at: t, schema: {x: float, MORE}}"
SUM = "{from: past.x, ops: [within: 7d, reduce: sum]}"
FRAUDS = "{from: past.fraud, ops: [within: 7d, reduce: sum]}"


def load(tmp_path, events=OWN, feature=SUM):
    (tmp_path / "job.yaml").write_text(JOB.replace("EVENTS", events).replace("FEATURE", feature))
    return load_job(tmp_path / "job.yaml")


def error_of(tmp_path, *parts):
    with pytest.raises(JobError) as caught:
        load(tmp_path, *parts)
    return str(caught.value).replace(f"{tmp_path}/", "")


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ("{time: t}", "key"),
        ("{key: [], time: t}", "it needs a key"),
        ("{key: cart, time: t}", 'Did you mean "card"?'),
        ("{key: x, time: t}", 'a key is a string or an int, but "x" is a float'),
        ("{key: card, time: x}", 'time needs a timestamp, but column "x" is a float'),
        ("{key: card, time: t, delay: 2w}", 'the unknown unit "w"'),
        ("{key: card, time: t, delay: -1d}", '"-1d" is not a duration'),
        ("{key: card, time: t, tolerance: soon}", '"soon" is not a duration'),
        ("{key: card, time: t, from: [card, t]}", "Give as many"),
        ("{key: card, time: t, encoding: cp949}", "so it takes no encoding"),
        ("{key: card, time: t, where: y > 1}", "where:"),
        ("{key: card, time: t, dely: 1d}", 'Did you mean "delay"?'),
        ("{key: card, time: t, lag: 1d}", "from, at, delay"),
        (
            OTHER.replace("MORE", "id: string"),
            'key "id" is a string, but the row\'s "card" is an int',
        ),
        (OTHER.replace("MORE", "filed: int"), "time needs a timestamp"),
        (OTHER.replace("MORE", "y: nmber"), 'unknown type "nmber"'),
        ("{path: e.csv, key: id, time: t, schema: {x: float}}", "own column with `from`"),
        ("{path: e.csv, key: card, time: filed, schema: {x: float}}", "own column with `at`"),
    ],
)
def test_a_mistake_in_a_table_names_its_line(tmp_path, events, words):
    [line] = error_of(tmp_path, events).splitlines()
    assert line.startswith("job.yaml:4: ")
    assert words in line


@pytest.mark.parametrize(
    ("feature", "words"),
    [
        ("{from: past.x}", "needs `within` as its first op"),
        ("{from: past.x, ops: [reduce: sum]}", "Add it, as in ops: [within: 7d"),
        ("{from: past.x, ops: [log1p, within: 1d, reduce: sum]}", "Move it there"),
        ("{from: past.x, ops: [within: 7y, reduce: sum]}", 'the unknown unit "y"'),
        ("{from: past.x, ops: [within: 1M, reduce: sum]}", 'the unknown unit "M"'),
        ("{from: past.x, ops: [within: 0.5s, reduce: sum]}", "times are whole seconds"),
        ("{from: past.x, ops: [within: 0, reduce: sum]}", "holds no event"),
        ("{from: past.x, ops: [within, reduce: sum]}", "duration"),
        ("{from: past.x, ops: [within: 1d, within: 2d]}", "within needs a column of events"),
        ("{from: x, ops: [within: 1d, reduce: sum]}", "within needs a column of events"),
        ("{from: x, ops: [reduce: sum]}", "reduce needs a list"),
        ("{from: tags, ops: [reduce: mean]}", "reduce needs numbers"),
        ("{from: past.x, ops: [within: 1d, sum]}", "Write reduce: sum"),
        ("{from: past.x, ops: [within: 1d, count]}", "write reduce: count"),
        ("{from: past.x, ops: [within: 1d, reduce: median]}", "median"),
        ("{from: past.x, ops: [within: 1d, reduce: mean]}", "an empty list has no mean"),
        ("{from: past.tip, ops: [within: 1d]}", 'column "past.tip" is optional'),
        ("{from: past.tipp, ops: [within: 1d]}", 'Did you mean "tip"?'),
        ("{from: past.tags, ops: [within: 1d]}", "an event has single values"),
        ("{from: past, ops: [within: 1d, reduce: count]}", "is a table of events"),
        ("{expr: past.x + 1}", "Make a feature such as {from: past.x"),
    ],
)
def test_a_mistake_in_a_feature_names_its_line(tmp_path, feature, words):
    [line] = error_of(tmp_path, OWN, feature).splitlines()
    assert line.startswith('job.yaml:6: feature "f"')
    assert words in line


@pytest.mark.parametrize(
    ("events", "feature"),
    [
        (OWN, FRAUDS),
        ("{key: card, time: t, where: fraud == true}", SUM),
    ],
)
def test_a_labels_column_needs_a_stated_delay(tmp_path, events, feature):
    error = error_of(tmp_path, events, feature)
    assert error.startswith('job.yaml:4: events "past": label "fraud" is made from its column')
    assert load(tmp_path, events[:-1] + ", delay: 0}", feature).events["past"].spec.delay == 0


def test_a_label_picks_no_events_and_is_made_from_none(tmp_path):
    assert "would give it away" in error_of(tmp_path, "{key: [card, fraud], time: t, delay: 1d}")
    job = YAML(typ="safe").load(JOB.replace("EVENTS", OWN).replace("FEATURE", SUM))
    with pytest.raises(JobError, match="a label or a weight can't be made from events"):
        load_job(job | {"weight": "f"})
    with pytest.raises(JobError, match='a column or a lookup "x" too'):
        load_job(job | {"events": {"x": job["events"]["past"]}})


def test_another_table_may_have_a_column_of_the_labels_name(tmp_path):
    events = OTHER.replace("MORE", "fraud: bool")
    assert load(tmp_path, events, FRAUDS).events["past"].spec.used == ("fraud",)
    jsonschema.validate(YAML(typ="safe").load(tmp_path / "job.yaml"), json_schema())


def test_durations():
    written = {"90": 90, "90s": 90, "1.5m": 90, "2 h": 7200, "7d": 604_800, "0.25d": 21_600}
    assert {text: seconds_in(text) for text in written} == written
