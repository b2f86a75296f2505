"""Links each chain into steps, and checks the type at every one."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from ..errors import InvalidSetting, quoted, suggestion
from ..expressions.parser import parse_expression
from ..expressions.tree import INPUT
from ..graph import Step, check_width, fittings, least_widths
from ..op import Op, WrongInput
from ..value_type import BASES, ValueType
from .chains import Chain, parse_op
from .document import Entry, Problems
from .names import Names, Undecided
from .validation import validate

MAX_OPS = 100
_MAX_DEPTH = MAX_OPS + 20
"""With the ops of the features that it is made from."""
BALANCED = "balanced"


class Linker:
    def __init__(
        self,
        chains: Mapping[str, Chain],
        labels: tuple[str, ...],
        ops: Mapping[str, type[Op]],
        problems: Problems,
        names: Callable[..., Names],
        width_limit: int,
    ) -> None:
        self._width_limit = width_limit
        self._chains = chains
        self._labels = labels
        self._ops = ops
        self._problems = problems
        self.names = names(features=chains, link=self._feature)

    def features(self, only: Collection[str] | None) -> dict[str, Step]:
        """Those with no error."""
        features = {}
        for name in (name for name in self._chains if only is None or name in only):
            with self._problems.gathering(), contextlib.suppress(Undecided):
                try:
                    features[name] = self.names.feature(name)
                except RecursionError:
                    chain = self._chains[name]
                    fix = "List the features that it is made from before it."
                    raise chain.error(chain.entry, f"it is nested too deeply. {fix}") from None
        try:
            fittings(features.values())
        except InvalidSetting as problem:
            chain = self._chains[str(problem.key)]
            self._problems.add(chain.error(chain.entry, str(problem)))
        try:
            check_width(least_widths(features) if only is None else {}, self._width_limit)
        except InvalidSetting as problem:
            self._problems.add(self._chains[str(problem.key)].entry.error(str(problem)))
        return features

    def _feature(self, name: str) -> Step:
        chain, ops = self._chains[name], []
        for entry in chain.ops:
            with self._problems.gathering():
                ops.append(parse_op(chain, entry, self._ops))
        if chain.expression:
            branches = [self._expression(chain, chain.expression)]
        else:
            branches = [self._input(chain, e, validate(str, e, "from")) for e in chain.inputs]
        if len(ops) < len(chain.ops):
            raise Undecided
        if name in self._labels:
            _adapt_to_label(chain, ops)
        return self._link(chain, branches, ops)

    def _input(self, chain: Chain, entry: Entry, name: str) -> Step:
        with _errors_at(chain, entry):
            return self.names.step(name, user=chain.name)

    def _expression(self, chain: Chain, entry: Entry) -> Step:
        text = validate(str, entry, f"feature {quoted(chain.name)}: expr")
        with _errors_at(chain, entry):
            parsed = parse_expression(text, functools.partial(self.names.step, user=chain.name))
        if parsed.tree.operation == INPUT:
            return parsed.inputs[0]
        op = self.names.implied.expression(text.strip(), parsed.tree)
        for given in (given for given in parsed.inputs if given.op and given.type.final):
            raise chain.error(entry, f"expr can't follow {_name_of(given)}. Use the raw column.")
        return Step.of_op(op, parsed.inputs, parsed.tree.type, feature=chain.name)

    def _link(self, chain: Chain, branches: list[Step], ops: list[Op]) -> Step:
        if len(ops) > MAX_OPS:
            raise chain.error(chain.entry, f"a chain takes {MAX_OPS} ops at most. Shorten it.")
        # Ops before a cross apply to each of its columns.
        for entry, op in zip(chain.ops, ops, strict=True):
            if op.joins_columns and len(branches) < 2:
                raise chain.error(entry, f"{op.name} needs two or more columns. Add from: [a, b].")
            groups = [branches] if op.joins_columns else [[branch] for branch in branches]
            branches = [self._step(chain, entry, op, inputs) for inputs in groups]
        if len(branches) != 1:
            raise chain.error(
                chain.entry, "`from` takes one column, unless an op such as cross joins several."
            )
        if branches[0].depth > _MAX_DEPTH:
            problem = f"with the features that it is made from, it has over {_MAX_DEPTH} ops"
            raise chain.error(chain.entry, f"{problem} in a row. Shorten it.")
        if branches[0].type.optional:
            fill = '"unknown"' if branches[0].type.is_text else "0"
            fix = f"Add fill_missing: {fill} or an impute to its ops."
            if chain.name in self._labels:
                fix += " That makes up a label, so also drop such rows with source.where."
            problem = f"{_why_optional(branches[0])}, so this chain can end on a missing value"
            raise chain.error(chain.entry, f"{problem}. {fix}")
        return branches[0]

    def _step(self, chain: Chain, entry: Entry, op: Op, inputs: list[Step]) -> Step:
        results = [_result(chain, entry, op, given) for given in inputs]
        if (name := op.key_column()) is not None:
            inputs = [*inputs, self._key(chain, entry, name)]
        target, find = None, self.names.preferring_features
        with _errors_at(chain, entry, f"{op.name}: "):
            if settled := op.with_target(self._labels, lambda name: find(name).type):
                op, target = settled, find(settled.to_json()["target"])
                inputs = [*inputs, Step.of_folds()]
        kind, limit = op.joined_result(results), self._width_limit
        step = Step.of_op(op, inputs, kind, target=target, feature=chain.name, width_limit=limit)
        if step.type.vector and step.type.depth:
            raise chain.error(
                entry, f"{op.name} gives a vector, so it can't take a list. Remove it."
            )
        if step.is_fitted and any(given.type.depth for given in inputs[1:]):
            raise chain.error(entry, f"{op.name} is fitted, so only its first input can be a list.")
        return step

    def _key(self, chain: Chain, entry: Entry, name: str) -> Step:
        key = self._input(chain, entry, name)
        if key.type.depth or not (key.type.base == "string" or key.type.is_integer):
            raise chain.error(
                entry,
                f"per needs a string, int or bool, but column {quoted(name)} is "
                f"{key.type.with_article()}. Name another column.",
            )
        return key


@contextlib.contextmanager
def _errors_at(chain: Chain, entry: Entry, prefix: str = "") -> Iterator[None]:
    try:
        yield
    except InvalidSetting as problem:
        raise chain.error(entry, f"{prefix}{problem}") from None


def _name_of(step: Step) -> str:
    return step.op.name if step.op else f"column {quoted(step.columns[0])}"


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
        with _errors_at(chain, chain.ops[index]):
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
        fix = (
            "Remove it, or move it earlier." if given.op.is_for_chains else "Do it in the function."
        )
        raise chain.error(entry, f"{op.name} can't follow {given.op.name}{why}. {fix}")
    try:
        with _errors_at(chain, entry, f"{op.name}: "):
            result = op.result(given.type)
    except WrongInput as wrong:
        origin = f"{_name_of(given)} {'gives' if given.op else 'is'}"
        declare = wrong.declare_as and given.op is None and not given.type.depth
        fix = f"Declare it as {wrong.declare_as} in schema." if declare else wrong.fix
        found = given.type.with_article()
        if given.type.optional and _takes(op, replace(given.type, optional=False)):
            found = f"an {given.type}"
        raise chain.error(
            entry, f"{op.name} needs {wrong.needs}, but {origin} {found}. {fix}"
        ) from None
    except NotImplementedError:
        result = None
    if not isinstance(result, ValueType):
        raise chain.error(entry, f"{op.name}: its `result` gives no type. Fix the plug-in.")
    if result.base not in BASES:
        cause = f"its `result` gives the unknown type {quoted(result.base)}"
        raise chain.error(entry, f"{op.name}: {cause}. {suggestion(result.base, BASES)}")
    return result


def parse_weight(given: str, labels: tuple[str, ...], names: Names) -> tuple[str, dict[str, Step]]:
    """The feature's name and, if it is a new one, its step. Raises InvalidSetting."""
    if not labels:
        raise InvalidSetting("a weight goes with a label. Add one, or remove the weight.")
    if given == BALANCED and given not in names.features:
        name = f"{labels[0]}$weight"
        return name, {name: _balancing(labels, names)}
    if given not in names.features and names.outputs is not None and given not in names.outputs:
        fix = suggestion(given, [BALANCED, *names.features, *names.outputs])
        fix = f"Add it to features, as {given}: []." if given in names.schema else fix
        raise InvalidSetting(f"{quoted(given)} is not a feature. {fix}")
    kind = names.step(given, "feature").type
    if kind.depth or kind.vector or not kind.is_number:
        found = "a vector" if kind.vector else kind.with_article()
        raise InvalidSetting(f"feature {quoted(given)} is {found}. Name one with a number per row.")
    return given, {}


def _balancing(labels: tuple[str, ...], names: Names) -> Step:
    fix = "Make a feature with each row's weight, and name that."
    if len(labels) > 1:
        raise InvalidSetting(f"balanced needs one label, and there are {len(labels)}. {fix}")
    op, label = names.implied.balanced_weight(), names.step(labels[0], "feature")
    try:
        return Step.of_op(op, [label], op.result(label.type))
    except WrongInput:
        found = "a vector" if label.type.vector else label.type.with_article()
        raise InvalidSetting(
            f"balanced needs one class per row, but label {quoted(labels[0])} is {found}. {fix}"
        ) from None
