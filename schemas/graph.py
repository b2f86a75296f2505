"""Features as a graph of steps. Equal steps have equal keys, and are fitted and run once."""

from __future__ import annotations

import functools
import graphlib
import hashlib
import json
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .errors import InvalidSetting, counted, quoted
from .manifest.columns import EventSpec
from .op import Extent, Op
from .value_type import ValueType

FOLDS = "$folds"
"""The source that has each train row's hash, from which an op takes its fold."""
OUTPUT = "$output:"
"""Before the name of a preprocessing_fn's output, as a source."""
SECONDS_AGO = "seconds_ago"
"""As a column of events: how long before the row's own time each was."""


@dataclass(frozen=True, eq=False)
class Step:
    """A source (no op), or an op on earlier steps. A feature is its last step."""

    key: str
    """A hash of its op, options and inputs."""
    type: ValueType
    columns: tuple[str, ...]
    """The raw columns that it is made from."""
    sources: tuple[str, ...]
    """What it is evaluated on: raw columns, outputs of the preprocessing_fn, and FOLDS."""
    op: Op | None = None
    inputs: tuple[Step, ...] = field(default=(), repr=False)
    target: Step | None = field(default=None, repr=False)
    """An input that only fitting reads."""
    feature: str = ""
    """The stored feature in whose chain it is written, or that took it from an unstored one."""
    is_fitted: bool = False
    depth: int = 0
    extent: Extent = Extent()
    """As far as the job alone tells it."""
    width_limit: int | None = None
    """The job's limits.record_width, for when the fit tells the rest."""
    events: EventSpec | None = field(default=None, repr=False)
    """For a source that is a column of events, their table."""
    is_windowed: bool = False
    """Whether it is such a source, a window of one, or an op on each item of a window."""
    stands_for: Step | None = field(default=None, repr=False)
    """For a source that a run has computed from events, the step that computed it."""
    unstored: str = ""
    """The feature with `store: false` in whose chain it is written, if any."""

    @classmethod
    def of_column(cls, name: str, kind: ValueType) -> Step:
        return cls(_key(name), kind, (name,), (name,))

    @classmethod
    def of_output(cls, name: str, kind: ValueType, columns: Sequence[str]) -> Step:
        return cls(_key([OUTPUT, name]), kind, tuple(columns), (OUTPUT + name,))

    @classmethod
    def of_events(cls, table: EventSpec, column: str) -> Step:
        """It needs all of the table's columns, as they order the events."""
        kind = ValueType("int").as_events() if column == SECONDS_AGO else table.inputs[column]
        name, columns = table.input_name(column), (*table.input_schema, table.row_time)
        key = _key([name, columns, table.delay, table.where])
        return cls(key, kind, columns, (name,), events=table, is_windowed=True)

    @classmethod
    def of_folds(cls) -> Step:
        return cls(_key([FOLDS]), ValueType("int"), (), (FOLDS,))

    @classmethod
    def of_op(
        cls,
        op: Op,
        inputs: Sequence[Step],
        kind: ValueType,
        *,
        target: Step | None = None,
        feature: str = "",
        width_limit: int | None = None,
    ) -> Step:
        read = [*inputs, target] if target else inputs
        key = _key_of_op(op, read)
        columns = tuple(dict.fromkeys(name for step in inputs for name in step.columns))
        sources = tuple(dict.fromkeys(name for step in inputs for name in step.sources))
        is_fitted, depth = op.summary() is not None, 1 + max(step.depth for step in read)
        step = cls(
            key, kind, columns, sources, op, tuple(inputs), target, feature, is_fitted, depth
        )
        extent = op.least_extent([given.extent for given in read])
        extent = extent if kind.ids else Extent(extent.width)
        is_windowed = (
            read[0].is_windowed and len(read) == 1 and bool(op.works_by_item or op.event_window())
        )
        return replace(step, extent=extent, width_limit=width_limit, is_windowed=is_windowed)

    @property
    def is_age(self) -> bool:
        return bool(self.events and self.sources[0] == self.events.input_name(SECONDS_AGO))

    @property
    def ordering_columns(self) -> tuple[str, ...]:
        """Those of its columns that only pick its events and put them in order."""
        read: set[str] = set()
        for step in (step for step in walk([self]) if not step.op):
            if step.events and step.is_age:
                read.add(step.events.input_name(step.events.time))
            else:
                read.update(step.sources if step.events else step.columns)
        return tuple(name for name in self.columns if name not in read)

    @property
    def fit_key(self) -> str:
        """Its op's fitted values are kept under this. Steps that share a fit have the same."""
        name = self.op.shared_fit() if self.op else None
        return _key([self.op.name, name]) if self.op and name is not None else self.key

    @property
    def fit_inputs(self) -> tuple[Step, ...]:
        return (*self.inputs, self.target) if self.target else self.inputs

    @property
    def needs_function(self) -> bool:
        return any(source.startswith(OUTPUT) for source in self.sources)

    @property
    def keeps_text(self) -> bool:
        """Whether neither bytes nor an output of the preprocessing_fn go into it."""
        return not self.needs_function and all(step.type.base != "bytes" for step in walk([self]))

    def own_path(self) -> list[Step]:
        """The steps that its values came through as first inputs, back to where they began."""
        path = [self]
        while (op := path[-1].op) and not op.replaces_values:
            path.append(path[-1].inputs[0])
        return path


