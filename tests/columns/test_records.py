"""The column-wise encoder, held to protobuf and to TensorFlow's own parser and reader."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from skewless.columns.arrays import binary_parts, offsets_of
from skewless.columns.hashing import hash_rows
from skewless.columns.tfrecord import Field, Steps, encode_examples, framed
from support import shard_records

KINDS = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}


def random_values(rng, dtype, count):
    if dtype == "string":
        return [
            rng.bytes(size)
            for size in rng.choice(
                [0, 1, 5, 127, 128, 20_000], count, p=[0.3, 0.2, 0.3, 0.08, 0.08, 0.04]
            )
        ]
    if dtype == "float32":
        return (
            (rng.normal(size=count) * 10.0 ** rng.integers(-30, 30, count))
            .astype(np.float32)
            .tolist()
        )
    edges = [0, 1, 127, 128, 2**14, 2**21, 2**35, 2**56, 2**63 - 1, -1, -(2**63)]
    return [edges[i] for i in rng.integers(0, rng.integers(1, len(edges) + 1), count)]


def random_field(rng, dtype, rows, fixed):
    width = int(rng.choice([0, 1, 1, 3]))
    lengths = np.full(rows, width) if fixed else rng.choice([0, 1, 2, 70], rows)
    lists = [random_values(rng, dtype, length) for length in lengths]
    flat = [value for values in lists for value in values]
    values = pa.array(flat, pa.large_binary()) if dtype == "string" else np.array(flat, dtype)
    return Field(values, None if fixed else offsets_of(lengths), width), lists


def feature(dtype, values):
    return tf.train.Feature(**{KINDS[dtype]: {"value": values}})


@pytest.mark.parametrize("seed", range(40))
def test_records_parse_to_what_protobuf_would_have_written(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(1, 30))
    fields, expected = {}, [tf.train.SequenceExample() for _ in range(rows)]
    dtypes, plain = {}, {}
    for number in range(rng.integers(1, 7)):
        name, dtype = f"이름 {number}" * int(rng.choice([1, 30])), str(rng.choice(list(KINDS)))
        if seed % 2 and rng.random() < 0.5:
            offsets = offsets_of(rng.integers(0, 4, rows))
            field, steps = random_field(rng, dtype, offsets[-1], rng.random() < 0.5)
            fields[name] = Steps(field, offsets)
            for message, start, end in zip(expected, offsets, offsets[1:], strict=False):
                message.feature_lists.feature_list[name].feature.extend(
                    feature(dtype, s) for s in steps[start:end]
                )
        else:
            fields[name], plain[name] = random_field(
                rng, dtype, rows, seed % 4 == 0 or rng.random() < 0.5
            )
            dtypes[name] = dtype
            for message, values in zip(expected, plain[name], strict=True):
                message.context.feature[name].CopyFrom(feature(dtype, values))
    (tmp_path / "shard").write_bytes(
        binary_parts(framed(encode_examples(fields, rows), rows))[1].tobytes()
    )

    records = shard_records(tmp_path / "shard")
    for record, message in zip(records, expected, strict=True):
        message.context.SetInParent()
        assert tf.train.SequenceExample.FromString(record) == message
    if plain and not seed % 2:
        parsed = tf.io.parse_example(
            records, {name: tf.io.RaggedFeature(dtype) for name, dtype in dtypes.items()}
        )
        assert {name: tensor.to_list() for name, tensor in parsed.items()} == plain


def test_the_hash_behind_splits_is_splitmix_over_little_endian_words():
    """Spelled out in plain integers: if this changed, rows would move between splits."""

    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    def of_text(data):
        words = [int.from_bytes(data[i : i + 8], "little") for i in range(0, len(data), 8)]
        return (sum(mix(word ^ mix(i)) for i, word in enumerate(words)) + len(data)) % 2**64

    texts, numbers = [b"a", b"exactly8", b"more than eight bytes"], [-1, 0, 7]
    expected = [
        mix(mix(mix(5) ^ of_text(t)) ^ n % 2**64) for t, n in zip(texts, numbers, strict=True)
    ]
    assert (
        hash_rows([pa.array(texts, pa.large_binary()), pa.array(numbers)], 3, seed=5).tolist()
        == expected
    )
