"""The job file's JSON Schema, made from the dataclasses that parse it."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ..job import SECTIONS
from ..op import Op
from ..options import alternatives, fields_of, is_required
from ..value_type import BASES

Json = dict[str, Any]

_SCALARS: dict[Any, Json] = {
    str: {"type": ["string", "number", "boolean"]},  # any scalar is read as it was typed
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    type(None): {"type": "null"},
}


def job_schema(ops: Mapping[str, type[Op]], formats: Iterable[str]) -> Json:
    sections = {key: _object(cls) for key, cls in SECTIONS.items()}
    sections["source"]["properties"]["format"] |= {"anyOf": [{"enum": list(formats)}]}
    names = _value(tuple[str, ...], {})
    chain = {"$ref": "#/$defs/chain"}
    types = [o + n * "list of " + b for o in ("", "optional ") for n in range(3) for b in BASES]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A skewless job",
        **_closed(
            sections
            | {
                "schema": {"type": "object", "additionalProperties": {"enum": types}},
                "features": {
                    "type": "object",
                    "additionalProperties": {
                        "anyOf": [chain, _closed({"from": names, "each": names, "ops": chain})]
                    },
                },
                "label": names,
                "preprocessing_fn": {"type": "string", "description": "module.py:function"},
                "custom_config": {"type": "object"},
            }
        ),
        "$defs": {
            "chain": {
                "type": ["array", "string", "null"],
                "items": {"anyOf": [form for cls in ops.values() for form in _op_forms(cls)]},
            }
        },
    }


def _op_forms(cls: type[Op]) -> list[Json]:
    options, summary = _object(cls), (cls.__doc__ or "").splitlines()[0]
    choices = [options]
    if cls.shorthand:
        choices.append(options["properties"][cls.shorthand])
    forms = [_closed({cls.name: {"anyOf": choices, "description": summary}}, [cls.name])]
    if not options["required"]:
        choices.append({"type": "null"})
        forms.append({"const": cls.name, "description": summary})
    return forms


def _closed(properties: Json, required: Iterable[str] = ()) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _object(cls: type) -> Json:
    properties = {}
    for key, (field, annotation) in fields_of(cls).items():
        limits = {k: v for k, v in field.metadata.items() if k != "description"}
        properties[key] = _value(annotation, limits)
        if field.metadata.get("description"):
            properties[key]["description"] = field.metadata["description"]
        if isinstance(field.default, str | int | float):
            properties[key]["default"] = field.default
    return _closed(properties, [k for k, (f, _) in fields_of(cls).items() if is_required(f)])


def _value(annotation: Any, limits: Json) -> Json:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if len(choices := alternatives(annotation)) > 1:
        return {"anyOf": [_value(choice, limits) for choice in choices]}
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return _object(annotation)
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _value(arguments[1], limits)}
    if origin is tuple:
        item = _value(arguments[0], limits)
        return {"anyOf": [{"type": "array", "items": item}, item]}
    return _SCALARS[annotation] | limits