def _key(description: object) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:16]


def _key_of_op(op: Op, read: Iterable[Step], salt: str = "") -> str:
    """`salt` tells apart steps that are written alike but start from other known values."""
    return _key([op.name, op.to_json(), [step.key for step in read], salt])


def walk(lasts: Iterable[Step], done: Container[str] = (), *, targets: bool = False) -> list[Step]:
    """These steps and all that they depend on: each once, after its inputs. `done` are skipped."""
    ordered: dict[str, Step] = {}
    pending = [(step, False) for step in reversed(list(lasts))]
    while pending:
        step, has_inputs = pending.pop()
        if has_inputs:
            ordered[step.key] = step
        elif step.key not in ordered and step.key not in done:
            inputs = step.fit_inputs if targets else step.inputs
            pending += [(step, True), *((given, False) for given in reversed(inputs))]
    return list(ordered.values())


def adopted(last: Step, feature: str, unstored: Container[str]) -> Step:
    """With the steps that it takes from `unstored` features as steps of its own chain."""

    @functools.cache
    def own(step: Step) -> Step:
        if step.feature in unstored:
            step = replace(step, feature=feature, unstored=step.feature)
        if step.feature not in (feature, ""):
            return step
        inputs, target = tuple(map(own, step.inputs)), step.target and own(step.target)
        is_same = (inputs, target) == (step.inputs, step.target)
        return step if is_same else replace(step, inputs=inputs, target=target)

    return own(last)


def ops_of(*lasts: Step) -> list[tuple[Step, Op]]:
    """The steps of `walk` that are not sources, with their ops."""
    return [(step, step.op) for step in walk(lasts) if step.op]


def hashed_and_shown(features: Iterable[Step]) -> tuple[set[str], set[str]]:
    """The raw columns that go into a hash, and those that reach a record or a fit without one.

    A count of a column's values shows none of them.
    """
    steps = walk(features := list(features), targets=True)
    hashes = {step.key for step in steps if step.op and step.op.hashes}
    fitted = (step for step, op in ops_of(*steps) if _keeps_values(step, op))
    hiding = hashes | {step.key for step in steps if step.op and step.op.only_counts()}
    # A condition that only picks rows shows no more of its columns than source.where does.
    features = [
        own for s in features for own in (s.inputs[:-2] if s.op and s.op.picks_rows else [s])
    ]
    shown = walk([*features, *(given for step in fitted for given in step.fit_inputs)], hiding)
    hashed = (name for step in steps if step.key in hashes for name in step.sources)
    return set(hashed), {step.sources[0] for step in shown if not step.op}


def _keeps_values(step: Step, op: Op) -> bool:
    """A fill keeps one at most, and a lookup its keys."""
    return (step.is_fitted and op.missing_becomes != "fill") or op.shared_fit() is not None


def least_widths(features: Mapping[str, Step]) -> dict[str, int]:
    """Without images and lists of varying length, which have limits of their own."""
    return {
        name: step.extent.width
        for name, step in features.items()
        if step.extent.width > 1 or not (step.type.depth or step.type.base == "image")
    }


