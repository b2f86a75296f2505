"""Batches, tables and datasets straight from both stores."""

import multiprocessing
import pickle
import uuid

import numpy as np
import pytest

import skewless
from skewless.storage.locate import locate

ROWS = list(range(900))


def numbers(batches):
    return sorted(n for batch in batches for n in np.asarray(batch["n"]).tolist())


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("settings", [{"format": "parquet"}, {"compression": "gzip"}], ids=str)
def test_an_output_in_a_store_is_read_also_by_a_forked_worker(request, run, scheme, settings):
    request.getfixturevalue({"s3": "s3", "gs": "gcs"}[scheme])
    local = run({"n": ROWS}, {"n": "int"}, {"n": []}, settings | {"shards": 3})
    home = locate(f"{scheme}://tests/{uuid.uuid4().hex}")
    locate(local.path).copy_tree_to(home)
    output = skewless.load(home.path)
    assert output.to_pandas()["n"].tolist() == numbers(output.batches()) == ROWS
    if "format" in settings:
        assert numbers(output.dataset()) == ROWS
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(numbers, [output.batches(worker=(1, 2))]).get(60) == ROWS[1::2]

    assert output.transform({"n": [5]})["n"].tolist() == [5]  # now it has a graph, and its copy
    assert pickle.loads(pickle.dumps(output)).transform({"n": [6]})["n"].tolist() == [6]

    shard = home / output.manifest.shard_paths[1]
    shard.remove()
    with pytest.raises(skewless.OutputError, match=f"{shard.name}: missing"):
        list(output.batches())
    (home / "manifest.json").write((home / "manifest.json").read() + b"\n")
    with pytest.raises(skewless.OutputError, match="changed after it was opened"):
        output.to_arrow()
