"""Loads a job with the registered ops and formats. Imports neither TensorFlow nor Beam."""

import os
from collections.abc import Mapping
from typing import Any

from ..schemas.errors import JobError
from ..schemas.job import Job
from ..schemas.job_file.document import Entry, Problems, parse_document, size_limit, wrap_document
from ..schemas.job_file.json_schema import job_schema
from ..schemas.job_file.parser import parse_job
from ..transforms.ops.registry import built_in_ops
from .sources.base import extension_of
from .sources.registry import file_formats


def load_job(job: str | os.PathLike[str] | Mapping[str, Any]) -> Job:
    problems = Problems()
    if isinstance(job, Mapping):
        root, folder = wrap_document(job), os.getcwd()
    else:
        root, folder = _read(os.fspath(job), problems), os.path.dirname(os.path.abspath(job))
    return parse_job(root, folder, built_in_ops(), file_formats(), problems)


def _read(path: str, problems: Problems) -> Entry:
    data_extensions = {extension for f in file_formats().values() for extension in f.extensions}
    # A job file may well be JSON, or be named .txt.
    if os.path.isdir(path) or extension_of(path) in data_extensions - {"json", "txt"}:
        raise JobError(
            f"{path}: this is not a job file. To write one for your data: skewless init DATA"
        )
    try:
        with open(path, "rb") as file:
            return parse_document(file.read(size_limit() + 1), path, problems)
    except OSError as error:
        raise JobError(f"{path}: can't read the job file: {error.strerror}.") from None


def json_schema() -> dict[str, Any]:
    return job_schema(built_in_ops(), file_formats())
