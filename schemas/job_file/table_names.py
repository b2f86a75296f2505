"""The names of a database's projects, datasets and tables. None that passes can alter a query."""

import re

from ..errors import InvalidSetting, quoted

_PROJECT = r"(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+:)?[A-Za-z0-9][A-Za-z0-9_-]*"
"""An old one starts with its domain, as example.com:shop does."""
_DATASET = r"[A-Za-z0-9_]+"
_TABLE = r"(?:[A-Za-z0-9_ -]|[^\x00-\x9f\ud800-\udfff])+"


def table_parts(name: str) -> tuple[str, ...]:
    """Its project, dataset and table. It may be in backticks, or have a colon after the project."""
    match = re.fullmatch(rf"(`?)({_PROJECT})[.:]({_DATASET})\.({_TABLE})\1", name)
    if match is None:
        fix = "Write it as PROJECT.DATASET.TABLE."
        if re.search(r"[*$@]", name):
            fix = "For a wildcard, a partition or an earlier time, give a query."
        raise InvalidSetting(f"{quoted(name)} is not a table's name. {fix}", "table")
    return match.groups()[1:]


def check_names(table: str | None, project: str | None, dataset: str | None) -> None:
    if table is not None:
        table_parts(table)
    if project is not None and not re.fullmatch(_PROJECT, project):
        problem = f"{quoted(project)} is not a project's id"
        raise InvalidSetting(f"{problem}. Give one such as my-project.", "billing_project")
    if dataset is not None and not re.fullmatch(rf"({_PROJECT}\.)?{_DATASET}", dataset):
        problem = f"{quoted(dataset)} is not a dataset's name"
        raise InvalidSetting(f"{problem}. Write it as PROJECT.DATASET.", "temp_dataset")
