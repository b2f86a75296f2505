"""Every command that writes or checks records, on Parquet."""

import json
import shutil
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest

import skewless
import skewless.beam
from skewless.cli.main import main
from skewless.pipelines.sinks import parquet
from skewless.pipelines.stages import shards as sharding
from skewless.pipelines.stages.shards import Assemble
from skewless.storage.disk import LocalPath
from support import numbers_job, scalars, trips, trips_job, write_csv


def numbers(path, name="n", split="train"):
    return pq.read_table(f"{path}/{split}")[name].to_pylist()


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """The twin of `trips_output`."""
    folder = tmp_path_factory.mktemp("parquet")
    job = trips_job(write_csv(folder / "trips.csv", trips()), folder / "out")
    job["output"] |= {"shards": 3, "format": "parquet"}
    return skewless.run(job)


@pytest.mark.without_beam
def test_it_has_the_splits_and_shards_of_its_twin(output, trips_output):
    assert (output.manifest.format, output.manifest.compression) == ("parquet", "snappy")
    assert (trips_output.manifest.format, trips_output.manifest.compression) == ("tfrecord", "none")
    assert output.fit_id == trips_output.fit_id
    for name, split in trips_output.manifest.splits.items():
        assert numbers(output.path, "id", name) == scalars(trips_output, "id", name)
        files = sorted(Path(output.path, name).iterdir())
        assert [pq.read_metadata(f).num_rows for f in files] == [s.rows for s in split.shards]


@pytest.mark.without_beam
def test_a_shuffle_in_rounds_has_the_order_of_its_twin(tmp_path, monkeypatch):
    monkeypatch.setattr("skewless.pipelines.stages.shards.FAN_IN", 3)
    monkeypatch.setattr(parquet, "GROUP_ROWS", 200)
    job = numbers_job(tmp_path, 2500, shuffle=True, shards=2)
    twin = skewless.run(job, output=tmp_path / "twin")
    job["output"]["format"] = "parquet"
    output = skewless.run(job)
    assert numbers(output.path) == scalars(twin, "n") != list(range(2500))
    assert "rows through the saved graph" in output.verify()[-1]


@pytest.mark.parametrize("shard_rows", [500, 3000])
def test_a_resumed_run_links_pieces_of_a_shards_size(tmp_path, monkeypatch, shard_rows):
    def fail(*_):
        raise ConnectionError("the disk fell off")

    monkeypatch.setattr(sharding, "SHARD_BYTES", 8 * shard_rows)
    job = numbers_job(tmp_path, 3000, format="parquet")
    job["source"]["range_bytes"] = 500
    with monkeypatch.context() as patch, pytest.raises(skewless.SkewlessError, match="fell off"):
        patch.setattr(Assemble, "run", fail)
        skewless.run(job, resume=True)
    assert not (tmp_path / "out").exists()
    pieces = {file.stat().st_ino for file in tmp_path.glob(".out*/*Write-files-train/*")}
    monkeypatch.setattr(parquet.ParquetSink, "writer", fail)
    output = skewless.run(job, resume=True)
    assert {file.stat().st_ino for file in (tmp_path / "out/train").iterdir()} == pieces
    assert (len(pieces), numbers(output.path)) == (6, list(range(3000)))
    shards = output.manifest.splits["train"].shards
    assert [s.crc32c for s in shards] == [
        LocalPath(f"{output.path}/{s.path}").checksum() for s in shards
    ]


@pytest.mark.without_beam
def test_apply_keeps_the_format(output, tmp_path):
    new = trips(50, seed=1)
    del new["tipped"]
    applied = output.apply(write_csv(tmp_path / "new.csv", new), tmp_path / "applied")
    table = pq.read_table(f"{applied.path}/train")
    assert (applied.manifest.format, table["id"].to_pylist()) == ("parquet", list(range(50)))
    assert table.schema == pq.read_table(f"{output.path}/train").drop_columns("tipped").schema
    ids = {"Seoul": 0, "Busan": 1, "New York": 2, "Lagos": 3, None: 4}
    assert table["city"].to_pylist() == [ids[city] for city in new["city"]]


def test_a_step_of_a_beam_pipeline_writes_it(tmp_path):
    job = {"schema": {"n": "int"}, "features": {"n": []}}
    job["output"] = {"path": str(tmp_path / "out"), "format": "parquet"}
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create([{"n": n} for n in range(9)]) | skewless.beam.Run(job)
    assert sorted(numbers(tmp_path / "out")) == list(range(9))


def test_the_commands_take_it(output, tmp_path, capsys):
    assert main(["export", output.path, "--to", str(tmp_path / "export")]) == 0
    assert main(["verify", output.path, "--export", str(tmp_path / "export")]) == 0
    assert main(["inspect", output.path, "--rows", "2"]) == 0
    shown = capsys.readouterr().out
    assert "serve_examples" in shown.partition("checksums match")[2]
    assert "Splits, as Parquet with snappy" in shown
    assert '"Seoul"' in shown.partition("First rows of train")[2]
    assert "Parquet with snappy" in Path(output.path, "report.html").read_text()


def test_verify_names_what_is_wrong_with_each_shard(output, tmp_path):
    folder = shutil.copytree(output.path, tmp_path / "copy")
    manifest = json.loads((folder / "manifest.json").read_text())
    shards = [shard for split in manifest["splits"].values() for shard in split["shards"]]
    files = [folder / shard["path"] for shard in shards]
    tables = list(map(pq.read_table, files))
    files[0].unlink()
    files[1].write_bytes(b"PAR1")
    files[2].write_bytes(b"x" * 99)
    pq.write_table(tables[3][1:], files[3])
    pq.write_table(tables[4].drop_columns("id"), files[4])
    fares = np.asarray(tables[5]["fare"]) + 1
    pq.write_table(tables[5].set_column(2, tables[5].field("fare"), [fares]), files[5])
    for shard, file in zip(shards[2:], files[2:], strict=True):  # so that their contents are read
        shard |= {"bytes": file.stat().st_size, "crc32c": LocalPath(str(file)).checksum()}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "train/more.parquet").touch()

    with pytest.raises(skewless.VerificationError) as caught:
        skewless.load(folder).verify()
    causes = [
        "it is missing",
        "it has 4 bytes",
        "Parquet magic bytes not found",
        f"it has {len(tables[3]) - 1} rows, and the manifest says {len(tables[3])}",
        "its columns are not those of the manifest's features",
    ]
    for shard, cause in zip(shards, causes, strict=False):
        caught.match(f"{shard['path']} is damaged: {cause}")
    caught.match(f'Feature "fare": the saved graph gives .*{shards[5]["path"]}')
    caught.match("train/more.parquet is not in the manifest")
