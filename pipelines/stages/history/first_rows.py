"""The window values of a preview's rows, which are few enough to need no partitions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ....columns.times.epochs import EARLIEST
from ....runtime.batch import Batch
from ....runtime.history.grouped import Grouped, Keyed, as_arrays, gaps_in_windows
from ....runtime.ledger import Ledger
from ....runtime.splitting import in_one_form
from ....schemas.errors import quoted, warn
from ....schemas.history.windows import window_values
from ....schemas.job import Job
from ....transforms.fitted import FittedSteps
from ....transforms.history.functions import window_function
from ..sorting.runs import END
from .deal import Dealt
from .windows import events_in, failures_explained


def with_window_values(
    batch: Batch, job: Job, dealt: Dealt, fitted: FittedSteps, ledger: Ledger
) -> Batch:
    values, columns = window_values(job.features.values()), dict[str, pa.Array]()
    for name, spec in dealt.specs.items():
        keys = [in_one_form(batch.columns[key]) for key in spec.row_key]
        rows = Keyed(keys, batch.columns[spec.row_time].fill_null(EARLIEST).to_numpy())
        grouped = Grouped.of(spec, rows, *events_in(spec, dealt.runs.load()[name, True], 0, END))
        function = window_function(spec, values, job.features, fitted)
        with failures_explained(spec):
            parts = [pa.record_batch(as_arrays(function(raw))) for _, raw in grouped.calls()]
        whole = pa.concat_batches(parts).take(np.argsort(grouped.order))
        own = dict(zip(whole.schema.names, whole.columns, strict=True))
        ledger.warn(gaps_in_windows(batch, own))
        columns |= {column: own[column] for column in spec.values}
    read = (f"{own.rows.read:,} of {quoted(own.name)}" for own in dealt.specs.values() if own.rows)
    warn(
        f"The preview saw only the first rows of each table of events: {', '.join(read)}. If a "
        "table has more, a run may give a row more history."
    )
    for warning in dealt.warnings:
        warn(warning)
    return replace(batch, columns=batch.columns | columns)
