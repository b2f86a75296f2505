"""Checks an entry with pydantic, and words each error with its line and its fix."""

import dataclasses
import functools
import json
import re
import typing
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import InvalidSetting, JobError, quoted, suggestion
from ..options import keys_of
from .document import Entry, Problems

_MAPPING = "a mapping of `key: value` pairs"
_WANTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_type": "true or false",
    "dict_type": _MAPPING,
    "dataclass_type": _MAPPING,
}
_UNKNOWN_KEY = "unexpected_keyword_argument"
_adapter: Any = functools.lru_cache(256)(TypeAdapter)

_Error = Mapping[str, Any]


def validate(annotation: Any, entry: Entry, name: str) -> Any:
    """The entry as that type. Raises one JobError with a line for each thing that is wrong."""
    data = [entry.plain()]
    while True:
        try:
            # As JSON, strict mode takes a list for a tuple, but not `true` for a number.
            return _adapter(annotation).validate_json(json.dumps(data[0]), strict=True)
        except ValidationError as failure:
            errors = failure.errors()
        if not [error for error in errors if _respell(data, entry, error)]:
            break
    # A value that fits no type of a union has an error for each. The last one will do.
    distinct = {(entry.find(e["loc"])[1], e["type"] == "missing" and e["loc"]): e for e in errors}
    problems = Problems()
    for error in distinct.values():
        problems.add(_explained(error, annotation, entry, name))
    raise problems.error()


def mapping(entry: Entry, name: str) -> dict[str, Entry]:
    if entry.value is not None and not isinstance(entry.value, dict):
        raise entry.error(f"{name} must be {_MAPPING}, but is {_shown(entry)}.")
    return entry.value or {}


def fix_for_key(key: str, known: Collection[str], otherwise: str = "") -> str:
    if not known:
        return "It takes none, so remove it."
    lacks_space = key.partition(":")[0] in known
    return "Put a space after the colon." if lacks_space else suggestion(key, known, otherwise)


def _respell(data: list[Any], root: Entry, error: _Error) -> bool:
    """Rewrites a short form as the type that was wanted. Returns whether it was one."""
    entry, _ = root.find(error["loc"])
    kind, value = error["type"], error["input"]
    if kind == "string_type" and entry.text is not None:
        value = entry.as_text()  # a column named 007 or 1.50
    elif kind == "int_type" and isinstance(value, float) and value.is_integer():
        value = int(value)  # 1e6
    elif kind in ("tuple_type", "list_type"):
        value = [] if value is None else [value]
    elif _WANTED.get(kind) == _MAPPING and value is None:
        value = {}
    else:
        return False
    holder: Any = data
    key = 0
    for part in error["loc"]:
        if isinstance(part, str) and not (isinstance(holder[key], dict) and part in holder[key]):
            return False  # the part names a type of a union, and the value fits none of them
        holder, key = holder[key], part
    holder[key] = value
    return True


def _explained(error: _Error, annotation: Any, root: Entry, name: str) -> JobError:
    kind, limits = error["type"], error.get("ctx", {})
    entry, path = root.find(error["loc"])
    keys = [part for part in path if isinstance(part, str)]
    key = error["loc"][-1] if error["loc"] else ""
    full_name = ".".join([name, *keys])
    if kind == _UNKNOWN_KEY:
        fix = fix_for_key(key, _keys_at(annotation, keys[:-1]))
        return entry.key_error(f"{'.'.join([name, *keys[:-1]])} has no key {quoted(key)}. {fix}")
    if kind == "missing":
        return entry.key_error(f"{full_name} needs the key {quoted(key)}. Add it.")
    if isinstance(problem := limits.get("error"), InvalidSetting):
        return entry.find([problem.key])[0].key_error(f"{full_name}: {problem}")
    if kind == "literal_error":
        fix = suggestion(entry.value, re.findall("'(.*?)'", limits["expected"]))
        return entry.error(f"{full_name} can't be {_shown(entry)}. {fix}")
    wanted = _WANTED.get(kind)
    for bound, words in (("ge", "at least"), ("le", "at most")):
        wanted = f"{words} {limits[bound]:,}".removesuffix(".0") if bound in limits else wanted
    if wanted is None:
        return entry.error(f"{full_name}: {error['msg'].rstrip('.')}.")
    return entry.error(f"{full_name} must be {wanted}, but is {_shown(entry)}.")


def _keys_at(annotation: Any, path: list[str]) -> list[str]:
    """The keys of the dataclass that lies at this path."""
    while not dataclasses.is_dataclass(annotation):
        annotation = typing.get_args(annotation)[0]
    if not path:
        return keys_of(typing.cast(type, annotation))
    return _keys_at(typing.get_type_hints(annotation)[path[0]], path[1:])


def _shown(entry: Entry) -> str:
    if isinstance(entry.value, dict | list):
        return "a list" if isinstance(entry.value, list) else "a mapping"
    if isinstance(entry.value, str):
        return quoted(entry.value)
    return "empty" if entry.value is None else str(entry.text)
