"""`lookups`, and what a name in `from`, `each`, `expr`, `per` or `target` stands for."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ..conditions import parse_condition
from ..errors import InvalidSetting, JobError, quoted, suggestion
from ..expressions.parser import Among
from ..graph import Step, walk
from ..job import FunctionOutput, LookupTable, ReadSettings, RowSettings
from ..op import ImpliedOps
from ..settings import Lookup
from ..value_type import ValueType
from .document import Entry, Problems, mapping, validate
from .events import DeclaredEvents
from .validator import Formats, Schema, check_format


@dataclass(frozen=True)
class DeclaredLookup:
    name: str
    settings: Lookup
    columns: dict[str, ValueType]
    entry: Entry

    @property
    def key(self) -> str:
        return self.settings.key or str(self.settings.from_)

    @property
    def keyed_by(self) -> str:
        """The name of what has each row's key."""
        return self.settings.from_ or self.key

    def error(self, key: str, message: str) -> JobError:
        return self.entry.find([key])[0].key_error(f"lookup {quoted(self.name)}: {message}")

    def check_key(self, keys: Step) -> None:
        own = self.columns.get(self.key, replace(keys.type, depth=0))
        for key, name, kind in (("from", self.keyed_by, keys.type), ("schema", self.key, own)):
            if not (kind.is_text or kind.is_integer) or kind.final or own.depth:
                found = f"{quoted(name)} is {kind.with_article()}"
                fix = "Declare it as one, or name another column."
                raise self.error(key, f"a key is a string or an int, but {found}. {fix}")

    def rows(self, keys: Step, source: ReadSettings) -> RowSettings:
        """Unless its schema says otherwise, the table's keys have the type of the rows' keys."""
        schema = {self.key: ValueType(keys.type.base)} | self.columns
        settings = replace(self.settings, timezone=self.settings.timezone or source.source.timezone)
        try:
            where = [
                parse_condition(text, schema, settings.timezone) for text in self.settings.where
            ]
        except InvalidSetting as problem:
            raise self.error("where", f"where: {problem}") from None
        place = self.entry.key_place or self.entry.place
        reading = ReadSettings(settings, schema, source.limits, source.folder, place)
        return RowSettings(reading, tuple(where))


def parse_lookups(
    entry: Entry, formats: Formats, problems: Problems
) -> dict[str, DeclaredLookup | None]:
    """One with a mistake has None, so that its uses cause no further errors."""
    lookups: dict[str, DeclaredLookup | None] = {}
    with problems.gathering():
        for name, child in mapping(entry, "lookups").items():
            lookups[name] = None
            with problems.gathering():
                lookups[name] = _lookup(name, child, formats)
    return lookups


def _lookup(name: str, entry: Entry, formats: Formats) -> DeclaredLookup:
    lookup = DeclaredLookup(name, validate(Lookup, entry, f"lookups.{name}"), {}, entry)
    try:
        check_format(lookup.settings, formats)
    except InvalidSetting as problem:
        raise lookup.error(str(problem.key), str(problem)) from None
    for column, text in lookup.settings.schema.items():
        at = entry.find(["schema", column])[0]
        with at.blamed(f"lookup {quoted(name)}: column {quoted(column)}: "):
            lookup.columns[column] = ValueType.parse(text)
            if lookup.columns[column].base == "image":
                raise InvalidSetting("a lookup can't hold images. Put them in the source.")
    return lookup


class Undecided(Exception):
    """What the name stands for has an error that is reported already, or is not known yet."""


