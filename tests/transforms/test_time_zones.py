"""The offsets in the graph against zoneinfo, around every change."""

import zoneinfo
from datetime import datetime
from importlib import resources

import numpy as np
import pytest
import tensorflow as tf

from skewless.columns.times.zones import changes_of, offsets_at
from skewless.schemas.settings import zone_named
from support import pinned_zone


@pytest.mark.parametrize(
    "name", ["America/Chicago", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia", "UTC"]
)
def test_local_time(name):
    changes, zone = changes_of(name), pinned_zone(name)
    years_2_to_9998 = np.random.default_rng(0).integers(-62_000_000_000, 253_000_000_000, 3000)
    our_days = np.arange(1_200_000_000, 1_800_000_000, 100_003)
    moments = np.concatenate([changes[0, 1:], changes[0, 1:] - 1, years_2_to_9998, our_days])
    offsets = [
        datetime.fromtimestamp(t, zone).utcoffset().total_seconds() for t in moments.tolist()
    ]
    assert offsets_at(tf.constant(moments), changes, tf).numpy().tolist() == offsets
    assert offsets_at(moments, changes).tolist() == offsets


def test_the_machines_own_database_is_not_read(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Thimphu").write_bytes(
        (resources.files("tzdata") / "zoneinfo/UTC").read_bytes()
    )
    zoneinfo.reset_tzpath([tmp_path])
    try:
        assert zone_named("Asia/Thimphu").utcoffset(datetime(2025, 1, 1)).seconds == 6 * 3600
    finally:
        zoneinfo.reset_tzpath()
