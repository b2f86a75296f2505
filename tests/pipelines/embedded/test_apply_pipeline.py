"""Apply as a step: windows and streams, batches, and how workers get the fit."""

import json
import shutil
import subprocess
import sys

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import trigger, window

import skewless.beam
from skewless.pipelines.embedded import apply
from skewless.transforms.saved import SavedTransform
from support import ROOT

TEXT, KEYED = (ROOT / f"tests/release/format1/{name}/output" for name in ("text", "keyed"))


def row(n):
    return {"city": "Seoul", "note": "plain", "fare": n}


def number_of(features):
    """Seoul's fares had the mean 2 and the deviation 1."""
    return round(features["fare"] + 2)


def streaming():
    return beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(["--streaming"]))


@pytest.fixture
def fresh_process():
    apply._loaded.cache_clear()


def test_the_result_is_a_pcollection_and_rejects_are_counted():
    pipeline = beam.Pipeline("FnApiRunner")
    result = pipeline | beam.Create([row(1), row("x"), row(5)]) | skewless.beam.Apply(KEYED)
    assert_that(result | beam.Map(number_of), equal_to([1, 5]))
    assert_that(result.rejects | beam.Map(lambda r: r["row"]), equal_to([row("x")]), "rejects")
    (counter,) = pipeline.run().metrics().query()["counters"]
    assert (counter.key.metric.name, counter.committed) == ("rejected", 1)


