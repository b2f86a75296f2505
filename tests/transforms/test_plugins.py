"""A user's own ops. The oracle is NumPy."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import skewless
from skewless.cli.main import main
from support import ROOT, rejects, scalars, serve, small_model, stored, write_csv, write_job

PLUGIN = """
from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import tensorflow as tf

import skewless
import tallies


class Tally(skewless.Op):
    \"\"\"For a word, the sum of a second column over its rows in train.\"\"\"

    name = "tally"
    joins_columns = True

    def result(self, given):
        return skewless.ValueType("float")

    def summary(self):
        return tallies.Sums()

    def fit(self, summary):
        lines = "".join(f"{word.decode()}\\t{n}\\n" for word, n in sorted(summary.sums.items()))
        sums = skewless.Asset(lines.encode(), ".tsv")
        return {"words": np.int64(len(summary.sums)), "sums": sums}

    def known_values(self, earlier, locate):
        return earlier and earlier.asset("sums").read()

    def fit_with(self, summary, known):
        summary.sums.update({w: float(n) for w, n in map(bytes.split, known.splitlines())})
        return self.fit(summary)

    def apply(self, x, fitted):
        path = fitted.asset("sums").path
        table = fitted.table(
            "sums", lambda: tf.lookup.TextFileInitializer(path, tf.string, 0, tf.float32, 1), 0.0
        )
        return x.with_flat(table.lookup(x.flat))


@dataclass(frozen=True)
class Powers(skewless.Op):
    name = "powers"
    shorthand = "of"
    of: tuple[int, ...]
    sign: Literal["plus", "minus"] = "plus"

    def result(self, given):
        return skewless.ValueType("float", vector=True)

    def apply(self, x, fitted):
        return x.with_flat(tf.stack([x.floats() ** n for n in self.of], 1), missing=x.missing)


class Centre(skewless.Op):
    name = "centre"
    takes_vectors = True

    def result(self, given):
        return given

    def summary(self):
        return tallies.Mean()

    def fit(self, summary):
        return {"mean": summary.total / summary.count}

    def apply(self, x, fitted):
        return x.with_flat(x.unless_missing(x.flat - fitted["mean"], 0))


class Initial(skewless.Op):
    name = "initial"

    def result(self, given):
        return given

    def apply(self, x, fitted):
        return x.with_flat(tallies.first_letter(x.flat), missing=x.missing)
"""
BESIDE_IT = """
from collections import Counter
import numpy as np
import tensorflow as tf
import skewless

def first_letter(words):
    return tf.strings.substr(words, 0, 1)

class Sums(skewless.Summary):
    def __init__(self):
        self.sums = Counter()
    def observe(self, observed):
        amounts = observed.other_inputs[0].fill_null(0).to_numpy() * observed.weights
        for word, amount in zip(observed.values.tolist(), amounts.tolist()):
            self.sums[word] += amount
    def merge(self, other):
        self.sums.update(other.sums)

class Mean(skewless.Summary):
    total = count = 0
    def observe(self, observed):
        self.total = observed.weights @ np.array(observed.values.tolist())
        self.count = observed.weights.sum()
    def merge(self, other):
        self.total, self.count = self.total + other.total, self.count + other.count
