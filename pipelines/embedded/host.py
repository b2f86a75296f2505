"""What our transforms need to know of the user's pipeline."""

from typing import Any

import apache_beam as beam
import pyarrow as pa

from ...schemas.errors import JobError
from ...storage.object_store import use_beam_flags

FORMS = "a dict, a beam.Row, a NamedTuple, an Arrow batch or a DataFrame"


def check_input(rows: Any, transform: str, command: str) -> None:
    """`command` does the same work on files."""
    if not isinstance(rows, beam.PCollection):
        raise JobError(
            f"skewless.beam.{transform} takes a PCollection of rows, as in `rows | {transform}"
            f"(...)`. To read files, use `skewless {command}`."
        )
    if any("Dask" in cls.__name__ for cls in type(rows.pipeline.runner).__mro__):
        raise JobError(
            f"skewless.beam.{transform} can't run on Beam's Dask runner, which silently loses the "
            "rows that a step gives at the end of a bundle. Use another runner, or write the rows "
            f"to files and use `skewless {command}` on Dask."
        )


def use_store_flags(pipeline: beam.Pipeline) -> dict[str, Any]:
    """Has this thread reach stores by the pipeline's options. Gives those that workers need."""
    return use_beam_flags(pipeline.options.get_all_options())


def label_for(transform: str, place: object) -> str:
    """Distinct by place, so two in a pipeline need no labels. A slash would mean nesting."""
    return f"skewless.{transform}({str(place).replace('/', '_')})"


def is_table(element: Any) -> bool:
    return isinstance(element, pa.Table | pa.RecordBatch) or hasattr(type(element), "iloc")
