"""Writes a synthetic log of card payments over 180 days, in the order of time, as Parquet."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DAY, START = 86_400, 1_735_689_600


def write(rows: int, path: Path, hot: float) -> None:
    """`hot` is the share of the rows that one terminal has."""
    rng = np.random.default_rng(0)
    terminals = rng.integers(1, rows // 200 + 2, rows)
    columns = {
        "id": np.arange(rows),
        "paid_at": pa.array(START + np.sort(rng.integers(0, 180 * DAY, rows)), pa.timestamp("s")),
        "customer": rng.integers(0, rows // 400 + 1, rows),
        "terminal": np.where(rng.random(rows) < hot, 0, terminals),
        "amount": rng.lognormal(3.5, 0.8, rows).round(2),
        "fraud": rng.random(rows) < 0.01,
    }
    pq.write_table(pa.table(columns), path, row_group_size=250_000)