"""
RNG = np.random.default_rng(0)
ROWS = {
    "word": RNG.choice(["ant", "bee", "cow"], 300).tolist(),
    "x": [None if n % 7 == 0 else int(RNG.integers(1, 9)) for n in range(300)],
    "kind": RNG.choice(["cat", "cod", "dog"], 300).tolist(),
}
X = np.array(ROWS["x"], float)
JOB = {
    "plugins": ["my_ops.py"],
    "source": {"path": "rows.csv", "range_bytes": 500},
    "schema": {"word": "string", "x": "optional float", "kind": "string"},
    "features": {
        "tally": {"from": ["word", "x"], "ops": ["tally"]},
        "centred": {"from": "x", "ops": [{"powers": [1, 2]}, "centre"]},
        "scaled": {"from": ["word", "x"], "ops": ["tally", "min_max"]},
        "kind": ["initial", "vocabulary", "one_hot"],
    },
    "label": "kind",
}
SUMS = {word: np.nansum(X[np.array(ROWS["word"]) == word]) for word in ("ant", "bee", "cow")}


def write_home(folder):
    folder.mkdir(exist_ok=True)
    (folder / "my_ops.py").write_text(PLUGIN)
    (folder / "tallies.py").write_text(BESIDE_IT)
    write_csv(folder / "rows.csv", ROWS)
    return write_job(folder, JOB)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """Written by a worker in another process. Then the plug-in is deleted."""
    folder = tmp_path_factory.mktemp("plugins")
    flags = ["--direct_running_mode=multi_processing", "--direct_num_workers=1"]
    job = write_home(folder / "home")
    assert main(["run", str(job), "--output", str(folder / "out"), *flags]) == 0
    shutil.rmtree(folder / "home")
    return skewless.load(folder / "out")


def test_ops_with_several_inputs_an_asset_and_a_vector_travel_to_the_workers(output):
    records, tally = stored(output), np.array([SUMS[word] for word in ROWS["word"]])
    assert np.ravel(records["tally"]).tolist() == tally.tolist()
    np.testing.assert_allclose(np.ravel(records["scaled"]), (tally - tally.min()) / np.ptp(tally))
    powers = np.stack([X, X**2], 1)
    expected = np.nan_to_num(powers - np.nanmean(powers, 0))
    np.testing.assert_allclose(records["centred"], expected, rtol=1e-6)
    assets = sorted(path.suffix for path in Path(output.path, "transform_fn/assets").iterdir())
    assert assets == ["", ".tsv"]  # the label's vocabulary, and one tally for two features


def test_the_output_and_its_export_need_no_plugin(output, tmp_path, capsys):
    new = {"word": ["bee", "emu"], "x": [2, None], "kind": ["cub", "dog"]}
    assert output.transform(new)["tally"].tolist() == [SUMS["bee"], 0]
    assert main(["inspect", output.path]) == 0
    assert "tally: words 3" in capsys.readouterr().out
    assert output.drift(ROWS).drifted == []
    model = small_model(output)
    model.set_weights([np.array([[1.0], [0], [0], [0]]), np.zeros(1)])
    moved = skewless.load(shutil.copytree(output.path, tmp_path / "moved"))
    moved.export(model, tmp_path / "export")
    assert len(moved.verify(tmp_path / "export")) == 6
    shutil.rmtree(moved.path)
    served = serve(tmp_path / "export", word=new["word"], x=[2, np.nan])
    assert served["predictions"].ravel().tolist() == [SUMS["bee"], 0]
    with pytest.raises(skewless.JobError, match=r"initial comes from a plug-in.*plugins=\["):
        output.decode("kind", [0])


def test_apply_needs_no_plugin_even_to_reject_an_unseen_label(output, tmp_path):
    new = {"word": ["bee", "ant"], "x": [2, 3], "kind": ["cub", "emu"]}
    applied = output.apply(new, tmp_path / "a", source={"max_rejects": 0.5})
    assert (scalars(applied, "tally"), stored(applied)["kind"]) == ([SUMS["bee"]], [[1, 0]])
    assert [(r["line"], r["column"]) for r in rejects(applied)] == [(2, "kind")]
    assert "words 3" in Path(applied.path, "report.html").read_text()
    del new["kind"]
    assert output.apply(new, tmp_path / "b").splits == {"train": 2}


def test_an_op_says_how_it_is_extended(output, tmp_path):
    data = {"word": ["bee", "emu"], "x": [2, 3], "kind": ["cat", "emu"]}
    extended = skewless.run(write_home(tmp_path), data=data, output=tmp_path / "o", extend=output)
    assert scalars(extended, "tally") == [SUMS["bee"] + 2, 3]
    assert extended.vocabulary("kind") == ["c", "d", "e"]
    assert "tallies" not in sys.modules


def test_the_example_decodes_with_its_plugin_and_runs_beside_a_function(run):
    plugins = [ROOT / "examples/own_ops.py"]
    output = run(
        {"x": [-8, 2, None], "north": [90, 0, 0], "east": [0, 0, 90]},
        {"x": "optional float", "north": "float", "east": "float"},
        {"x": [{"max_abs": 2}], "place": {"from": ["north", "east"], "ops": ["on_sphere"]}},
        plugins=plugins,
        preprocessing_fn=lambda inputs: {"half": inputs["east"] / 2},
    )
    assert (scalars(output, "x"), scalars(output, "half")) == ([-2, 0.5, 0], [0, 0, 45])
    np.testing.assert_allclose(stored(output)["place"], np.eye(3)[[2, 0, 1]], atol=1e-7)
    for opened in (output, skewless.load(output.path, plugins=plugins)):
        assert opened.decode("x", [1.0]).tolist() == [4]


def test_a_class_from_python_hides_a_built_in_op_and_each_step_runs_once(run, tmp_path):
    @dataclass(frozen=True)
    class Log(skewless.Op):
        name = "log1p"

        def result(self, given):
            return given

        def apply(self, x, fitted):
            with open(tmp_path / "calls", "a") as calls:
                print("scan" if tf.executing_eagerly() else "graph", file=calls)
            return x.with_flat(tf.math.log(x.flat))

    features = {op: {"from": "x", "ops": ["log1p", op]} for op in ("z_score", "min_max")}
    output = run({"x": [1, -1, np.e]}, {"x": "float"}, features | {"x": ["log1p"]}, plugins=[Log])
    assert scalars(output, "x") == pytest.approx([0, 0, 1])  # what is not finite is missing
    assert scalars(output, "z_score") == pytest.approx([-1, 0, 1])
    assert (tmp_path / "calls").read_text().split() == ["scan", "graph"]


@pytest.mark.parametrize("kind", ["int", "float"])
def test_a_missing_value_stays_missing_through_an_op_that_ignores_it(kind):
    class PlusTen(skewless.Op):
        name = "plus_ten"
        joins_columns = True

        def result(self, given):
            return given.with_base("float")

        def apply(self, x, fitted):
            return x.with_flat(x.floats() + x.other_inputs[0].floats() + 10)

    class Halve(skewless.Op):
        name = "halve"

        def result(self, given):
            return given

        def apply(self, x, fitted):
            return x.with_flat(x.flat // 2)

    features = {
        "sum": {"from": ["a", "b"], "ops": ["plus_ten"]},
        "imputed": {"from": ["a", "b"], "ops": ["plus_ten", {"impute": "mean"}]},
        "half": {"from": "a", "ops": ["halve", {"fill_missing": -1}]},
    }
    job = {"schema": dict.fromkeys("ab", f"optional {kind}"), "features": features}
    data = {"a": [2, None, 4, 6], "b": [0, 1, None, 2]}
    frame = skewless.preview(job | {"plugins": [PlusTen, Halve]}, data)
    assert frame["sum"].tolist() == [12, 0, 0, 18]
    assert frame["imputed"].tolist() == [12, 15, 15, 18]
    assert frame["half"].tolist() == [1, -1, 2, 3]


def test_a_row_with_an_id_past_the_cardinality_is_rejected(run, tmp_path):
    class Ids(skewless.Op):
        name = "ids"

        def result(self, given):
            return given.with_base("int", ids=True)

        def apply(self, x, fitted):
            return x.with_flat(x.flat, cardinality=3)

    job = {"schema": {"n": "int"}, "features": {"n": ["ids"]}, "source": {"max_rejects": 0.5}}
    data = {"n": [0, 3, 2, -1, 1]}
    output = skewless.run(job | {"plugins": [Ids]}, data=data, output=tmp_path / "out")
    assert scalars(output, "n") == [0, 2, 1]
    assert [r["line"] for r in rejects(output)] == [2, 4]
    assert "op ids gives an id outside its cardinality of 3" in rejects(output)[0]["reason"]
    output.export(small_model(output), tmp_path / "export")
    assert len(output.verify(tmp_path / "export")) == 6


def test_the_json_schema_takes_in_a_plugin(tmp_path, capsys):
    write_home(tmp_path)
    assert main(["schema", "--plugin", str(tmp_path / "my_ops.py")]) == 0
    options = json.loads(capsys.readouterr().out)["$defs"]["Powers"]["properties"]
    assert options["sign"]["enum"] == ["plus", "minus"]
