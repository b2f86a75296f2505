"""`weight`: a feature that has each row's weight, or one that balances the label's classes."""

from ..errors import InvalidSetting, quoted, suggestion
from ..graph import Step
from ..op import WrongInput
from .names import Names

BALANCED = "balanced"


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
