import gc
import os
import shutil

import pytest

import skewless
from history_cases import Case
from skewless.training import reads
from support import trips, trips_job, write_csv

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Tests import tf.Transform as an oracle, which would switch their subprocesses to Keras 2.
os.environ["TF_USE_LEGACY_KERAS"] = "0"
# Tracing a graph makes many objects, and each full collection walks all of TensorFlow's.
gc.set_threshold(100_000, 20, 100)

# The tests in these folders check values and errors, so all count as marked `without_beam`.
WITHOUT_BEAM = """
    functions inference release reports runtime schemas serving sources training transforms
"""


def pytest_collection_finish():
    """What the imports made stays to the end, so no collection needs to walk it."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook rather than a fixture, to cover the fixtures that a module's tests share."""
    reads.reads.clear()  # `export` would take an earlier test's fit for the model's
    reads.other_reads.clear()
    is_listed = item.path.parent.name in WITHOUT_BEAM.split()
    if not is_listed and not item.get_closest_marker("without_beam"):
        return (yield)
    from without_beam import stages_in_this_thread  # imports Beam

    with stages_in_this_thread():
        return (yield)


@pytest.fixture(scope="session")
def trips_output(tmp_path_factory):
    """For tests that change nothing in it."""
    folder = tmp_path_factory.mktemp("trips")
    job = trips_job(write_csv(folder / "trips.csv", trips()), folder / "out")
    job["output"]["shards"] = 3
    return skewless.run(job)


@pytest.fixture
def run(tmp_path):
    """Runs features on columns given from Python."""

    def run_features(data, schema, features, output=None, name="out", extend=None, **more):
        job = {
            "schema": schema,
            "features": features,
            "output": {"path": str(tmp_path / name), **(output or {})},
        }
        return skewless.run(job | more, data=data, extend=extend)

    return run_features


@pytest.fixture
def copy(trips_output, tmp_path):
    """The folder of an output that the test may change."""
    return shutil.copytree(trips_output.path, tmp_path / "copy")


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """A job with every kind of window, and its output."""
    case = Case.seeded(0)
    return case, skewless.run(case.job(tmp_path_factory.mktemp("history")))
