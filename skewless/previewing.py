"""`preview`, for trying a job out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from .pipelines.preview import preview_job
from .storage.locate import Path


def preview(
    job: Path | Mapping[str, Any], data: Any = None, *, rows: int | None = None
) -> pd.DataFrame:
    """Fits a job on its first rows, and returns their features. It writes no output.

    Args:
        job: A job file, or a dict of the same form. It needs no `output`.
        data: Rows to use in place of the job's files, in any form that `run` takes.
        rows: How many good rows to take. By default 1,000, or 32 if they have images.

    Returns:
        A row for each of them. Each feature follows the raw columns that it is made from, and a
            raw column with a feature's name is called `NAME (raw)`.
    """
    return preview_job(job, data, rows)
