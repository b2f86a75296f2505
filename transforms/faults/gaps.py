"""Finds the rows in which a feature would hold a value that nobody gave or chose."""

import functools
import operator
from collections.abc import Iterator, Mapping

from ...columns.text_forms import NO_BREAK_SPACES, ZERO_WIDTH_SPACE
from ...schemas.graph import Step, ops_of, walk
from ...schemas.lazy import Tensor, tf
from ...schemas.op import Op
from ...schemas.value_type import ValueType
from ..evaluation import Evaluation
from ..history.reductions import Stretches
from ..ops.expr import Expr
from ..ops.keyed.lookup import Lookup, lookup_rows
from ..ops.keyed.weights import Downsampled
from ..ops.vectors import Concat
from ..stacks.stack import stacks_of
from ..values import Values, list_sums

GOOD, UNSEEN, MISSING = range(3)
"""What a row's label or weight is."""
LOST = ""
"""In place of an op's name: the rows in which any op lost a value, even if another filled it in."""
_CAN_FAIL = {"/", "//", "%", "**", "log", "sqrt", "exp"}
_ZERO = "zero"
"""What `concat` makes of a missing value, with no sign of it."""
_BLANK = f"[ {NO_BREAK_SPACES}{ZERO_WIDTH_SPACE}]*"


def can_be_missing(last: Step) -> bool:
    """Only a required column is sure to be whole, and most ops on numbers keep it so."""

    def can_lose(op: Op, kind: ValueType) -> bool:
        return bool(op.gap_fix) or op.pads or kind.is_text or isinstance(op, Lookup)

    return any(s.type.optional or (s.op and can_lose(s.op, s.type)) for s in walk([last]))


def can_be_bad(label: Step) -> bool:
    return can_be_missing(label) or any(op.rejects_rows() for _, op in ops_of(label))


def label_states(label: Step, evaluation: Evaluation) -> Tensor:
    """Each row's state, or just GOOD if the label can't be bad."""
    states = GOOD
    for x in (evaluation.values(step) for step, op in ops_of(label) if op.rejects_rows()):
        states = tf.where(_in_rows(x, x.flat < 0), UNSEEN, states)
    return tf.where(_ever_missing(label, evaluation), MISSING, states)


def _ever_missing(last: Step, evaluation: Evaluation) -> Tensor:
    """At any step, even if a later op fills it in. Only an expr may choose what a gap means."""
    now: dict[str, Tensor] = {}
    ever: dict[str, Tensor] = {}
    for step in walk([last]):
        now[step.key] = _missing_rows(step, evaluation)
        masks = [now[step.key]]
        if step.op and step.op.is_expression:
            masks += [ever[given.key] & ~now[given.key] for given in step.inputs]
        elif step.op:
            masks += [ever[given.key] for given in _value_inputs(step)]
        ever[step.key] = functools.reduce(operator.or_, masks)
    return ever[last.key]


def _missing_rows(step: Step, evaluation: Evaluation) -> Tensor:
    """A list can't be missing, so an empty one counts where padding would make up amounts."""
    x = evaluation.values(step)
    if isinstance(step.op, Expr) and step.op.fills_with_empty_text():  # `split` makes no tags of it
        return tf.constant(False)
    if isinstance(step.op, Lookup) and x.splits:
        keys = evaluation.values(step.inputs[0])
        return _in_rows(keys, lookup_rows(keys, evaluation.fitted[step.fit_key]) == 0)
    if step.op and step.op.pads and not x.splits and step.type.is_number and not step.type.ids:
        splits = evaluation.values(step.inputs[0]).splits[0]
        return splits[1:] == splits[:-1]
    is_text = step.type.is_text and not step.type.depth and x.flat.shape.rank == 1
    return tf.strings.regex_full_match(x.flat, _BLANK) if is_text else _in_rows(x, x.missing)


def _value_inputs(step: Step) -> tuple[Step, ...]:
    """Without a key, a fold or a condition."""
    if isinstance(step.op, Downsampled):
        return step.inputs[: step.op.has_weight]
    return step.inputs if step.op and step.op.joins_columns else step.inputs[:1]


def _in_rows(x: Values, mask: Tensor | None) -> Tensor:
    if mask is None:
        return tf.constant(False)
    if x.windows:
        return Stretches(mask, *x.bounds).int_sum(mask) > 0
    for splits in reversed(x.splits):
        mask = list_sums(mask, splits) > 0
    return mask


