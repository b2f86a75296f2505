"""limits.record_width: before any data if the job tells the width, and otherwise once fitted."""

from dataclasses import dataclass

import pytest
import tensorflow as tf

import skewless
from skewless.pipelines.jobs import load_job
from support import scalars

HUGE = 10**10
SCHEMA = {"s": "string", "t": "string", "x": "float", "b": "optional bool", "ids": "list of int"}


def test_the_error_has_the_line_the_width_and_the_limit(tmp_path):
    (tmp_path / "job.yaml").write_text(
        f"schema: {{s: string, x: float}}\nfeatures:\n  x: []\n  s: [hash: {HUGE}, one_hot]\n"
    )
    with pytest.raises(skewless.JobError) as caught:
        load_job(tmp_path / "job.yaml")
    assert str(caught.value).startswith(
        f'{tmp_path}/job.yaml:4: feature "s": a record would hold at least 10,000,000,001 values, '
        "10,000,000,000 of them its own, and limits.record_width is 10,000,000. Make it narrower"
    )


@pytest.mark.parametrize(
    ("features", "width"),
    [
        ({"ids": [{"hash": 50}, "multi_hot"]}, 50),
        ({"ids": [{"vocabulary": {"oov_buckets": 50}}, "tfidf"]}, 50),
        ({"f": {"from": ["s", "t"], "ops": [{"cross": 50}, "one_hot"]}}, 50),
        ({"x": [{"bucketize": 50}, {"impute": "most_frequent"}, "one_hot"]}, 50),
        ({"b": [{"fill_missing": 49}, "one_hot"]}, 50),
        ({"f": {"from": ["s", "t"], "ops": [{"hash": 25}, "one_hot", "concat"]}}, 50),
        ({"ids": [{"pad": 50}], "x": [{"cyclic": 24}], "s": [{"hash": HUGE}]}, 53),
        ({"s": [{"hash": HUGE}, {"target_encode": "t"}], "t": [{"hash": 50}]}, 51),
        ({"s": [{"target_encode": "t"}], "t": [{"hash": 50}, "one_hot"], "ids": []}, 100),
    ],
)
def test_a_width_that_the_job_tells_may_reach_the_limit(features, width):
    job = {"schema": SCHEMA, "features": features}
    load_job(job | {"limits": {"record_width": width}})
    with pytest.raises(skewless.JobError, match=f"at least {width} values"):
        load_job(job | {"limits": {"record_width": width - 1}})


@dataclass(frozen=True)
class Spread(skewless.Op):
    name = "spread"

    def result(self, given):
        return given.with_base("int", ids=True)

    def apply(self, x, fitted):
        return x.with_flat(x.flat * 10**12, cardinality=10**13)


def test_ids_that_only_the_op_tells_of_are_refused_before_tfidf_counts_them(run):
    features = {"x": ["spread", "tfidf"]}
    with pytest.raises(skewless.JobError, match=r'Feature "x": .* 10,000,000,000,000 values'):
        run({"x": [[9]]}, {"x": "list of int"}, features, plugins=[Spread])


def test_fitted_widths_add_up(run):
    data, ops = {"a": list("pqr"), "b": list("ppq")}, ["vocabulary", "one_hot"]
    schema, features = dict.fromkeys(data, "string"), dict.fromkeys(data, ops)
    with pytest.raises(skewless.JobError, match=r'Feature "a": .* 7 values, 4 of them its own'):
        run(data, schema, features, limits={"record_width": 6})


def test_an_output_of_the_function_is_refused_before_any_data_is_read(run):
    def function(inputs):
        return {"wide": tf.one_hot(inputs["x"], 10**9)}

    with pytest.raises(skewless.JobError, match=r'Feature "wide": .* 1,000,000,000 values'):
        run({"x": ["no int"]}, {"x": "int"}, None, preprocessing_fn=function)


def test_ids_alone_may_be_of_any_size(run):
    features = {"s": [{"hash": HUGE}], "x": [{"bucketize": 2}, {"fill_missing": 10**13}]}
    output = run({"s": ["a"], "x": [1]}, {"s": "string", "x": "int"}, features)
    assert scalars(output, "s") == tf.strings.to_hash_bucket_fast(["a"], HUGE).numpy().tolist()
    assert output.cardinality("x") == 10**13 + 1
