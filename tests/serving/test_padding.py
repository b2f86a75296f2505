"""A long row makes `verify` and `predict` pad only a few others."""

import json

import pyarrow.parquet as pq
import pytest

import skewless
from skewless.runtime import requests
from skewless.serving.verify import export_check
from skewless.serving.verify.differences import difference_in_row

BOUND = 200


def test_requests_and_predictions_stay_small(run, tmp_path, monkeypatch):
    rows = [{"x": [[n]]} for n in range(6)]
    rows[0], rows[1] = {"x": [[3] * 100]}, {"x": [[4] * 15] * 15}
    output = run(rows, {"x": "list of list of int"}, {"x": []})
    with pytest.warns(skewless.SkewlessWarning, match="is a list"):
        output.export(None, tmp_path / "export")
    sizes, as_request = [], export_check.as_request

    def measured(*arguments):
        request = as_request(*arguments)
        sizes.extend(array.size for array in request.values())
        return request

    monkeypatch.setattr(export_check, "as_request", measured)
    for module in (requests, export_check):
        monkeypatch.setattr(module, "MOST_PADDED", BOUND)
    with pytest.warns(skewless.SkewlessWarning, match='"x": 1 sampled row would have over 200'):
        output.verify(tmp_path / "export")
    assert 100 <= max(sizes) <= BOUND

    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    skewless.load_export(tmp_path / "export").predict_files(tmp_path / "in.jsonl", tmp_path / "p")
    predicted = pq.read_table(tmp_path / "p")["x"].to_pylist()
    assert predicted[3:] == [row["x"] for row in rows[3:]]


def test_a_long_token_in_a_long_list_is_compared_as_it_is():
    """At a fixed width, the list would take a terabyte."""
    tokens = [b"x" * 4_000_000] + [b"a"] * 250_000
    assert difference_in_row(0, tokens, list(tokens), 0) is None
    assert difference_in_row(0, [b"a\0"], [b"a"], 0)
