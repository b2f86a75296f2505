"""A run's window values, against brute force."""

import pytest

import skewless
from history_cases import Case, assert_features, records_by_id


@pytest.mark.parametrize("seed", [0])
def test_the_records_agree_with_brute_force(tmp_path, seed):
    case = Case.seeded(seed)
    records = records_by_id(skewless.run(case.job(tmp_path)))
    assert len(records) == len(case.rows)
    for row in case.rows:
        assert_features(records[row["id"]], case.expected(row), row)
