"""Column kernels against plain Python."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from skewless.columns import wire
from skewless.columns.arrays import Distinct, dictionary_encoded, offsets_of, plain, to_bool_array
from skewless.columns.tfrecord import Field
from skewless.sources.common.records import count_lines
from skewless.summaries.tokens import Counts


def test_a_mask_is_unpacked_from_any_offset():
    values = np.random.default_rng(0).choice([True, False, None], 40).tolist()
    for start in range(41):
        for own in (values, [bool(value) for value in values]):
            found = to_bool_array(pa.array(own)[start : start + 13])
            assert found.tolist() == [bool(value) for value in values[start : start + 13]]


@pytest.mark.parametrize("count", [1, 255, 256, 257, 65_537])
def test_distinct_values_are_those_of_the_rows_that_are_left(count):
    values = [None, *range(count - 1)] * 2
    encoded = dictionary_encoded(pa.array(values, pa.int64()))
    assert plain(encoded).tolist() == values
    for rows in (slice(None), slice(1, None, 4)):
        found, expected = Distinct.of(encoded[rows]), Counter(values[rows])
        assert dict(zip(found.values.tolist(), found.counts.tolist(), strict=True)) == expected
        assert found.values.take(found.indexes).tolist() == values[rows]


@pytest.mark.parametrize("lengths", [[1] * 5, [3] * 5, [0] * 5, [2, 0, 3, 1, 0]])
@pytest.mark.parametrize("is_text", [False, True])
def test_a_field_gives_the_rows_that_are_asked_for(lengths, is_text):
    def rows_of(field, count):
        offsets, values = field.row_offsets(count), field.values.tolist()
        return [values[offsets[row] : offsets[row + 1]] for row in range(count)]

    values = np.arange(sum(lengths))
    values = pa.array([b"%d" % n for n in values], pa.large_binary()) if is_text else values
    is_even = len(set(lengths)) == 1
    field = Field(values, width=lengths[0]) if is_even else Field(values, offsets_of(lengths))
    rows, picked = rows_of(field, 5), [4, 2, 2, 0, 1]
    assert rows_of(field.take(np.array(picked)), 5) == [rows[row] for row in picked]
    assert rows_of(field.slice(1, 4), 3) == rows[1:4]


@pytest.mark.parametrize("odd", [b"", b"12345678", b"123456789", b"7\0", b"\0", b"\xff" * 8])
def test_merged_counts_are_exact_for_tokens_of_any_kind(odd):
    rng = np.random.default_rng(0)
    batches = [Counter([odd, *(b"%d" % n for n in rng.zipf(1.1, 300) % 10**6)]) for _ in range(5)]
    parts = [Counts(pa.array(own, pa.large_binary()), np.array([*own.values()])) for own in batches]
    merged = Counts.merged(parts)
    pairs = zip(merged.tokens.tolist(), merged.counts.tolist(), strict=True)
    assert sorted(pairs) == sorted(sum(batches, Counter()).items())


def test_rows_and_lines_are_whole_past_the_stretch_that_fits_the_cache():
    cells = np.random.default_rng(0).integers(0, 256, (3000, 3), np.uint8)
    rows = wire.joined([b"x" * 1000, cells, b"\n"], len(cells)).tolist()
    assert rows == [b"x" * 1000 + cell.tobytes() + b"\n" for cell in cells]
    text = b"".join(rows)
    assert count_lines(text) == len(text.splitlines())
