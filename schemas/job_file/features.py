"""`features`: reads each one's chain of ops, links it into steps, and checks the type at each."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from ..errors import InvalidSetting, JobError, quoted, suggestion
from ..expressions.parser import parse_expression
from ..expressions.tree import INPUT
from ..graph import FOLDS, Step, adopted, check_width, fittings, least_widths, walk
from ..op import Op, WrongInput
from ..options import keys_of
from ..settings import Source, Splits
from ..value_type import BASES, ValueType
from .document import Entry, Problems, fix_for_key, mapping, validate
from .names import Names, Undecided

MAX_OPS = 100
_MAX_DEPTH = MAX_OPS + 20
"""With the ops of the features that it is made from."""
BALANCED = "balanced"
_WRITTEN_AS = {"window": "within: DURATION"} | {
    name: f"reduce: {name}" for name in ("sum", "mean", "std", "first", "distinct")
}
_FEATURE_KEYS = ("from", "each", "expr", "ops", "store")


@dataclass(frozen=True)
class Chain:
    """A feature as it is written, before any name is looked up."""

    name: str
    inputs: list[Entry]
    ops: list[Entry]
    entry: Entry
    expression: Entry | None = None
    """In place of inputs."""
    is_stored: bool = True

    @property
    def prefix(self) -> str:
        """Only the condition of `downsample` has no name."""
        return f"feature {quoted(self.name)}: " if self.name else "downsample: "

    def error(self, at: Entry, message: str) -> JobError:
        return at.error(self.prefix + message)


def named_chains(entry: Entry, problems: Problems) -> dict[str, Chain]:
    chains: dict[str, Chain] = {}
    for key, child in mapping(entry, "features").items():
        with problems.gathering():
            store, is_given = child.find(["store"])
            is_stored = not is_given or validate(bool, store, f"feature {quoted(key)}: store")
            for chain in _chains(key, child):
                if chain.name in chains:
                    problem = f"feature {quoted(chain.name)} is defined twice"
                    raise child.key_error(f"{problem}. Rename one.")
                if not chain.name or "$" in chain.name:
                    raise child.key_error(
                        f'feature {quoted(chain.name)}: a name can\'t be empty or hold "$", which '
                        "marks the parts of a list in the records. Rename it, and use `from`."
                    )
                chains[chain.name] = replace(chain, is_stored=is_stored)
    return chains


def _chains(key: str, entry: Entry) -> Iterator[Chain]:
    own_column = Entry(key, entry.key_place or entry.place, key)
    if not isinstance(entry.value, dict):
        yield Chain(key, [own_column], _as_list(entry), entry)
        return
    given = entry.value
    for unknown in (name for name in given if name not in _FEATURE_KEYS):
        usage = f"It takes {', '.join(_FEATURE_KEYS)}; ops go in a list, as in [{unknown}: ...]."
        if "expr" in given and given[unknown].value is None:
            usage = "Put the whole expr in quotes, as YAML ends it at a comma."
        fix = fix_for_key(unknown, _FEATURE_KEYS, usage)
        raise given[unknown].key_error(f"feature {quoted(key)} has no key {quoted(unknown)}. {fix}")
    op_entries = _as_list(given["ops"]) if "ops" in given else []
    if "expr" in given:
        for other in given.keys() & {"from", "each"}:
            fix = f"Remove `{other}`."
            raise given[other].key_error(f"feature {quoted(key)}: expr names its own inputs. {fix}")
        yield Chain(key, [], op_entries, entry, given["expr"])
        return
    if "each" not in given:
        yield Chain(key, _as_list(given.get("from", own_column)), op_entries, entry)
        return
    if "from" in given or "{}" not in key:
        raise entry.key_error(
            f'feature {quoted(key)}: `each` goes without `from`, and with "{{}}" in the name, '
            'where each column\'s name is put. Write "{}_scaled", for example.'
        )
    for column in _as_list(given["each"]):
        name = key.replace("{}", validate(str, column, "each"))
        yield Chain(name, [column], op_entries, entry)


def _as_list(entry: Entry) -> list[Entry]:
    if isinstance(entry.value, list):
        return entry.value
    return [] if entry.value is None else [entry]


def _as_mapping(op: Entry) -> dict[str, Entry]:
    """A bare name is one with no options."""
    if isinstance(op.value, str):
        return {op.value: Entry(None, op.place)}
    return op.value if isinstance(op.value, dict) else {}


def _parse_op(chain: Chain, entry: Entry, ops: Mapping[str, type[Op]]) -> Op:
    if len(written := _as_mapping(entry)) != 1:
        raise chain.error(entry, "write each op as `name` or `name: options`, one per list item.")
    [(name, options)] = written.items()
    if name not in ops:
        fix = fix_for_key(name, ops)
        if name in _FEATURE_KEYS:
            fix = f"It is a key beside `ops`: write {{{name}: ..., ops: [...]}}."
        if name in _WRITTEN_AS:
            fix = f"Write {_WRITTEN_AS[name]}."
        for other in chain.ops:
            owner = next(iter(_as_mapping(other)), "")
            if owner in ops and name in keys_of(ops[owner]):
                fix = f"It is an option: write {owner}: {{{name}: ..., ...}}."
        raise chain.error(entry, f"unknown op {quoted(name)}. {fix}")
    cls = ops[name]
    if options.value is not None and not isinstance(options.value, dict):
        if cls.shorthand is None:
            keys = ", ".join(f"{key}: ..." for key in keys_of(cls))
            fix = f"Write {name}: {{{keys}}}." if keys else f"Write just {name}."
            raise chain.error(entry, f"{name} takes no bare value. {fix}")
        options = Entry({cls.shorthand: options}, options.place)
    return validate(cls, options, chain.prefix + name)


@dataclass(kw_only=True)
class Linker(Names):
    features: Mapping[str, Chain]
    labels: tuple[str, ...]
    weight_name: str | None
    source: Source
    splits: Splits
    ops: Mapping[str, type[Op]]
    problems: Problems
    width_limit: int

    def steps(self, only: Collection[str] | None) -> dict[str, Step]:
        """The last step of each stored feature that has no error."""
        features = {}
        for name in (name for name in self.features if only is None or name in only):
            with self.problems.gathering(), contextlib.suppress(Undecided):
                try:
                    features[name] = self.feature(name)
                except RecursionError:
                    chain = self.features[name]
                    fix = "List the features that it is made from before it."
                    raise chain.error(chain.entry, f"it is nested too deeply. {fix}") from None
        features = {name: last for name, last in features.items() if name not in self._unstored}
        try:
            fittings(features.values())
        except InvalidSetting as problem:
            chain = self.features[str(problem.key)]
            self.problems.add(chain.error(chain.entry, str(problem)))
        try:
            check_width(least_widths(features) if only is None else {}, self.width_limit)
        except InvalidSetting as problem:
            self.problems.add(self.features[str(problem.key)].entry.error(str(problem)))
        return features

    @functools.cached_property
    def _unstored(self) -> set[str]:
        return {name for name, chain in self.features.items() if not chain.is_stored}

    def weight(self, given: str, steps: dict[str, Step]) -> str:
        """The feature's name. A new one is added to `steps`. Raises InvalidSetting."""
        if not self.labels:
            raise InvalidSetting("a weight goes with a label. Add one, or remove the weight.")
        if given == BALANCED and given not in self.features:
            name = f"{self.labels[0]}$weight"
            steps[name] = self._balancing()
            return name
        if given not in self.features and self.outputs is not None and given not in self.outputs:
            fix = suggestion(given, [BALANCED, *self.features, *self.outputs])
            fix = f"Add it to features, as {given}: []." if given in self.schema else fix
            raise InvalidSetting(f"{quoted(given)} is not a feature. {fix}")
        kind = self.step(given, "feature").type
        if kind.depth or kind.vector or not kind.is_number:
            found = "a vector" if kind.vector else kind.with_article()
            problem = f"feature {quoted(given)} is {found}"
            raise InvalidSetting(f"{problem}. Name one with a number per row.")
        return given

    def downsampled(
        self, entry: Entry, keep: float, weight: str | None, steps: dict[str, Step]
    ) -> str:
        """The name of the weight that makes up for the rows left out. It is put in `steps`."""
        chain = Chain("", [], [], entry, entry.value["expr"])
        if not self.labels:
            raise chain.error(entry, "it needs a label, as it weights rows. Add one.")
        if weight and weight not in steps:
            if weight in self.features:
                raise Undecided
            fix = f"Make the weight a feature, with from: {weight}."
            raise chain.error(entry, f"it can't change an output of the preprocessing_fn. {fix}")
        name = weight or f"{self.labels[0]}$weight"
        condition = self._expression(chain, entry.value["expr"])
        if condition.type.base != "bool" or condition.type.depth:
            found = f"expr gives {condition.type.with_article()}, and no bool"
            raise chain.error(entry, f"{found}. Write a condition, such as clicked == 0.")
        if any(step.events for step in walk([condition])):
            raise chain.error(entry, "expr can't use events. Use the row's own columns.")
        if FOLDS in condition.sources:
            problem = "expr can't use target_encode, which gives train's records other values"
            raise chain.error(entry, f"{problem}. Use the label itself.")
        inputs = [steps[weight], condition] if weight else [condition]
        op = self.implied.downsampled_weight(keep, bool(weight))
        last = Step.of_op(op, [*inputs, Step.of_folds()], op.result(inputs[0].type), feature=name)
        steps[name] = adopted(last, name, self._unstored)
        return name

    def _balancing(self) -> Step:
        fix = "Make a feature with each row's weight, and name that."
        if (count := len(self.labels)) > 1:
            raise InvalidSetting(f"balanced needs one label, and there are {count}. {fix}")
        op, label = self.implied.balanced_weight(), self.step(self.labels[0], "feature")
        try:
            return Step.of_op(op, [label], op.result(label.type))
        except WrongInput:
            found = "a vector" if label.type.vector else label.type.with_article()
            cause = f"label {quoted(self.labels[0])} is {found}"
            raise InvalidSetting(f"balanced needs one class per row, but {cause}. {fix}") from None

    def link(self, name: str) -> Step:
        chain, ops = self.features[name], []
        if name in (*self.labels, self.weight_name) and not chain.is_stored:
            raise chain.error(chain.entry, "a label or a weight must be stored. Remove `store`.")
        for entry in chain.ops:
            with self.problems.gathering():
                ops.append(_parse_op(chain, entry, self.ops))
        if chain.expression:
            branches = [self._expression(chain, chain.expression)]
        else:
            branches = [self._origin(chain, entry) for entry in chain.inputs]
        if len(ops) < len(chain.ops):
            raise Undecided
        if name in self.labels:
            _adapt_to_label(chain, ops)
        if any(branch.events for branch in branches) and not (ops and ops[0].event_window()):
            at = next((e for e, op in zip(chain.ops, ops, strict=True) if op.event_window()), None)
            fix = "Move it there." if at else "Add it, as in ops: [within: 7d, reduce: sum]."
            problem = (
                "a column of events needs `within` as its first op, to say how far back to look"
            )
            raise chain.error(at or chain.entry, f"{problem}. {fix}")
        last = self._apply(chain, branches, [op.ahead_of(ops[n + 1 :]) for n, op in enumerate(ops)])
        if name in (*self.labels, self.weight_name) and any(step.events for step in walk([last])):
            problem = "a label or a weight can't be made from events"
            raise chain.error(chain.entry, f"{problem}. Make it from the row's own columns.")
        return adopted(last, name, self._unstored) if chain.is_stored else last

    def _origin(self, chain: Chain, entry: Entry) -> Step:
        name = validate(str, entry, "from")
        with entry.blamed(chain.prefix):
            return self.event_column(name) or self.step(name, user=chain.name)

    def _expression(self, chain: Chain, entry: Entry) -> Step:
        text = validate(str, entry, chain.prefix + "expr")
        with entry.blamed(chain.prefix):
            resolve = functools.partial(self.step, user=chain.name)
            tree, inputs = parse_expression(text, resolve, self.source.timezone)
        if tree.operation == INPUT:
            return inputs[0]
        op = self.implied.expression(text.strip(), tree)
        for given in (given for given in inputs if given.op and given.type.final):
            raise chain.error(entry, f"expr can't follow {_name_of(given)}. Use the raw column.")
        return Step.of_op(op, inputs, tree.type, feature=chain.name)

    def _apply(self, chain: Chain, branches: list[Step], ops: list[Op]) -> Step:
        if len(ops) > MAX_OPS:
            raise chain.error(chain.entry, f"a chain takes {MAX_OPS} ops at most. Shorten it.")
        # Ops before a cross apply to each of its columns.
        for entry, op in zip(chain.ops, ops, strict=True):
            if op.joins_columns and len(branches) < 2:
                raise chain.error(entry, f"{op.name} needs two or more columns. Add from: [a, b].")
            groups = [branches] if op.joins_columns else [[branch] for branch in branches]
            branches = [self._step(chain, entry, op, inputs) for inputs in groups]
        if len(branches) != 1:
            problem = "`from` takes one column, unless an op such as cross joins several."
            raise chain.error(chain.entry, problem)
        if branches[0].depth > _MAX_DEPTH:
            problem = f"with the features that it is made from, it has over {_MAX_DEPTH} ops"
            raise chain.error(chain.entry, f"{problem} in a row. Shorten it.")
        is_input = chain.is_stored and chain.name not in (*self.labels, self.weight_name)
        if branches[0].type.optional and is_input:
            fill = '"unknown"' if branches[0].type.is_text else "0"
            fix = f"Add fill_missing: {fill} or an impute to its ops."
            problem = f"{_why_optional(branches[0])}, so this chain can end on a missing value"
            raise chain.error(chain.entry, f"{problem}. {fix}")
        return branches[0]

    def _step(self, chain: Chain, entry: Entry, op: Op, inputs: list[Step]) -> Step:
        results = [_result(chain, entry, op, given) for given in inputs]
        if (name := op.key_column()) is not None:
            inputs = [*inputs, self._key(chain, entry, name)]
        target, find = None, self.preferring_features
        with entry.blamed(f"{chain.prefix}{op.name}: "):
            op = op.for_job(inputs[0].type, self.source, self.splits)
            if settled := op.with_target(self.labels, lambda name: find(name).type):
                op, target = settled, find(settled.to_json()["target"])
                inputs = [*inputs, Step.of_folds()]
        kind, limit = op.joined_result(results), self.width_limit
        step = Step.of_op(op, inputs, kind, target=target, feature=chain.name, width_limit=limit)
        if step.type.vector and step.type.depth:
            problem = f"{op.name} gives a vector, so it can't take a list"
            raise chain.error(entry, f"{problem}. Remove it.")
        if step.is_fitted and any(given.type.depth for given in inputs[1:]):
            raise chain.error(entry, f"{op.name} is fitted, so only its first input can be a list.")
        return step

    def _key(self, chain: Chain, entry: Entry, name: str) -> Step:
        with entry.blamed(chain.prefix):
            key = self.step(name, user=chain.name)
        if key.type.depth or not (key.type.base == "string" or key.type.is_integer):
            found = f"column {quoted(name)} is {key.type.with_article()}"
            problem = f"per needs a string, int or bool, but {found}"
            raise chain.error(entry, f"{problem}. Name another column.")
        return key


