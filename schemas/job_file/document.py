"""A job file as a tree of values that know their line, and their checks by pydantic."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import json
import os
import re
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel import yaml

from ..errors import InvalidSetting, JobError, quoted, suggestion
from ..options import keys_of

SIZE_VARIABLE = "SKEWLESS_MAX_JOB_BYTES"
DEFAULT_MAX_BYTES = 2 << 20
MAX_DEPTH = 32
YAML_TAG = "tag:yaml.org,2002:"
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


@dataclass
class Entry:
    """A scalar, a list of entries or a mapping to entries, with its place for messages."""

    value: Any
    place: str
    text: str | None = None
    """A scalar as it was typed: a column named 007 or 1.50 keeps its spelling."""
    key_place: str | None = None

    def error(self, message: str) -> JobError:
        return JobError(f"{self.place}: {message}")

    def key_error(self, message: str) -> JobError:
        return JobError(f"{self.key_place or self.place}: {message}")

    @contextlib.contextmanager
    def blamed(self, prefix: str) -> Iterator[None]:
        """An InvalidSetting in the block becomes a JobError at this place."""
        try:
            yield
        except InvalidSetting as problem:
            raise self.error(f"{prefix}{problem}") from None

    def find(self, path: Iterable[Any]) -> tuple[Entry, tuple[Any, ...]]:
        """The deepest entry along a path of keys and indexes, and the path up to it."""
        entry, found = self, []
        for part in path:
            is_list = isinstance(entry.value, list)
            children = dict(enumerate(entry.value)) if is_list else entry.value
            if not isinstance(children, dict) or part not in children:
                break
            entry = children[part]
            found.append(part)
        return entry, tuple(found)

    def plain(self) -> Any:
        """The value as JSON data that parses to the same job."""
        if isinstance(self.value, dict):
            return {key: entry.plain() for key, entry in self.value.items()}
        if isinstance(self.value, list):
            return [entry.plain() for entry in self.value]
        return self.value


class Problems:
    """Gathers a job's errors, so that one reading of it reports them all."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self._messages)

    def add(self, error: JobError) -> None:
        self._messages[str(error)] = None

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        """A JobError ends the block, and is kept."""
        try:
            yield
        except JobError as error:
            self.add(error)

    def error(self) -> JobError:
        def line(message: str) -> int:
            match = re.search(r":(\d+)( with |$)", message.partition(": ")[0])
            return int(match[1]) if match else 0

        return JobError("\n".join(sorted(self._messages, key=line)))


def parse_document(
    data: bytes, path: str, problems: Problems | None = None, has_lines: bool = True
) -> Entry:
    """Reads YAML 1.2, up to the size limit. Duplicate keys go to `problems`, if it is given."""

    def place_of(mark: Any) -> str:
        return f"{path}:{mark.line + 1}" if has_lines else path

    limit = size_limit()
    if len(data) > limit:
        raise _too_large(path, limit)
    try:
        root = yaml.YAML(typ="safe", pure=True).compose(data)
    except yaml.error.MarkedYAMLError as error:
        mark = error.context_mark if "flow" in str(error.context) else error.problem_mark
        raise JobError(
            f"{place_of(mark)}: not valid YAML: {error.problem}. "
            "Check the indentation, brackets and quotes there."
        ) from None
    except yaml.YAMLError:
        raise JobError(f"{path}: the job file is not text. Save it as UTF-8.") from None
    except RecursionError:
        raise JobError(f"{path}: the job file is nested too deeply.") from None
    if root is None:
        raise JobError(f"{path}:1: the job file is empty. Run `skewless init DATA` to write one.")
    return _Converter(path, place_of, limit, problems).convert(root, depth=0)


def wrap_document(value: Any, place: str = "job") -> Entry:
    """Gives Python data the same form. Its places are key paths, such as job.features.fare."""
    if isinstance(value, Entry):  # from the command line
        return copy.deepcopy(value)
    if isinstance(value, Mapping):
        return Entry({str(k): wrap_document(v, f"{place}.{k}") for k, v in value.items()}, place)
    if isinstance(value, list | tuple):
        return Entry([wrap_document(v, f"{place}[{i}]") for i, v in enumerate(value)], place)
    if isinstance(value, os.PathLike | date):
        value = str(value)
    elif type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.item()
    if not isinstance(value, str | int | float | None):
        raise JobError(f"{place}: a {type(value).__name__} has no place in a job. Give plain data.")
    return Entry(value, place, None if value is None else str(value))


