"""Features are a graph: a step is visited, evaluated and fitted once."""

import os
import pickle
from dataclasses import dataclass

import tensorflow as tf

import skewless
from skewless.pipelines.jobs import load_job
from skewless.schemas.graph import Step, ops_of, walk
from skewless.schemas.op import Op
from skewless.schemas.value_type import ValueType
from skewless.transforms.evaluation import Evaluation
from skewless.transforms.fitted import FittedSteps
from support import scalars

CALLS = []


@dataclass(frozen=True)
class Add(Op):
    name = "add"
    number: int

    def apply(self, x, fitted):
        CALLS.append(self.number)
        return x.with_flat(x.flat + sum(other.flat for other in x.other_inputs) + self.number)


def test_40_diamonds_take_a_visit_per_step():
    kind = ValueType("int")
    step, expected = Step.of_column("n", kind), 1
    for _ in range(40):
        sides = [Step.of_op(Add(number), [step], kind) for number in (1, 2)]
        step, expected = Step.of_op(Add(0), sides, kind), 2 * expected + 3
    assert (len(walk([step])), step.columns) == (121, ("n",))
    assert len(pickle.dumps(step)) < 50_000
    CALLS.clear()
    evaluation = Evaluation({"n": tf.constant([1], tf.int64)}, FittedSteps.empty())
    assert evaluation.values(step).flat.numpy().tolist() == [expected]
    evaluation.values(sides[0])
    assert len(CALLS) == 120


def test_a_key_follows_the_op_its_options_and_its_inputs_but_not_the_features_name():
    features = {
        "a": {"from": "x", "ops": ["log1p", {"bucketize": 4}]},
        "same": {"from": "x", "ops": ["log1p", {"bucketize": {"buckets": 4}}]},
        "option": {"from": "x", "ops": ["log1p", {"bucketize": 5}]},
        "input": {"from": "x", "ops": [{"bucketize": 4}]},
        "column": {"from": "y", "ops": ["log1p", {"bucketize": 4}]},
        "int": {"from": "x", "ops": [{"fill_missing": 1}]},
        "bool": {"from": "x", "ops": [{"fill_missing": True}]},
        "xy": {"from": ["x", "y"], "ops": [{"bucketize": 4}, {"cross": 9}]},
        "yx": {"from": ["y", "x"], "ops": [{"bucketize": 4}, {"cross": 9}]},
    }
    steps = load_job({"schema": {"x": "float", "y": "float"}, "features": features}).features
    assert steps["a"].key == steps["same"].key
    assert len({step.key for step in steps.values()}) == len(features) - 1
    assert sum(op.name == "bucketize" for _, op in ops_of(*steps.values())) == 5


def test_equal_vocabularies_are_one_file_but_a_label_has_its_own(run):
    import tensorflow_transform as tft

    features = {name: {"from": "w", "ops": ["vocabulary"]} for name in ("a", "b", "y")}
    output = run({"w": list("ppq")}, {"w": "string"}, features, label="y")
    assert sorted(os.listdir(f"{output.path}/transform_fn/assets")) == ["a", "y"]
    assert [output.cardinality(name) for name in "aby"] == [3, 3, 2]
    assert scalars(output, "a") == scalars(output, "b") == [0, 0, 1]
    assert tft.TFTransformOutput(output.path).vocabulary_by_name("b") == [b"p", b"q"]


def test_steps_that_became_equal_each_keep_their_earlier_ids(tmp_path):
    def job(top_k):
        sizes = {"a": top_k, "b": 9}
        features = {n: {"from": "w", "ops": [{"vocabulary": k}]} for n, k in sizes.items()}
        return {"schema": {"w": "string"}, "features": features}

    old = skewless.run(job(1), data={"w": list("ppq")}, output=tmp_path / "old")
    new = skewless.run(job(9), data={"w": list("zzq")}, output=tmp_path / "new", extend=old)
    assert (new.vocabulary("a"), new.vocabulary("b")) == (list("pzq"), list("pqz"))
    assert (scalars(new, "a"), scalars(new, "b")) == ([1, 1, 2], [2, 2, 1])


def test_extending_an_unchanged_chain_gives_no_warning(tmp_path):
    ops = ["tokenize", {"ngrams": [1, 2]}, "vocabulary"]
    job, data = {"schema": {"w": "string"}, "features": {"w": ops}}, {"w": ["a b", "c"]}
    old = skewless.run(job, data=data, output=tmp_path / "old")
    assert skewless.run(job, data=data, output=tmp_path / "new", extend=old).manifest.warnings == ()
