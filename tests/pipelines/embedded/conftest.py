import itertools
import pickle

import apache_beam as beam
import pytest

import skewless


@pytest.fixture
def collect(tmp_path):
    """Adds a sink to a PCollection, and gives a function that reads it once the pipeline ran."""
    numbers = itertools.count()

    def add_sink(values, windowed=False):
        path = tmp_path / f"collected-{next(numbers)}"
        path.mkdir()

        def save(
            value,
            timestamp=beam.DoFn.TimestampParam,
            window=beam.DoFn.WindowParam,
            pane=beam.DoFn.PaneInfoParam,
        ):
            with open(path / "values", "ab") as file:
                pickle.dump((value, timestamp, window, pane) if windowed else value, file)

        def read():
            with open(path / "values", "a+b") as file:
                end, found = file.tell(), []
                file.seek(0)
                while file.tell() < end:
                    found.append(pickle.load(file))
            return found

        _ = values | path.name >> beam.Map(save)
        return read

    return add_sink


@pytest.fixture
def applied(collect):
    """The features and the rejects of some elements, which make one bundle."""

    def apply(output, elements):
        with beam.Pipeline("FnApiRunner") as pipeline:
            rows = pipeline | beam.Impulse() | beam.FlatMap(lambda _: elements)
            result = rows | skewless.beam.Apply(output)
            features, rejects = collect(result), collect(result.rejects)
        return features(), rejects()

    return apply
