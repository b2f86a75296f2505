"""Loads a job with the registered ops and formats. Imports neither TensorFlow nor Beam."""

import os
from collections.abc import Mapping
from typing import Any

from ..schemas.document import read_document, wrap_document
from ..schemas.job import Job, parse_job
from ..schemas.json_schema import job_schema
from ..transforms.ops import OPS
from .sources import FORMATS

FILE_FORMATS = {name: f.columns for name, f in sorted(FORMATS.items()) if name != "memory"}


def load_job(job: str | os.PathLike[str] | Mapping[str, Any]) -> Job:
    if isinstance(job, Mapping):
        return parse_job(wrap_document(job), os.getcwd(), OPS, FILE_FORMATS)
    path = os.fspath(job)
    return parse_job(read_document(path), os.path.dirname(os.path.abspath(path)), OPS, FILE_FORMATS)


def json_schema() -> dict[str, Any]:
    return job_schema(OPS, FILE_FORMATS)
