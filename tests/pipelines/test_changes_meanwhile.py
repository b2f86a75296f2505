"""The data changes during a run, or an output while it is held."""

import pytest
import tensorflow as tf

import skewless
from skewless.pipelines.stages.merge import Merge
from support import snapshot, write_csv

pytestmark = pytest.mark.without_beam


def job_on(folder, cities, **output):
    return {
        "source": {
            "path": write_csv(folder / "rows.csv", {"city": cities, "x": range(len(cities))})
        },
        "schema": {"city": "string", "x": "float"},
        "features": {"city": ["vocabulary"], "x": []},
        "output": {"path": str(folder / "out"), **output},
    }


@pytest.mark.parametrize("rewritten", ["xxy", "aba", "aa"])
def test_data_that_is_rewritten_after_fitting_publishes_nothing(tmp_path, monkeypatch, rewritten):
    skewless.run(job := job_on(tmp_path, "aab"))
    before, gather = snapshot(tmp_path / "out"), Merge.gather

    def rewrite_then_gather(self, results):
        job_on(tmp_path, rewritten)
        return gather(self, results)

    monkeypatch.setattr(Merge, "gather", rewrite_then_gather)
    with pytest.raises(skewless.DataError, match=r"rows.csv: .*changed"):
        skewless.run(job, overwrite=True)
    assert snapshot(tmp_path / "out") == before


def test_a_held_output_gives_its_own_fit_or_an_error(tmp_path):
    first = skewless.run(job_on(tmp_path, "aab"))
    dataset, untouched = first.dataset(shuffle=False), skewless.load(first.path)
    request = {"city": ["a"], "x": [0]}
    assert next(iter(dataset))["city"].numpy().tolist() == [0, 0, 1]
    assert first.transform(request)["city"].tolist() == [0]

    skewless.run(job_on(tmp_path, "abb"), overwrite=True)
    assert first.transform(request)["city"].tolist() == [0]
    with pytest.raises(tf.errors.OpError, match="the output changed"):
        next(iter(dataset))
    for use in (
        untouched.dataset,
        untouched.verify,
        lambda: untouched.transform(request),
        lambda: untouched.vocabulary("city"),
        lambda: untouched.decode("city", [0]),
        lambda: untouched.export(None, tmp_path / "export"),
        lambda: untouched.apply(request, tmp_path / "applied"),
        lambda: untouched.drift(request),
        lambda: skewless.run(job_on(tmp_path, "c"), output=tmp_path / "more", extend=untouched),
    ):
        with pytest.raises(skewless.OutputError, match="the output changed"):
            use()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "rows.csv"]


def test_an_epoch_under_way_never_goes_on_into_another_fit(tmp_path):
    first = skewless.run(job_on(tmp_path, "a" * 3000 + "b", shards=30))
    batches = iter(first.dataset(batch_size=10, shuffle=False, repeat=True))
    ids = next(batches)["city"].numpy().tolist()
    skewless.run(job_on(tmp_path, "a" * 1000 + "b" * 2001, shards=30), overwrite=True)
    with pytest.raises(tf.errors.OpError, match="the output changed"):
        for _, batch in zip(range(10_000), batches, strict=False):
            ids += batch["city"].numpy().tolist()
    assert ids == ([0] * 3000 + [1]) * (len(ids) // 3001) + [0] * (len(ids) % 3001)
