"""Fills a dataclass from an entry. Its fields are the keys, and their annotations the types."""

import dataclasses
import functools
import math
import types
import typing
from typing import Any, Literal, TypeVar

from .errors import InvalidSetting, quoted, suggestion
from .job_file.document import Entry

T = TypeVar("T")

_NOUNS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


_type_hints: Any = functools.cache(typing.get_type_hints)


def option(default: Any = dataclasses.MISSING, doc: str = "", **limits: float) -> Any:
    """A field with a description for editors, and a `minimum` and `maximum` if it has them."""
    return dataclasses.field(default=default, metadata={"description": doc, **limits})


def fields_of(cls: type) -> dict[str, tuple[dataclasses.Field[Any], Any]]:
    """Key to (field, annotation). A field named after a Python keyword ends in an underscore."""
    hints = _type_hints(cls)
    return {f.name.rstrip("_"): (f, hints[f.name]) for f in dataclasses.fields(cls)}


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def parse_options(cls: type[T], entry: Entry, name: str) -> T:
    """Builds `cls`, or raises a JobError at the line of whatever is wrong."""
    given = mapping(entry, name)
    fields = fields_of(cls)
    values = {}
    for key, child in given.items():
        if key not in fields:
            lacks_space = key.partition(":")[0] in fields
            fix = "Put a space after the colon." if lacks_space else suggestion(key, fields)
            raise child.key_error(f"{name} has no key {quoted(key)}. {fix}")
        field, annotation = fields[key]
        values[field.name] = parse_value(annotation, child, f"{name}.{key}")
        _check_range(values[field.name], field, child, f"{name}.{key}")
    for key, (field, _) in fields.items():
        if key not in given and is_required(field):
            raise entry.key_error(f"{name} needs the key {quoted(key)}. Add it.")
    try:
        return cls(**values)
    except InvalidSetting as problem:
        raise given.get(problem.key or "", entry).key_error(f"{name}: {problem}") from None


def mapping(entry: Entry, name: str) -> dict[str, Entry]:
    if entry.value is None:
        return {}
    if not isinstance(entry.value, dict):
        raise entry.error(f"{name} must hold `key: value` pairs, but is {_shown(entry)}.")
    return entry.value


def parse_value(annotation: Any, entry: Entry, name: str) -> Any:
    if annotation is Any:
        return entry.plain()
    choices = alternatives(annotation)
    if entry.value is None and type(None) in choices:
        return None
    choices = tuple(choice for choice in choices if choice is not type(None))
    if len(choices) == 1:
        return _parse_one(choices[0], entry, name)
    if type(entry.value) in choices:
        return _parse_one(type(entry.value), entry, name)
    wanted = " or ".join(_NOUNS[c] for c in choices if not (c is int and float in choices))
    raise entry.error(f"{name} must be {wanted}, but is {_shown(entry)}.")


def _parse_one(annotation: Any, entry: Entry, name: str) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    value = entry.value
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return parse_options(annotation, entry, name)
    if origin is dict:
        items = mapping(entry, name).items()
        return {key: parse_value(arguments[1], child, f"{name}.{key}") for key, child in items}
    if origin is tuple:
        children = value if isinstance(value, list) else [entry]
        return tuple(parse_value(arguments[0], child, name) for child in children)
    if origin is Literal:
        if value not in arguments:
            raise entry.error(f"{name} can't be {_shown(entry)}. {suggestion(value, arguments)}")
        return value
    if annotation is str and entry.text is not None:
        return entry.as_text()
    if annotation is int and type(value) is float and value.is_integer():
        value = int(value)
    if annotation is float and type(value) is int:
        value = float(value)
    if type(value) is not annotation or (annotation is float and not math.isfinite(value)):
        raise entry.error(f"{name} must be {_NOUNS[annotation]}, but is {_shown(entry)}.")
    if annotation is int and not -(2**63) <= value < 2**63:
        raise entry.error(f"{name} does not fit in 64 bits. Use a smaller number.")
    return value


def _check_range(value: Any, field: dataclasses.Field[Any], entry: Entry, name: str) -> None:
    low, high = field.metadata.get("minimum", -math.inf), field.metadata.get("maximum", math.inf)
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int | float) and not low <= number <= high:
            wanted = f"at least {low:,}" if number < low else f"at most {high:,}"
            raise entry.error(f"{name} must be {wanted}, but is {number}.")


def _shown(entry: Entry) -> str:
    if isinstance(entry.value, dict | list):
        return "a list" if isinstance(entry.value, list) else "a mapping"
    return "empty" if entry.value is None else quoted(entry.text or entry.value)
