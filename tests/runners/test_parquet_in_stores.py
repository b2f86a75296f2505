"""A Parquet output in each store. Its shuffle reads slices of the pieces there."""

import io
import uuid

import pyarrow.parquet as pq
import pytest

import skewless
from skewless.storage.locate import locate
from support import numbers_job


@pytest.mark.parametrize(("scheme", "store"), [("s3", "s3"), ("gs", "gcs")])
def test_it_replaces_tfrecords_with_the_shards_that_a_disk_gets(request, tmp_path, scheme, store):
    request.getfixturevalue(store)
    url = f"{scheme}://tests/{uuid.uuid4().hex}/out"
    job = numbers_job(tmp_path, 900, shuffle=True, shards=2)
    skewless.run(job, output=url)
    job["output"]["format"] = "parquet"
    output, train = skewless.run(job, output=url, overwrite=True), locate(f"{url}/train")
    assert list(train.files()) == [f"part-0000{n}-of-00002.parquet" for n in range(2)]
    tables = [pq.read_table(io.BytesIO((train / name).read())) for name in train.files()]
    assert sorted(n for table in tables for n in table["n"].to_pylist()) == list(range(900))
    assert output.manifest.splits == skewless.run(job).manifest.splits
    assert "rows through the saved graph" in output.verify()[-1]
