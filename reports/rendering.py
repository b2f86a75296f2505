"""Fills the templates. Every value that goes into one is escaped, its control characters too."""

from __future__ import annotations

import functools
from typing import Any

import jinja2

from ..schemas.errors import one_line
from . import charts
from .summary_text import fitted_text, format_text, op_text, role_text, type_text


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (
        *(charts.classes_of, charts.histogram_of, charts.outline, charts.percent),
        *(charts.top_values, fitted_text, format_text, op_text, role_text, type_text),
    ):
        environment.filters[function.__name__] = function
    environment.filters |= {"count": "{:,}".format, "about": _about}
    return environment


def _about(sides: dict[str, Any], section: str, name: str) -> list[Any]:
    """What each split's statistics have for one name, or None."""
    return [side.get(section, {}).get(name) for side in sides.values()]