@pytest.mark.parametrize(
    ("windows", "starts"),
    [
        (window.FixedWindows(10), lambda n: [n // 10 * 10]),
        (window.SlidingWindows(30, 10), lambda n: [n // 10 * 10 - back for back in (0, 10, 20)]),
    ],
    ids=["fixed", "sliding"],
)
def test_each_result_has_its_rows_timestamp_and_windows(windows, starts, collect, monkeypatch):
    """There are several batches, so some end while another window's row is being processed."""
    monkeypatch.setattr("skewless.pipelines.embedded.apply._BATCH_ROWS", 4)

    def element(n):
        value = {0: row("bad"), 1: pa.Table.from_pylist([row(n)])}.get(n % 5, row(n))
        return window.TimestampedValue(value, n)

    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(range(25)) | beam.Map(element) | beam.WindowInto(windows)
        result = rows | skewless.beam.Apply(KEYED)
        good, bad = collect(result, windowed=True), collect(result.rejects, windowed=True)
    assert sorted((number_of(value), time, w.start) for value, time, w, _ in good()) == sorted(
        (n, n, start) for n in range(25) if n % 5 for start in starts(n)
    )
    assert sorted((time, w.start) for _, time, w, _ in bad()) == sorted(
        (n, start) for n in range(0, 25, 5) for start in starts(n)
    )


def test_the_same_object_twice_is_two_rows(applied):
    assert [number_of(features) for features in applied(KEYED, [row(3)] * 2)[0]] == [3, 3]


def test_on_a_stream_results_keep_their_panes_and_wait_for_no_windows_end(collect):
    """An early pane downstream can only hold what Apply gave before the watermark moved."""
    stream = test_stream.TestStream().advance_watermark_to(0)
    stream.add_elements([window.TimestampedValue(1, 1)]).advance_watermark_to(2)
    stream.add_elements([window.TimestampedValue(3, 3)]).advance_watermark_to(15)
    stream.add_elements([window.TimestampedValue(4, 4)]).advance_watermark_to_infinity()
    windows = beam.WindowInto(
        window.FixedWindows(10),
        trigger.AfterWatermark(early=trigger.AfterCount(1), late=trigger.AfterCount(1)),
        trigger.AccumulationMode.DISCARDING,
        allowed_lateness=100,
    )
    with streaming() as pipeline:
        keyed = pipeline | stream | windows | beam.WithKeys(0)
        rows = keyed | beam.GroupByKey() | beam.FlatMap(lambda pair: map(row, pair[1]))
        numbers = rows | skewless.beam.Apply(KEYED) | beam.Map(number_of)
        before, after = collect(rows, windowed=True), collect(numbers, windowed=True)
        groups = numbers | "Key" >> beam.WithKeys(0) | "Group again" >> beam.GroupByKey()
        grouped = collect(groups | beam.MapTuple(lambda _, some: list(some)), windowed=True)
    early, late = 0, 2
    assert [(pane.timing, pane.index) for *_, pane in after()] == [
        (early, 0),
        (early, 1),
        (late, 3),
    ]
    assert after() == [(value["fare"], *place) for value, *place in before()]
    assert [n for some, *_, pane in grouped() if pane.timing == early for n in some] == [1, 3]


@pytest.mark.usefixtures("fresh_process")
def test_on_a_stream_each_graph_loads_once_and_takes_rows_in_batches(collect, monkeypatch):
    loads, batches, load, call = [], [], SavedTransform.__init__, SavedTransform.__call__

    def counted_call(graph, raw):
        batches.extend([len(raw["fare"])] if "fare" in raw else [])
        return call(graph, raw)

    monkeypatch.setattr(SavedTransform, "__init__", lambda *given: loads.append(1) or load(*given))
    monkeypatch.setattr(SavedTransform, "__call__", counted_call)
    stream = test_stream.TestStream()
    for label in ({}, {"kind": "cat"}, {}):
        stream.add_elements([row(n) | {"x": n, "words": "a"} | label for n in range(40)])
    with streaming() as pipeline:
        rows = pipeline | stream.advance_watermark_to_infinity()
        results = [collect(rows | skewless.beam.Apply(output)) for output in (KEYED, TEXT)]
    assert [len(read()) for read in results] == [120, 120]
    assert (len(loads), batches) == (2, [40, 40, 40])


def built(output, collect):
    pipeline = beam.Pipeline("FnApiRunner")
    result = pipeline | beam.Create([row(7)]) | skewless.beam.Apply(output)
    return pipeline, collect(result | beam.Map(number_of))


@pytest.mark.usefixtures("fresh_process")
def test_a_small_fit_travels_with_the_pipeline(tmp_path, collect):
    pipeline, numbers = built(shutil.copytree(KEYED, tmp_path / "out"), collect)
    shutil.rmtree(tmp_path / "out")
    pipeline.run()
    assert numbers() == [7]


@pytest.mark.usefixtures("fresh_process")
def test_a_large_fit_is_read_by_each_process_and_never_mixed(tmp_path, collect, monkeypatch):
    monkeypatch.setattr("skewless.pipelines.embedded.apply.MOST_CARRIED_BYTES", 0)
    folder = shutil.copytree(KEYED, tmp_path / "out")
    (first, _), (second, _), (third, numbers), (last, more) = (
        built(folder, collect) for _ in range(4)
    )
    shutil.rmtree(folder)
    with pytest.raises(Exception, match="out: a worker can't see this output"):
        first.run()
    shutil.copytree(TEXT, folder)
    with pytest.raises(Exception, match="out: another fit has replaced the one"):
        second.run()

    shutil.rmtree(folder)
    manifest = shutil.copytree(KEYED, folder) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"warnings": ["Run anew"]}))
    third.run()
    shutil.rmtree(folder)
    last.run()  # this process has its copy
    assert numbers() == more() == [7]


def test_mistakes_are_refused_when_the_pipeline_is_built(tmp_path):
    with pytest.raises(skewless.OutputError, match="not a skewless output"):
        _ = beam.Pipeline("FnApiRunner") | beam.Create([]) | skewless.beam.Apply(tmp_path)
    with pytest.raises(skewless.JobError, match="takes a PCollection of rows"):
        _ = beam.Pipeline("FnApiRunner") | skewless.beam.Apply(KEYED)
    with pytest.raises(skewless.JobError, match="can't run on Beam's Dask runner"):
        _ = beam.Pipeline(DaskRunner()) | beam.Create([]) | skewless.beam.Apply(KEYED)


def test_beam_is_imported_on_first_use(tmp_path, monkeypatch):
    code = "import sys, skewless; assert 'apache_beam' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    monkeypatch.delattr(skewless, "beam")
    assert skewless.beam is sys.modules["skewless.beam"]
