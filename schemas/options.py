"""Dataclasses whose fields are keys in a job file. pydantic checks them by their annotations."""

import dataclasses
import inspect
from typing import Annotated, Any

from pydantic import ConfigDict, Field

_MAX_INT64 = 2**63 - 1


def key_of(field_name: str) -> str:
    """A field that is named after a Python keyword ends in an underscore."""
    return field_name.rstrip("_")


class Options:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False, alias_generator=key_of)


def option(
    default: Any = dataclasses.MISSING,
    doc: str | None = None,
    *,
    minimum: float | None = None,
    maximum: float = _MAX_INT64,
) -> Any:
    """A field with a description for editors and, for a number, its range."""
    limits = {} if minimum is None else {"ge": minimum, "le": maximum}
    return dataclasses.field(default=default, metadata={"description": doc, **limits})


Size = Annotated[int, Field(ge=1, le=_MAX_INT64)]


def keys_of(cls: type) -> list[str]:
    """Its own come before those that it inherits."""
    own, names = inspect.get_annotations(cls), (field.name for field in dataclasses.fields(cls))
    return [key_of(name) for name in sorted(names, key=lambda name: name not in own)]