def size_limit() -> int:
    setting = os.environ.get(SIZE_VARIABLE, str(DEFAULT_MAX_BYTES))
    if not setting.isdecimal():
        raise JobError(f"{SIZE_VARIABLE} is {quoted(setting)}. Set it to a number of bytes.")
    return int(setting)


def _too_large(path: str, limit: int) -> JobError:
    return JobError(
        f"{path}: the job file, with its aliases written out, is over {limit:,} bytes. "
        f"If it really is a job file, raise the environment variable {SIZE_VARIABLE}."
    )


class _Converter:
    """Turns YAML nodes into entries, charging each against the size limit as aliases expand."""

    def __init__(
        self, path: str, place_of: Callable[[Any], str], limit: int, problems: Problems | None
    ) -> None:
        self._place_of = place_of
        self._problems = problems
        self._path = path
        self._limit = limit
        self._size = 0

    def convert(self, node: Any, depth: int, key_place: str | None = None) -> Entry:
        place = self._place_of(node.start_mark)
        self._size += 2 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self._size > self._limit:
            raise _too_large(self._path, self._limit)
        if depth > MAX_DEPTH:
            raise JobError(f"{place}: nested too deeply. Does an alias refer to itself?")
        if isinstance(node, yaml.MappingNode):
            return Entry(self._mapping(node, depth), place, None, key_place)
        if isinstance(node, yaml.SequenceNode):
            return Entry([self.convert(n, depth + 1) for n in node.value], place, None, key_place)
        return Entry(_scalar(node, place), place, node.value, key_place)

    def _mapping(self, node: Any, depth: int) -> dict[str, Entry]:
        merged: dict[str, Entry] = {}
        own: dict[str, Entry] = {}
        for key, value in node.value:
            place = self._place_of(key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise JobError(f'{place}: a key must be text. Put it in quotes, as in "{{}}_id".')
            entry = self.convert(value, depth + 1, place)
            if str(key.tag) == YAML_TAG + "merge" and isinstance(entry.value, dict):
                merged |= entry.value
            elif key.value in own:
                error = JobError(
                    f"{place}: duplicate key {quoted(key.value)}, first given at "
                    f"{own[key.value].key_place}. Remove or rename one of them."
                )
                if self._problems is None:
                    raise error
                self._problems.add(error)
            else:
                own[key.value] = entry
        return merged | own


def _scalar(node: Any, place: str) -> Any:
    kind, text = str(node.tag).removeprefix(YAML_TAG), node.value
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind not in ("int", "float", "str", "timestamp", "value", "merge"):
        raise JobError(f"{place}: the YAML tag {quoted(kind)} has no meaning here. Remove it.")
    if kind == "int" and re.fullmatch(r"[-+]?(0|[1-9][\d_]{0,30})", text):
        return int(text.replace("_", ""))
    if kind == "float" and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return float(text)
    return text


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
        raise entry.error(f"{name} must be {_MAPPING}, but is {shown(entry)}.")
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
        value = entry.value = entry.text  # a column named 007 or 1.50, in `plain` too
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
        return entry.error(f"{full_name} can't be {shown(entry)}. {fix}")
    wanted = _WANTED.get(kind)
    for bound, words in (("ge", "at least"), ("le", "at most")):
        wanted = f"{words} {limits[bound]:,}".removesuffix(".0") if bound in limits else wanted
    if wanted is None:
        return entry.error(f"{full_name}: {error['msg'].rstrip('.')}.")
    return entry.error(f"{full_name} must be {wanted}, but is {shown(entry)}.")


def _keys_at(annotation: Any, path: list[str]) -> list[str]:
    """The keys of the dataclass that lies at this path."""
    while not dataclasses.is_dataclass(annotation):
        annotation = typing.get_args(annotation)[0]
    if not path:
        return keys_of(typing.cast(type, annotation))
    return _keys_at(typing.get_type_hints(annotation)[path[0]], path[1:])


def shown(entry: Entry) -> str:
    if isinstance(entry.value, dict | list):
        return "a list" if isinstance(entry.value, list) else "a mapping"
    if isinstance(entry.value, str):
        return quoted(entry.value)
    return "empty" if entry.value is None else str(entry.text)