def unfilled_steps(name: str, last: Step) -> Iterator[tuple[Step, str]]:
    """The steps of this feature's own chain that can lose a value, with no op to choose another.

    Each comes with `later`, which is what the ops after it make of a missing value. Scaling fills
    with the mean. That suits a division by zero, but a number outside a domain is nowhere near it.
    """
    pending, seen = [(last, "missing")], set()
    while pending:
        step, later = item = pending.pop()
        if not step.op or step.feature != name or item in seen:
            continue
        seen.add(item)
        is_filled = later == "fill" or (later == "value" and step.op.any_value_fills_gaps())
        if step.op.gap_fix and not is_filled:
            yield item
        if isinstance(step.op, Concat | Expr):  # their inputs may be features that aren't stored
            later = _ZERO if isinstance(step.op, Concat) else later
        elif step.type.vector or step.op.missing_becomes != "missing":
            later = "value" if step.type.vector else step.op.missing_becomes
        inputs = step.inputs if isinstance(step.op, Expr) else _value_inputs(step)
        pending += [(given, later) for given in inputs]


def lost_rows(step: Step, evaluation: Evaluation) -> Tensor:
    """Those in which the step lacks a value that its input has."""
    x = evaluation.windowed(step)
    before = (evaluation.windowed if x.windows else evaluation.values)(step.inputs[0]).missing
    return _in_rows(x, x.missing if before is None else x.missing & ~before)


def losing_steps(name: str, last: Step) -> list[Step]:
    """The steps of this feature's own chain that may give no value for one that is there."""

    def can_lose(op: Op) -> bool:
        tree = op.tree if isinstance(op, Expr) else None
        return bool(tree.operations & _CAN_FAIL if tree else op.gap_fix)

    return [step for step, op in ops_of(last) if step.feature == name and can_lose(op)]


def _newly_missing(step: Step, evaluation: Evaluation) -> Tensor:
    if not isinstance(step.op, Expr):
        return lost_rows(step, evaluation)
    own, *given = (_in_rows(x, x.missing) for x in map(evaluation.values, (step, *step.inputs)))
    return functools.reduce(lambda lost, gaps: lost & ~gaps, given, own)


def _last_expressions(last: Step, step: Step) -> list[Step]:
    """The last expr on the way from this step to its feature's end, if there is one."""
    exprs = (
        own for own in walk([last]) if isinstance(own.op, Expr) and own.feature == step.feature
    )
    return [own for own in exprs if step.key in {s.key for s in walk(own.inputs)}][-1:]


def gaps(features: Mapping[str, Step], evaluation: Evaluation) -> dict[str, dict[str, Tensor]]:
    """By feature and op, the rows in which one of the `unfilled_steps` loses a value."""
    found: dict[str, dict[str, Tensor]] = {}
    for stack in stacks_of(features, evaluation.raw, {}, evaluation.fitted):
        of_all = gaps({stack.first_name: stack.first}, Evaluation(stack.raw, stack.fitted))
        found |= {name: {} for name in stack.features}
        for op, mask in of_all.get(stack.first_name, {}).items():
            for name, own in stack.parts(mask).items() if mask.shape.rank else ():
                found[name][op] = own
    for name, last in features.items():
        if name in found:
            continue
        if masks := [_newly_missing(step, evaluation) for step in losing_steps(name, last)]:
            found[name] = {LOST: functools.reduce(operator.or_, masks)}
        for step, later in unfilled_steps(name, last):
            assert step.op is not None
            lost = _in_rows(x := evaluation.values(step), x.missing)
            if not isinstance(step.op, Expr):
                lost = lost_rows(step, evaluation)
            elif later == "value" and last.type.base == "float" and not last.type.vector:
                for given in map(evaluation.values, step.op.passing_gaps(step.inputs)):
                    lost &= ~_in_rows(given, given.missing)
            elif later != _ZERO and (
                not last.type.is_number or evaluation.values(last).missing is None
            ):
                continue  # text can be empty, and a vocabulary has an id for a missing value
            for user in _last_expressions(last, step):  # which may guard against it
                lost &= _in_rows(x := evaluation.values(user), x.missing)
            own = found.setdefault(name, {})
            own[step.op.name] = lost | own.get(step.op.name, False)
    return found
