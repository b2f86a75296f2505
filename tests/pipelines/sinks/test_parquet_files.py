"""Parquet pieces and shards, through the sink alone."""

import errno
import gc
import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewless
from skewless.columns.tfrecord import Field
from skewless.pipelines.sinks import parquet, sink_for
from skewless.pipelines.sinks.base import PieceWriter, Slice
from skewless.schemas.manifest import FeatureSpec
from skewless.schemas.settings import OutputSettings
from skewless.storage.disk import LocalPath


def sink_of(spec, **settings):
    return sink_for({"x": spec}, OutputSettings(format="parquet", **settings))


def ids(cardinality=None):
    return FeatureSpec("int64", (), "dense", cardinality=cardinality)


def piece_of(sink, values, folder, batches=7):
    data = LocalPath(str(folder / "piece.parquet"))
    with data.create() as file:
        writer = PieceWriter(sink, "train", data, file, None)
        for some in np.array_split(values, batches):
            writer.add(sink.encode({"x": {"x": Field(some.ravel())}}, len(some)), {})
        return writer.close()


def groups_of(piece):
    metadata = pq.read_metadata(piece.data.path)
    return [metadata.row_group(n) for n in range(metadata.num_row_groups)]


def test_a_row_group_has_65536_rows_and_a_slice_may_span_several(tmp_path):
    piece = piece_of(sink := sink_of(ids()), np.arange(140_000), tmp_path)
    assert [group.num_rows for group in groups_of(piece)] == [65_536, 65_536, 8928]
    for start, end in [(0, 140_000), (65_535, 131_073), (65_536, 65_537), (3, 9)]:
        read = pa.concat_arrays(list(sink.read(Slice(piece, start, end))))
        assert np.array_equal(read.field("x"), np.arange(start, end))


def test_a_row_group_of_wide_rows_ends_at_16_mb(tmp_path):
    sink = sink_of(FeatureSpec("float32", (2**18,), "dense"))  # a megabyte
    piece = piece_of(sink, np.zeros((18, 2**18), np.float32), tmp_path, batches=2)
    assert [group.num_rows for group in groups_of(piece)] == [16, 2]


@pytest.mark.parametrize(
    ("compression", "codec"),
    [(None, "SNAPPY"), ("none", "UNCOMPRESSED"), ("gzip", "GZIP"), ("zstd", "ZSTD")],
)
def test_every_reader_takes_each_codec_and_the_widest_ids(tmp_path, compression, codec):
    values = np.tile([2**31 - 1, -1, 0, -(2**31), 2**31 - 1, 5], 100)
    piece = piece_of(sink_of(ids(2**31), compression=compression), values, tmp_path)
    column, path = groups_of(piece)[0].column(0), piece.data.path
    assert (column.compression, column.physical_type) == (codec, "INT32")
    assert np.array_equal(pq.read_table(path)["x"], values)
    assert np.array_equal(pl.read_parquet(path)["x"], values)
    assert np.array_equal(duckdb.read_parquet(path).fetchnumpy()["x"], values)


@pytest.mark.parametrize("bits", [7, 26, 27, 31, 40])
def test_only_ids_whose_deltas_fastparquet_reads_are_stored_as_deltas(tmp_path, bits):
    """It gives wrong values, with no error, where a delta takes more than 28 bits."""
    values = np.tile([2**bits - 1, -1], 100)
    piece = piece_of(sink_of(ids(2**bits)), values, tmp_path)
    is_narrow = int(np.ptp(np.diff(values))).bit_length() <= 28
    assert ("DELTA_BINARY_PACKED" in groups_of(piece)[0].column(0).encodings) == is_narrow


def test_a_reader_can_tell_a_damaged_page(tmp_path):
    piece = piece_of(sink_of(ids(100), compression="none"), np.arange(9000) % 97, tmp_path)
    data = bytearray(piece.data.read())
    data[200] ^= 1
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(io.BytesIO(data), page_checksum_verification=True)


@pytest.mark.parametrize(
    ("cardinality", "value"), [(3, 128), (3, -129), (200, 2**16), (9**9, 2**32)]
)
def test_an_id_that_its_int_does_not_hold_never_wraps(cardinality, value):
    spec = FeatureSpec("int64", (None,), "list", cardinality=cardinality)
    field = Field(np.array([0, value, 1]), np.array([0, 1, 3]))
    with pytest.raises(skewless.JobError, match=f'"x" has the id {value}, but its cardinality is'):
        sink_of(spec).encode({"x": {"x": field}}, 2)


def test_broken_characters_never_get_into_a_string_column():
    field = Field(pa.array([b"\xc3"], pa.large_binary()))
    with pytest.raises(skewless.JobError, match='"x" can\'t be stored as text'):
        sink_of(FeatureSpec("string", (), "dense", is_utf8=True)).encode({"x": {"x": field}}, 1)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_raises_its_own_error_and_no_other_afterwards(monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(parquet, "_BUFFER_BYTES", 16)
    sink = sink_of(ids())
    writer = sink.writer(Full())
    with pytest.raises(OSError, match="No space") as caught:
        writer.write(sink.encode({"x": {"x": Field(np.arange(70_000))}}, 70_000))
    assert caught.value.errno == errno.ENOSPC
    del writer, caught
    gc.collect(1)