@dataclass
class Names:
    schema: Schema
    lookups: Mapping[str, DeclaredLookup | None]
    outputs: Mapping[str, FunctionOutput] | None
    """Those of the preprocessing_fn. None until it has been traced."""
    implied: ImpliedOps
    features: Collection[str]
    events: Mapping[str, DeclaredEvents | None] = field(default_factory=dict)
    awaits_function: bool = False
    _steps: dict[str, Step | None] = field(default_factory=dict)
    _pending: list[str] = field(default_factory=list)

    def link(self, name: str) -> Step:
        """Makes a feature's steps."""
        raise NotImplementedError

    def step(self, name: str, among: Among = None, user: str | None = None) -> Step:
        """A raw column, or else a lookup's column, a feature or an output of the function.

        `user` is the feature that asks, which never means itself. Raises InvalidSetting.
        """
        if among != "feature":
            if name in self.schema:
                if (kind := self.schema[name]) is None:
                    raise Undecided
                return Step.of_column(name, kind)
            if step := self._of_lookup(name):
                return step
        if among != "col":
            if name in self.features and (name != user or among):
                return self.feature(name)
            if self.outputs is None:
                self.awaits_function = True
                raise Undecided
            if output := self.outputs.get(name):
                source = Step.of_output(name, output.type, output.columns)
                return Step.of_op(self.implied.function_output(name), [source], output.type)
        raise InvalidSetting(self._unknown(name, among, user))

    def event_column(self, name: str) -> Step | None:
        """Only `from` and `each` may name one."""
        table, dot, column = name.partition(".")
        if not dot or table not in self.events or name in self.schema:
            return None
        if (declared := self.events[table]) is None:
            raise Undecided
        return declared.step(column)

    def feature(self, name: str) -> Step:
        return self._once(f"feature {quoted(name)}", lambda: self.link(name))

    def preferring_features(self, name: str) -> Step:
        """As `label` and `weight` name features, so does a target."""
        is_feature = name in self.features or name in (self.outputs or ())
        if not is_feature and self.outputs is None:
            self.awaits_function = True
            raise Undecided
        return self.step(name, "feature" if is_feature else None)

    def _keys_of(self, lookup: DeclaredLookup) -> Step:
        def keys() -> Step:
            try:
                step = self.step(lookup.keyed_by)
            except InvalidSetting as problem:
                raise lookup.error("from", str(problem)) from None
            lookup.check_key(step)
            return step

        return self._once(f"lookup {quoted(lookup.name)}", keys)

    def tables(
        self, features: Iterable[Step], source: ReadSettings, problems: Problems
    ) -> dict[str, LookupTable]:
        """Checks every lookup, and returns those that a feature uses."""
        used = {step.fit_key: step for step in walk(features, targets=True)}
        tables = {}
        for lookup in filter(None, self.lookups.values()):
            with problems.gathering(), contextlib.suppress(Undecided):
                rows = lookup.rows(self._keys_of(lookup), source)
                fit_key = self._column_of(lookup, lookup.key, ValueType("string")).fit_key
                if step := used.get(fit_key):
                    tables[lookup.name] = LookupTable(rows, lookup.key, step)
        return tables

    def _column_of(self, lookup: DeclaredLookup, column: str, kind: ValueType) -> Step:
        keys, op = self._keys_of(lookup), self.implied.lookup(lookup.name, column, kind)
        return Step.of_op(op, [keys], op.result(keys.type))

    def _of_lookup(self, name: str) -> Step | None:
        for prefix, lookup in self.lookups.items():
            if (column := name.removeprefix(f"{prefix}.")) == name:
                continue
            if lookup is None:
                raise Undecided
            if column in lookup.columns:
                return self._column_of(lookup, column, lookup.columns[column])
        return None

    def _once(self, title: str, make: Callable[[], Step]) -> Step:
        """What failed is not tried again, so its error is reported once."""
        if title in self._pending:
            first, *others = [*self._pending[self._pending.index(title) :], title]
            cycle = f"{first} needs {', which needs '.join(others)}"
            raise InvalidSetting(f"this is a cycle: {cycle}. Make one of them from a raw column.")
        if title not in self._steps:
            self._steps[title] = None
            self._pending.append(title)
            try:
                self._steps[title] = make()
            finally:
                self._pending.pop()
        if (step := self._steps[title]) is None:
            raise Undecided
        return step

    def _unknown(self, name: str, among: Among, user: str | None) -> str:
        tables = {n: lookup.columns for n, lookup in self.lookups.items() if lookup}
        columns = [*self.schema, *(f"{n}.{column}" for n in tables for column in tables[n])]
        made = [other for other in (*self.features, *(self.outputs or ())) if other != user]
        if among == "feature":
            return f"there is no feature {quoted(name)}. {suggestion(name, made)}"
        lookup, _, column = name.partition(".")
        if lookup in self.events:
            example = f"{{from: {lookup}.{column or 'COLUMN'}, ops: [within: 7d, reduce: sum]}}"
            problem = f"{quoted(name)} is {'a column' if column else 'a table'} of events"
            return f"{problem}, which a row has many of. Make a feature such as {example}."
        if lookup in tables and column:
            fix = suggestion(column, tables[lookup], "Add it there.")
            return f"column {quoted(column)} is not in the schema of lookup {quoted(lookup)}. {fix}"
        fix = suggestion(name, columns if among else [*columns, *made])
        if (kind := self.schema.get(lookup)) and kind.base == "timestamp":
            fix = "For a part of a time, make a feature with the op date_part."
        elif re.search(r" [-+*/<>] ", name):
            fix += " For arithmetic, make a feature with expr."
        return f"column {quoted(name)} is not in schema. {fix}"
