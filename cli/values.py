"""KEY=VALUE, as --set and --source take it."""

import re
from argparse import Namespace
from typing import Any

from ..schemas.errors import JobError, one_line, quoted
from ..schemas.job_file.changes import Change
from ..schemas.job_file.document import Entry, parse_document

_PAIR = re.compile(r'((?:"[^"]*"|[^="])+)=(.*)', re.DOTALL)
# Any other value is text as it stands, whatever YAML would make of its colons, quotes or #.
_AS_IN_A_JOB_FILE = re.compile(
    r'\[.*\]|\{.*\}|"([^"\\]|\\.)*"|true|false|null|-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?', re.DOTALL
)


def job_changes(arguments: Namespace) -> list[Change]:
    changes = []
    for pair in arguments.set:
        key, entry = _parsed("--set", pair, "source.path=today.csv")
        if pair == f"{key}=":  # which is what a scheduler's unset variable leaves
            raise entry.error('the value is empty. Give one: null removes it, and "" is no text.')
        changes.append(Change.at(key, entry))
    return changes


def source_settings(arguments: Namespace) -> dict[str, Any]:
    """As entries, which keep a number's spelling for a setting that takes text."""
    pairs = (_parsed("--source", pair, "delimiter=';'") for pair in arguments.source)
    return {key: None if entry.value is None else entry for key, entry in pairs}


def _parsed(flag: str, pair: str, example: str) -> tuple[str, Entry]:
    if not (match := _PAIR.fullmatch(pair)):
        raise JobError(f"{flag} {quoted(pair)}: write KEY=VALUE, as in {flag} {example}.")
    key, text = match.groups()
    place = one_line(f"{flag} {key}")
    if not _AS_IN_A_JOB_FILE.fullmatch(text):
        return key, Entry(text, place, text)
    try:
        return key, parse_document(text.encode(errors="replace"), place, has_lines=False)
    except JobError as error:
        raise JobError(f"{error} If the value is text, put it in double quotes.") from None
