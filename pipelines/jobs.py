"""Loads a job with its plug-ins, the built-in ops and the formats."""

import contextlib
import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..schemas.errors import JobError
from ..schemas.graph import Step
from ..schemas.job import FunctionOutput, Job
from ..schemas.job_file.changes import Change
from ..schemas.job_file.document import (
    Entry,
    Problems,
    mapping,
    parse_document,
    size_limit,
    validate,
    wrap_document,
)
from ..schemas.job_file.json_schema import job_schema
from ..schemas.job_file.parser import KEYS, SETTINGS, Catalogue, parse_job
from ..schemas.manifest import Manifest
from ..sources.base import extension_of
from ..sources.file_search import by_extension
from ..sources.registry import file_formats
from ..storage.locate import Path, locate
from ..storage.location import os_errors_explained
from ..transforms.ops.registry import chain_ops, implied_ops
from ..transforms.user_code.plugins import Plugin, plugin_ops


def load_job(
    job: Path | Mapping[str, Any],
    only_features: Collection[str] | None = None,
    outputs: Mapping[str, FunctionOutput] | None = None,
    changes: Sequence[Change] = (),
) -> Job:
    """`outputs` are those of its preprocessing_fn, once that has been traced."""
    problems, classes = Problems(), []
    if isinstance(job, Mapping):
        if isinstance(given := job.get("plugins"), list | tuple):
            classes = [plugin for plugin in given if isinstance(plugin, type)]
            job = {**job, "plugins": [plugin for plugin in given if plugin not in classes]}
        root, folder = wrap_document(job), os.getcwd()
    elif isinstance(job, str | os.PathLike) and not _is_job_text(job):
        root, folder = _read(os.fspath(job), problems), os.path.dirname(os.path.abspath(job))
    else:
        found = "the text of a job" if isinstance(job, str) else f"of type {type(job).__name__}"
        raise JobError(
            f"`job` is {found}. Give the path of a job file, or a dict of the same form. "
            "Rows go in `data`."
        )
    mapping(root, "the job")
    # A column can be changed only once a schema's file is read, and which file may be a change.
    of_columns = [c for c in changes if c.path[0] == "schema" and c.path[1:]]
    for change in (change for change in changes if change not in of_columns):
        change.apply(root)
    schema_file, specs = _with_tfx_schema(root, folder)
    for change in of_columns:
        change.apply(root)
    entry = mapping(root, "the job").get("plugins", Entry(None, root.place))
    with contextlib.ExitStack() as imported:
        try:
            files = validate(SETTINGS["plugins"], entry, "plugins") or ()
            paths = [os.path.join(folder, os.path.expanduser(file)) for file in files]
            own = imported.enter_context(plugin_ops([*paths, *classes], entry.place, folder))
        except JobError as error:
            problems.add(error)
            own, only_features = {}, ()  # the chains can't be checked without their ops
        # A plug-in's op hides a built-in one, so that no later release can break its job.
        catalogue = Catalogue({**chain_ops(), **own}, implied_ops(), file_formats(), outputs)
        parsed = parse_job(root, folder, catalogue, problems, only_features)
    return dataclasses.replace(parsed, schema_file=schema_file, input_specs=specs)


def format_1_label_steps(manifest: Manifest) -> dict[str, Step]:
    """A graph of format 1 can't check its labels itself."""
    if manifest.graph_cleans:
        return {}
    source = {k: v for k, v in (manifest.job.get("source") or {}).items() if k != "where"}
    features = load_job(manifest.job | {"source": source}, only_features=manifest.label).features
    return {name: features[name] for name in manifest.label if name in features}


def is_job_file(path: str, head: bytes) -> bool:
    """By most of its keys. One with a mistake in its YAML goes by its name."""
    with contextlib.suppress(JobError):
        if isinstance(keys := parse_document(head, path, Problems()).value, dict):
            return 2 * len(keys.keys() & KEYS) > len(keys)
    return path.endswith((".yaml", ".yml"))


def _is_job_text(job: Path) -> bool:
    return isinstance(job, str) and "\n" in job and not os.path.exists(job)


def _with_tfx_schema(root: Entry, folder: str) -> tuple[str | None, dict[str, Any] | None]:
    """If `schema` is a path, puts that file's columns in its place, and gives its feature specs."""
    entry = mapping(root, "the job").get("schema")
    if entry is None or not isinstance(path := entry.value, str) or not path:
        return None, None
    from .tfx_schema import read_tfx_schema

    file = locate(path if "://" in path else os.path.join(folder, os.path.expanduser(path)))
    with os_errors_explained():
        types, specs = read_tfx_schema(file, entry.place, _is_table(root))
    entry.value = {name: Entry(kind, entry.place, kind) for name, kind in types.items()}
    entry.text = None
    return file.path, specs


def _is_table(root: Entry) -> bool:
    """By the job alone. Files that don't tell their format are taken for TFX's own: TFRecords."""
    name, path = (root.find(["source", key, 0])[0].value for key in ("format", "path"))
    files, found = root.find(["splits", "files", "train", 0])
    path = files.value if len(found) > 2 else path
    if not isinstance(path, str):
        return True  # data from Python, or from a database
    kind = file_formats().get(name) if isinstance(name, str) else by_extension(extension_of(path))
    return kind is not None and not kind.has_examples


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


def json_schema(plugins: Sequence[Plugin] = ()) -> dict[str, Any]:
    with plugin_ops(plugins, "--plugin") as own:
        return job_schema({**chain_ops(), **own}, file_formats())
