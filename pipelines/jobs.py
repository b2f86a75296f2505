"""Loads a job with the registered ops and formats. Imports neither TensorFlow nor Beam."""

import os
from collections.abc import Mapping
from typing import Any

from ..schemas.errors import JobError
from ..schemas.job import Job, parse_job
from ..schemas.job_file.document import read_document, wrap_document
from ..schemas.job_file.json_schema import job_schema
from ..transforms.ops import OPS
from .sources.base import extension_of
from .sources.registry import formats

FILE_FORMATS = {name: f.columns for name, f in sorted(formats().items()) if name != "memory"}


def load_job(job: str | os.PathLike[str] | Mapping[str, Any]) -> Job:
    if isinstance(job, Mapping):
        return parse_job(wrap_document(job), os.getcwd(), OPS, FILE_FORMATS)
    path = os.fspath(job)
    if os.path.isdir(path) or _is_data_file(path):
        raise JobError(
            f"{path}: this is not a job file. To write one for your data: skewless init DATA"
        )
    return parse_job(read_document(path), os.path.dirname(os.path.abspath(path)), OPS, FILE_FORMATS)


def _is_data_file(path: str) -> bool:
    """A job file may well be JSON, or be named .txt."""
    extensions = {extension for f in formats().values() for extension in f.extensions}
    return extension_of(path) in extensions - {"json", "txt"}


def json_schema() -> dict[str, Any]:
    return job_schema(OPS, FILE_FORMATS)
