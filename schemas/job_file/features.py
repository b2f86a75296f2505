"""Parses `features` and checks the type at every step of each chain."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from ..errors import InvalidSetting, JobError, quoted, suggestion
from ..graph import Step
from ..op import Op, WrongInput
from ..options import keys_of
from ..value_type import BASES, ValueType
from .document import Entry, Problems
from .validation import fix_for_key, mapping, validate

MAX_OPS = 100
_FEATURE_KEYS = ("from", "each", "ops")

Schema = dict[str, ValueType | None]
"""A column whose type is wrong has None, so that its uses cause no further errors."""


@dataclass(frozen=True)
class _Chain:
    """One feature as it is written."""

    name: str
    columns: list[Entry]
    ops: list[Entry]
    entry: Entry

    def error(self, at: Entry, message: str) -> JobError:
        return at.error(f"feature {quoted(self.name)}: {message}")


def parse_features(
    entry: Entry,
    schema: Schema,
    labels: tuple[str, ...],
    ops: Mapping[str, type[Op]],
    problems: Problems,
    only: Collection[str] | None,
) -> dict[str, Step]:
    features: dict[str, Step] = {}
    for chain in _named_chains(entry, problems).values():
        if only is not None and chain.name not in only:
            continue
        parsed = []
        for op_entry in chain.ops:
            with problems.gathering():
                parsed.append(_parse_op(chain, op_entry, ops))
        with problems.gathering(), contextlib.suppress(_WrongColumn):
            columns = [_column(chain, column, schema) for column in chain.columns]
            if len(parsed) == len(chain.ops):
                if chain.name in labels:
                    _adapt_to_label(chain, parsed)
                features[chain.name] = _link(chain, columns, parsed, schema)
    return features


def feature_names(entry: Entry) -> list[str]:
    return list(_named_chains(entry, Problems()))


class _WrongColumn(Exception):
    """A column's type is wrong, which is reported already."""


def _named_chains(entry: Entry, problems: Problems) -> dict[str, _Chain]:
    chains: dict[str, _Chain] = {}
    for key, child in mapping(entry, "features").items():
        with problems.gathering():
            for chain in _chains(key, child):
                if chain.name in chains:
                    raise child.key_error(
                        f"feature {quoted(chain.name)} is defined twice. Rename one."
                    )
                if not chain.name or "$" in chain.name:
                    raise child.key_error(
                        f'feature {quoted(chain.name)}: a name can\'t be empty or hold "$", which '
                        "marks the parts of a list in the records. Rename it, and use `from`."
                    )
                chains[chain.name] = chain
    return chains


def _chains(key: str, entry: Entry) -> Iterator[_Chain]:
    own_column = Entry(key, entry.key_place or entry.place, key)
    if not isinstance(entry.value, dict):
        yield _Chain(key, [own_column], _as_list(entry), entry)
        return
    given = entry.value
    for unknown in (name for name in given if name not in _FEATURE_KEYS):
        usage = f"It takes from, each and ops; ops go in a list, as in [{unknown}: ...]."
        fix = fix_for_key(unknown, _FEATURE_KEYS, usage)
        raise given[unknown].key_error(f"feature {quoted(key)} has no key {quoted(unknown)}. {fix}")
    op_entries = _as_list(given["ops"]) if "ops" in given else []
    if "each" not in given:
        yield _Chain(key, _as_list(given.get("from", own_column)), op_entries, entry)
        return
    if "from" in given or "{}" not in key:
        raise entry.key_error(
            f'feature {quoted(key)}: `each` goes without `from`, and with "{{}}" in the name, '
            'where each column\'s name is put. Write "{}_scaled", for example.'
        )
    for column in _as_list(given["each"]):
        name = key.replace("{}", validate(str, column, "each"))
        yield _Chain(name, [column], op_entries, entry)


def _as_list(entry: Entry) -> list[Entry]:
    if isinstance(entry.value, list):
        return entry.value
    return [] if entry.value is None else [entry]


def _parse_op(chain: _Chain, entry: Entry, ops: Mapping[str, type[Op]]) -> Op:
    if isinstance(entry.value, dict) and len(entry.value) == 1:
        [(name, options)] = entry.value.items()
    elif isinstance(entry.value, str):
        name, options = entry.value, Entry(None, entry.place)
    else:
        raise chain.error(entry, "write each op as `name` or `name: options`, one per list item.")
    if name not in ops:
        raise chain.error(entry, f"unknown op {quoted(name)}. {fix_for_key(name, ops)}")
    cls = ops[name]
    if options.value is not None and not isinstance(options.value, dict):
        if cls.shorthand is None:
            keys = ", ".join(f"{key}: ..." for key in keys_of(cls))
            fix = f"Write {name}: {{{keys}}}." if keys else f"Write just {name}."
            raise chain.error(entry, f"{name} takes no bare value. {fix}")
        options = Entry({cls.shorthand: options}, options.place)
    return validate(cls, options, f"feature {quoted(chain.name)}: {name}")


