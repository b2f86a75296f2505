"""Where a run cuts the feature graph in two.

The steps on a window's items run once for each event, where the events of a key are together.
What they give for each row, a *window value*, becomes a column of the row. The later steps run on
that column as on any other.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..graph import Step, walk
from ..manifest.columns import EventSpec
from ..value_type import ValueType

_VALUE = "$window:"
GAP, NO_HISTORY = "$gap:", "$no_history:"
"""Before the names of the columns that mark rows: by op and feature, and by table."""


def column_of(value: Step) -> str:
    return _VALUE + value.key


def kind_of(value: Step) -> ValueType:
    """Of its column. NaN and "" say what is missing, so only an int is optional."""
    kind = value.type
    base = "int" if kind.is_integer else kind.base
    own = ValueType(base, optional=kind.is_integer and kind.optional, wide=base == "float")
    return replace(own, optional=base != "int" or own.optional).as_events() if kind.depth else own


def value_schema(tables: Iterable[EventSpec]) -> dict[str, ValueType]:
    return {n: ValueType.parse_saved(kind) for table in tables for n, kind in table.values.items()}


def table_of(step: Step) -> EventSpec:
    """Of a window value, or of a step before one."""
    while step.events is None:
        step = step.inputs[0]
    return step.events


def _ends_window(step: Step) -> bool:
    return not step.is_windowed and bool(
        step.op and step.op.takes_windows and step.inputs[0].is_windowed
    )


def window_values(lasts: Iterable[Step]) -> list[Step]:
    """The steps that make one value of a window, and the windows that others need as lists."""
    steps = walk(lasts := list(lasts), targets=True)
    later = (step for step in steps if not (step.is_windowed or _ends_window(step)))
    needed = {step.key for step in (*lasts, *(x for step in later for x in step.fit_inputs))}
    return [s for s in steps if _ends_window(s) or (s.is_windowed and s.key in needed)]


def from_values(lasts: Mapping[str, Step]) -> dict[str, Step]:
    """The same steps under the same keys, with a source in place of each window value."""
    new: dict[str, Step] = {}
    for step in walk(lasts.values(), targets=True):
        if step.is_windowed or _ends_window(step):
            names = (column_of(step),)
            new[step.key] = Step(step.key, step.type, names, names, stands_for=step)
        elif step.op:
            inputs = tuple(new[given.key] for given in step.inputs)
            new[step.key] = replace(
                step,
                inputs=inputs,
                target=step.target and new[step.target.key],
                columns=tuple(dict.fromkeys(name for x in inputs for name in x.columns)),
                sources=tuple(dict.fromkeys(name for x in inputs for name in x.sources)),
            )
        else:
            new[step.key] = step
    # Equal steps may stand in the chains of two features, and `gaps` goes by the chain.
    return {
        name: _in_chain(new[last.key], last) if has_history(last) else last
        for name, last in lasts.items()
    }


@functools.lru_cache(1024)  # features that aren't stored can make a chain branch and join again
def _in_chain(new: Step, old: Step) -> Step:
    if not new.op:
        return new
    pairs = zip(new.inputs, old.inputs, strict=True)
    inputs = tuple(_in_chain(x, y) if y.feature == old.feature else x for x, y in pairs)
    return replace(new, feature=old.feature, inputs=inputs)


def has_history(last: Step) -> bool:
    return any(step.events or step.stands_for for step in walk([last], targets=True))


def with_windows(table: EventSpec, lasts: Iterable[Step]) -> EventSpec:
    """With what a run must know of the windows that these steps take from it."""
    values = [step for step in window_values(lasts) if table_of(step).name == table.name]
    spans, listed = set(), []
    for value in values:
        source, within, *later = walk([value])
        window = within.op and within.op.event_window()
        assert window
        spans.add(window[0])
        if value.is_windowed or (source.is_age and any(step.is_windowed for step in later)):
            listed.append(window)
    return replace(
        table,
        spans=tuple(sorted(spans)),
        listed=tuple(listed),
        width=sum(value.extent.width for value in values),
        values={column_of(value): str(kind_of(value)) for value in values},
    )
