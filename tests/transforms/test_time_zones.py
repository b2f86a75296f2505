"""The offsets in the graph against zoneinfo, around every change."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import tensorflow as tf

from skewless.transforms.ops.date_part import changes_of, local_seconds


@pytest.mark.parametrize(
    "name", ["America/Chicago", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia", "UTC"]
)
def test_local_time(name):
    changes, zone = changes_of(name), ZoneInfo(name)
    years_2_to_9998 = np.random.default_rng(0).integers(-62_000_000_000, 253_000_000_000, 3000)
    our_days = np.arange(1_200_000_000, 1_800_000_000, 100_003)
    moments = np.concatenate([changes[0, 1:], changes[0, 1:] - 1, years_2_to_9998, our_days])
    offsets = [
        datetime.fromtimestamp(t, zone).utcoffset().total_seconds() for t in moments.tolist()
    ]
    assert (local_seconds(tf.constant(moments), changes).numpy() - moments).tolist() == offsets
