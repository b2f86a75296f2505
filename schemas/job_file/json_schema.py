"""The job file's JSON Schema, made by pydantic from the types that check the job."""

import dataclasses
import typing
from collections.abc import Collection, Mapping
from dataclasses import MISSING
from typing import Annotated, Any, Literal, Union

from pydantic import Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from ..op import Op
from ..settings import Events, Lookup
from ..value_type import WRITTEN_BASES
from .parser import SETTINGS

Json = dict[str, Any]
_Dict: Any = dict
_Literal: Any = Literal
_Tuple: Any = tuple


class _WithShortForms(GenerateJsonSchema):
    """The forms that `document.validate` rewrites."""

    def str_schema(self, schema: Any) -> Json:
        return {"type": ["string", "number", "boolean"]}

    def tuple_schema(self, schema: Any) -> Json:
        array = super().tuple_schema(schema)
        return {"anyOf": [array, array["items"]]} if "items" in array else array


def job_schema(ops: Mapping[str, type[Op]], formats: Collection[str]) -> Json:
    types = [
        o + n * "list of " + b for o in ("", "optional ") for n in range(3) for b in WRITTEN_BASES
    ]
    forms: Any = tuple(form for op in ops.values() for form in _op_forms(op))
    chain = _Tuple[Union[forms], ...] | None  # noqa: UP007
    names = tuple[str, ...]
    feature = _mapping(
        "Feature", {"from": names, "each": names, "expr": str, "ops": chain, "store": bool}
    )
    keys = {key: kind | None for key, kind in SETTINGS.items()}
    keys["schema"] = _Dict[str, _Literal[tuple(types)]] | str | None
    keys["lookups"] = _Dict[str, Lookup] | None
    keys["events"] = _Dict[str, Events] | None
    keys["features"] = _Dict[str, chain | feature] | None
    schema = _mapping("A skewless job", keys).model_json_schema(schema_generator=_WithShortForms)
    for table in ("Source", "Lookup", "Events"):
        schema["$defs"][table]["properties"]["format"]["anyOf"] = [{"enum": [*formats, None]}]
    return {"$schema": _WithShortForms.schema_dialect, **schema}


def _op_forms(op: type[Op]) -> list[Any]:
    """`name: {options}`, `name: VALUE`, and the name alone."""
    summary = Field(description=(op.__doc__ or "").partition("\n")[0])
    fields = {field.name: field for field in dataclasses.fields(op)}
    options: Any = op
    if op.shorthand:
        field = fields[op.shorthand]
        options |= Annotated[typing.get_type_hints(op)[field.name], Field(**field.metadata)]
    is_optional = all({f.default, f.default_factory} != {MISSING} for f in fields.values())
    value: Any = Annotated[options | None if is_optional else options, summary]
    form = _mapping(op.name, {op.name: value})
    return [form, Annotated[_Literal[op.name], summary]] if is_optional else [form]


def _mapping(title: str, keys: Mapping[str, Any]) -> Any:
    fields: Any = {
        f"key_{n}": (kind, Field(default_factory=dict, alias=key, title=key))
        for n, (key, kind) in enumerate(keys.items())
    }
    return create_model(title, __config__={"extra": "forbid"}, **fields)