def check_width(widths: Mapping[str, int], limit: int) -> None:
    """Of a record with these features. Raises InvalidSetting, with the widest as the key."""
    if (total := sum(widths.values())) <= limit:
        return
    name = max(widths, key=widths.__getitem__)
    others = f", {widths[name]:,} of them its own" if widths[name] < total else ""
    raise InvalidSetting(
        f"feature {quoted(name)}: a record would hold at least {counted(total, 'value')}{others}, "
        f"and limits.record_width is {limit:,}. Make it narrower, as with fewer buckets or a "
        "top_k, keep ids for an embedding in place of a vector, or raise the limit.",
        name,
    )


def salted(
    features: Mapping[str, Step], salt_of: Callable[[Step], str]
) -> tuple[dict[str, Step], dict[Step, Step]]:
    """The features with new keys, and what became of each step.

    It goes by identity: equal steps of two features may part, but a feature that is made from
    another stays so.
    """
    inputs: dict[Step, tuple[Step, ...]] = {}
    pending = list(features.values())
    while pending:
        if (step := pending.pop()) not in inputs:
            inputs[step] = step.fit_inputs
            pending += step.fit_inputs
    new: dict[Step, Step] = {}
    for step in graphlib.TopologicalSorter(inputs).static_order():
        new[step] = step
        if step.op:
            key = _key_of_op(step.op, [new[s] for s in step.fit_inputs], salt_of(step))
            given, target = tuple(new[s] for s in step.inputs), step.target and new[step.target]
            new[step] = replace(step, key=key, inputs=given, target=target)
    return {name: new[last] for name, last in features.items()}, new


@dataclass(frozen=True)
class Fitting:
    """One fit. It has several steps if their op shares it, as a shared vocabulary does."""

    op: Op
    steps: tuple[Step, ...]
    scan: int | None
    """The pass that fits it, from 1. None if its op needs no rows."""


def fittings(features: Iterable[Step], function_passes: int = 1) -> dict[str, Fitting]:
    """For every op, by its steps' fit_key. Raises InvalidSetting, with a feature as the key.

    The outputs of the preprocessing_fn are there after `function_passes`, and events after one.
    """
    steps = walk(features, targets=True)
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(step.fit_key, []).append(step)
    padded = {_padded_step(step).fit_key for step in steps if step.op and step.op.pads}
    scans = _scans(groups, function_passes)
    return {
        key: Fitting(
            _fitting_op(group[0].op, group, key in padded),
            tuple(group),
            scans[key] if group[0].is_fitted else None,
        )
        for key, group in groups.items()
        if group[0].op
    }


def passes_before(last: Step, plan: Mapping[str, Fitting]) -> int:
    """How many it takes to fit all that a step is evaluated with. The first reads the rows."""
    return max([1, *(plan[step.fit_key].scan or 0 for step, _ in ops_of(last))])


def _padded_step(pad: Step) -> Step:
    """The step whose values a padding step gets."""
    return next(s for s in pad.own_path()[1:] if not s.op or s.op.missing_becomes != "fill")


def _fitting_op(first: Op, group: list[Step], is_padded: bool) -> Op:
    if first.shared_fit() is None:
        return first
    try:
        return first.for_shared_fit([step.op for step in group if step.op], is_padded)
    except InvalidSetting as problem:
        raise InvalidSetting(f"{first.name}: {problem}", group[-1].feature) from None


def _scans(groups: dict[str, list[Step]], function_passes: int) -> dict[str, int]:
    """How many passes it takes before each group of steps can be evaluated."""
    needs = {
        key: {given.fit_key for step in group for given in step.fit_inputs}
        for key, group in groups.items()
    }
    scans: dict[str, int] = {}
    try:
        for key in graphlib.TopologicalSorter(needs).static_order():
            step = groups[key][0]
            earlier = (scans[other] for other in needs[key])
            of_source = 1 if step.events else function_passes * step.needs_function
            scans[key] = step.is_fitted + max(earlier, default=of_source)
    except graphlib.CycleError as error:
        step = next(groups[key][-1] for key in error.args[1] if groups[key][0].key != key)
        assert step.op is not None
        raise InvalidSetting(
            f"the shared {step.op.name} {quoted(step.op.shared_fit())} would be fitted on its own "
            "results. Give this one another name.",
            step.feature,
        ) from None
    return scans
