"""Users' names where not every text will do: in a signature, a file system or a query."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from .errors import InvalidSetting, quoted

_PROJECT = r"(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+:)?[A-Za-z0-9][A-Za-z0-9_-]*"
"""An old one starts with its domain, as example.com:shop does."""
_DATASET = r"[A-Za-z0-9_]+"
_TABLE = r"(?:[A-Za-z0-9_ -]|[^\x00-\x9f\ud800-\udfff])+"


def safe_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to an ASCII identifier that differs from the others in more than case.

    A name that will do is kept. The rest get a readable stem and, if that is not enough to tell
    them apart, a hash of the name.
    """
    stems = {name: _stem(name) for name in names}
    uses = Counter(stem.lower() for stem in stems.values())
    exact = Counter(name.lower() for name, stem in stems.items() if name == stem)
    result = {}
    for name, stem in stems.items():
        keeps_own = name == stem and (exact[name.lower()] == 1 or name == name.lower())
        if keeps_own or (uses[stem.lower()] == 1 and name.isascii() and stem):
            result[name] = stem
        else:
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            result[name] = f"{stem or 'x'}_{digest}"
    return result


def _stem(name: str) -> str:
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        return name
    stem = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:100]
    return f"x_{stem}" if stem[:1].isdigit() else stem


def table_parts(name: str) -> tuple[str, ...]:
    """Its project, dataset and table. No name that passes can alter a query."""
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