def _adapt_to_label(chain: _Chain, ops: list[Op]) -> None:
    for index in reversed(range(len(ops))):
        try:
            adapted = ops[index].for_label()
        except InvalidSetting as problem:
            raise chain.error(chain.ops[index], str(problem)) from None
        if adapted is not None:
            ops[index] = adapted
            return


def _link(chain: _Chain, branches: list[Step], ops: list[Op], schema: Schema) -> Step:
    if len(ops) > MAX_OPS:
        raise chain.error(chain.entry, f"a chain takes {MAX_OPS} ops at most. Shorten it.")
    # Ops before a cross apply to each of its columns.
    for entry, op in zip(chain.ops, ops, strict=True):
        if op.joins_columns and len(branches) < 2:
            raise chain.error(entry, f"{op.name} needs two or more columns. Add from: [a, b].")
        groups = [branches] if op.joins_columns else [[branch] for branch in branches]
        branches = [_step(chain, entry, op, inputs, schema) for inputs in groups]
    if len(branches) != 1:
        raise chain.error(
            chain.entry, "`from` takes one column, unless an op such as cross joins several."
        )
    if branches[0].type.optional:
        fill = '"unknown"' if branches[0].type.is_text else "0"
        raise chain.error(
            chain.entry,
            f"column {quoted(branches[0].columns[0])} is optional, so this chain can end on a "
            f"missing value. Add fill_missing: {fill} or an impute to its ops.",
        )
    return branches[0]


def _column(chain: _Chain, entry: Entry, schema: Schema) -> Step:
    name = validate(str, entry, "from")
    if name not in schema:
        raise chain.error(
            entry, f"column {quoted(name)} is not in schema. {suggestion(name, schema)}"
        )
    if (kind := schema[name]) is None:
        raise _WrongColumn
    return Step.of_column(name, kind)


def _step(
    chain: _Chain,
    entry: Entry,
    op: Op,
    inputs: list[Step],
    schema: Schema,
) -> Step:
    results = [_result(chain, entry, op, given) for given in inputs]
    if (name := op.key_column()) is not None:
        per = _column(chain, Entry(name, entry.place, name), schema)
        if per.type.depth or not (per.type.base == "string" or per.type.is_integer):
            raise chain.error(
                entry,
                f"per needs a string, int or bool, but column {quoted(name)} is "
                f"{per.type.with_article()}. Name another column.",
            )
        inputs = [*inputs, per]
    step = Step.of_op(op, inputs, op.joined_result(results))
    if step.type.vector and step.type.depth:
        raise chain.error(entry, f"{op.name} gives a vector, so it can't take a list. Remove it.")
    if step.is_fitted and any(given.type.depth for given in inputs[1:]):
        raise chain.error(entry, f"{op.name} is fitted, so only its first input can be a list.")
    return step


def _result(chain: _Chain, entry: Entry, op: Op, given: Step) -> ValueType:
    if given.op and (given.type.final or (given.type.vector and not op.takes_vectors)):
        raise chain.error(entry, f"{op.name} can't follow {given.op.name}. Move it earlier.")
    try:
        result = op.result(given.type)
    except InvalidSetting as problem:
        raise chain.error(entry, f"{op.name}: {problem}") from None
    except WrongInput as wrong:
        origin = f"{given.op.name} gives" if given.op else f"column {quoted(given.columns[0])} is"
        declare = wrong.declare_as and given.op is None and not given.type.depth
        fix = f"Declare it as {wrong.declare_as} in schema." if declare else wrong.fix
        raise chain.error(
            entry,
            f"{op.name} needs {wrong.needs}, but {origin} {given.type.with_article()}. {fix}",
        ) from None
    except NotImplementedError:
        result = None
    if not isinstance(result, ValueType):
        raise chain.error(entry, f"{op.name}: its `result` gives no type. Fix the plug-in.")
    if result.base not in BASES:
        cause = f"its `result` gives the unknown type {quoted(result.base)}"
        raise chain.error(entry, f"{op.name}: {cause}. {suggestion(result.base, BASES)}")
    return result
