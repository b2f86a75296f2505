"""Run as a step: every row once, a whole output, and nothing left behind."""

import os
import shutil
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.testing import test_stream
from apache_beam.transforms import window

import skewless.beam
from skewless.sources import memory
from skewless.storage.locate import locate
from skewless.storage.publishing import publishing
from support import ROOT, rejects, scalars, write_job

JOB = {"schema": {"n": "int"}, "features": {"n": []}}
TEXT = ROOT / "tests/release/format1/text/output"


class Number(NamedTuple):
    n: int
    words: str


@pytest.fixture
def home(tmp_path):
    """A folder for outputs alone."""
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def numbers(count=3, runner="FnApiRunner"):
    return beam.Pipeline(runner) | beam.Create([{"n": n} for n in range(count)])


def test_two_runs_on_every_kind_of_element_in_sliding_windows_with_every_bundle_replayed(
    home, tmp_path, collect, monkeypatch
):
    monkeypatch.setattr("skewless.pipelines.embedded.run._BATCH_ROWS", 3)
    monkeypatch.setattr("skewless.pipelines.embedded.run._FILE_BYTES", 1000)
    spilled, write = [], memory.spill_file
    monkeypatch.setattr(
        memory, "spill_file", lambda *given: spilled.append(write(*given)) or spilled[-1]
    )

    def element(n):
        row = {"n": "bad" if n == 0 else n, "words": "z" if n % 2 else "a z"}
        forms = [row, beam.Row(**row), Number(**row), pa.RecordBatch.from_pylist([row])]
        return window.TimestampedValue(forms[n // 10], n)

    def preprocessing_fn(inputs):
        import tensorflow_transform as tft

        return {"unit": tft.scale_to_0_1(inputs["n"])}

    (tmp_path / "names.csv").write_text("n,name\n1,one\n")
    job = {
        "source": {"max_rejects": 0.1},
        "schema": {"n": "int", "words": "string"},
        "splits": {"fractions": {"train": 0.5, "eval": 0.5}},
        "lookups": {"known": {"path": "names.csv", "key": "n", "schema": {"name": "string"}}},
        "features": {
            "n": [],
            "name": {"from": "known.name", "ops": [{"fill_missing": "?"}]},
            "words": ["tokenize", "vocabulary", {"pad": 2}],
        },
        "output": {"path": "home/first"},
    }
    shutil.copytree(TEXT, home / "first")
    second = JOB | {
        "source": {"max_rejects": 0.1, "where": "n < 30"},
        "preprocessing_fn": preprocessing_fn,
    }

    with beam.Pipeline("FnApiRunner", PipelineOptions(direct_runner_bundle_repeat=1)) as pipeline:
        rows = pipeline | beam.Create(range(40)) | beam.Map(element)
        rows |= beam.WindowInto(window.SlidingWindows(30, 10))
        one = rows | skewless.beam.Run(write_job(tmp_path, job), overwrite=True, extend=TEXT)
        other = rows | skewless.beam.Run(second, output=home / "second")
        paths = (one, other) | beam.Flatten()
        loaded = collect(paths | beam.Map(lambda path: (path, skewless.load(path).fit_id)))
        assert spilled == [], "the launcher spills nothing"

    first, second = skewless.load(home / "first"), skewless.load(home / "second")
    assert set(loaded()) == {(output.path, output.fit_id) for output in (first, second)}
    assert sum(file.rows for file in spilled) == 2 * 2 * 40
    assert sorted(os.listdir(home)) == ["first", "second"]
    written = {
        n: name
        for split in ("train", "eval")
        for n, name in zip(scalars(first, "n", split), scalars(first, "name", split), strict=True)
    }
    assert written == {n: b"one" if n == 1 else b"?" for n in range(1, 40)}
    assert (first.manifest.rows.read, sum(first.splits.values())) == (40, 39)
    assert [reject["column"] for reject in rejects(first)] == ["n"]
    assert first.vocabulary("words") == ["a", "c", "b", "z"]
    np.testing.assert_allclose(sorted(scalars(second, "unit")), np.linspace(0, 1, 29), atol=1e-6)


def test_a_bundle_that_fails_after_it_spilled_is_tried_again_and_clears_earlier_leftovers(
    home, collect, monkeypatch
):
    """Beam's bundle-based runner tries a bundle up to four times."""
    unused = numbers() | skewless.beam.Run(JOB, output=home / "out")
    (left,) = os.listdir(home)
    monkeypatch.setattr("skewless.pipelines.embedded.run._BATCH_ROWS", 2)
    monkeypatch.setattr("skewless.pipelines.embedded.run._FILE_BYTES", 1)
    spilled, write = [], memory.spill_file

    def failing_twice(*given):
        spilled.append(write(*given))
        if len(spilled) in (2, 5):
            raise ConnectionError("the store went away")
        return spilled[-1]

    monkeypatch.setattr(memory, "spill_file", failing_twice)
    rows = beam.Pipeline("BundleBasedDirectRunner") | beam.Impulse()
    rows |= beam.FlatMap(lambda _: [{"n": n} for n in range(9)])
    paths = collect(rows | skewless.beam.Run(JOB, output=home / "out"))
    assert left not in os.listdir(home)
    rows.pipeline.run().wait_until_finish()
    assert (paths(), os.listdir(home)) == ([str(home / "out")], ["out"])
    assert sum(file.rows for file in spilled) == 4 + 6 + 9
    assert scalars(home / "out", "n") == list(range(9))

    with pytest.raises(Exception, match="a later run has taken its output, build it again"):
        unused.pipeline.run()


@pytest.mark.parametrize(
    ("elements", "error"),
    [([], "the train split has no rows: 0 rows read"), (["1"], "got a str. Give a dict")],
    ids=["empty", "no rows"],
)
def test_a_failure_leaves_the_earlier_output_and_blocks_no_run(home, elements, error):
    earlier = (shutil.copytree(TEXT, home / "out") / "manifest.json").read_bytes()
    rows = beam.Pipeline("FnApiRunner") | beam.Create(elements)
    done = rows | skewless.beam.Run(JOB, output=home / "out", overwrite=True)
    with pytest.raises(Exception, match=error):
        done.pipeline.run()
    assert (home / "out/manifest.json").read_bytes() == earlier
    with publishing(locate(home / "out"), overwrite=True):  # as every command starts
        pass
    assert os.listdir(home) == ["out"]


def test_mistakes_are_refused_when_the_pipeline_is_built_and_leave_nothing(home):
    def refused(rows, job, error, **arguments):
        with pytest.raises(skewless.SkewlessError, match=error):
            _ = rows | skewless.beam.Run(job, **{"output": home / "out"} | arguments)

    stream = beam.Pipeline("BundleBasedDirectRunner") | test_stream.TestStream()
    refused(stream, JOB, "unbounded PCollection, but a fit needs all of its rows")
    refused(numbers(runner=DaskRunner()), JOB, "can't run on Beam's Dask runner")
    refused(numbers(), JOB | {"features": {"m": []}}, '"m"')
    refused(numbers(), JOB, "the job has no output", output=None)
    refused(numbers(), JOB, "there is an output here already", output=TEXT)
    refused(numbers(), JOB | {"splits": {"files": {"train": "a.csv"}}}, "Use splits.column")
    function = {"preprocessing_fn": lambda inputs: {"m": inputs["n"]}, "analyzers": "beam"}
    refused(numbers(), JOB | function, "That takes a pipeline of its own")
    with publishing(locate(home / "out"), overwrite=False):
        refused(numbers(), JOB, "another run is writing this output")
    assert os.listdir(home) == []

    rows = numbers()
    _ = rows | "First" >> skewless.beam.Run(JOB, output=home / "out")
    refused(rows, JOB, "another Run in this pipeline writes to")