def _name_of(step: Step) -> str:
    return step.op.name if step.op else f"column {quoted(step.sources[0])}"


def _why_optional(step: Step) -> str:
    while step.op:
        if why := step.op.why_optional():
            return why
        if not (inputs := [given for given in step.inputs if given.type.optional]):
            return f"{step.op.name} can give no value"
        step = inputs[0]
    return f"{_name_of(step)} is optional"


def _adapt_to_label(chain: Chain, ops: list[Op]) -> None:
    for index in reversed(range(len(ops))):
        with chain.ops[index].blamed(chain.prefix):
            adapted = ops[index].for_label()
        if adapted is not None:
            ops[index] = adapted
            return


def _takes(op: Op, kind: ValueType) -> bool:
    with contextlib.suppress(WrongInput, InvalidSetting):
        return bool(op.result(kind))
    return False


def _result(chain: Chain, entry: Entry, op: Op, given: Step) -> ValueType:
    if given.op and (given.type.final or (given.type.vector and not op.takes_vectors)):
        why = ", which gives a vector" if given.type.vector else ""
        is_movable = given.op.is_for_chains
        fix = "Remove it, or move it earlier." if is_movable else "Do it in the function."
        raise chain.error(entry, f"{op.name} can't follow {given.op.name}{why}. {fix}")
    try:
        with entry.blamed(f"{chain.prefix}{op.name}: "):
            result = op.result(given.type)
    except WrongInput as wrong:
        origin = f"{_name_of(given)} {'gives' if given.op else 'is'}"
        declare = wrong.declare_as and given.op is None and not given.type.depth
        fix = f"Declare it as {wrong.declare_as} in schema." if declare else wrong.fix
        found = given.type.with_article()
        if given.type.optional and _takes(op, replace(given.type, optional=False)):
            found = f"an {given.type}"
        problem = f"{op.name} needs {wrong.needs}, but {origin} {found}"
        raise chain.error(entry, f"{problem}. {fix}") from None
    except NotImplementedError:
        result = None
    if not isinstance(result, ValueType):
        raise chain.error(entry, f"{op.name}: its `result` gives no type. Fix the plug-in.")
    if result.base not in BASES:
        cause = f"its `result` gives the unknown type {quoted(result.base)}"
        raise chain.error(entry, f"{op.name}: {cause}. {suggestion(result.base, BASES)}")
    return result
