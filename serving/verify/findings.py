"""What `verify` has found so far, and how it finds the first row in which two batches differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from ...columns.arrays import nested_lists
from ...schemas.errors import quoted
from .sample import Sample

FEATURE_TOLERANCE = 1e-6
PREDICTION_TOLERANCE = 1e-4
TRAIN_AGAIN = "Train the model again, with a lower learning rate if its loss became NaN."
Features = Mapping[str, tf.Tensor]


@dataclass(frozen=True)
class Difference:
    row: int
    got: str
    wanted: str

    def described(self, rows: Sample, first: str, second: str) -> str:
        shard, number = rows.places[self.row]
        return f"{first} {self.got}, but {second} {self.wanted} ({shard}, record {number})."


@dataclass
class Findings:
    passed: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """By subject, so that each has one message however many rows show it."""
    fixes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    unsteady: set[str] = field(default_factory=set)
    """Features that depend on their batch. That explains any other difference in them."""
    details: dict[str, Any] = field(default_factory=dict)
    """For --json."""

    def fail(self, subject: str, message: str, fix: str | None = None) -> None:
        self.problems.setdefault(subject, message)
        if fix and fix not in self.fixes:
            self.fixes.append(fix)

    def check_finite(self, output: str, answers: np.ndarray) -> bool:
        """Whether they pass. A logarithm of a probability may be -inf."""
        if answers.dtype.kind != "f" or (answers < np.inf).all():
            return True
        text = f"Output {quoted(output)}: the model gives NaN or infinity."
        self.fail(f"finite {output}", text, TRAIN_AGAIN)
        return False

    def depends_on_batch(self, output: str, text: str, is_from_padding: bool) -> None:
        if not is_from_padding:
            self.fail(
                f"alone {output}",
                f"Output {quoted(output)} depends on its batch, or on chance: {text}",
                "Make the model compute each row by itself when it is not training.",
            )
            return
        self.warnings.setdefault(
            f"padding {output}",
            f"Output {quoted(output)} depends on its batch's padding: {text} `serve` and "
            "`predict` don't pad, but training and other servers do. Mask the padding in the "
            "model, or fix the size with `pad: N` or `resize`.",
        )

    def message(self, subject: str, usual_fix: str) -> str:
        lines = "".join(f"\n  {problem}" for problem in self.problems.values())
        return f"{subject}:{lines}\n{' '.join(self.fixes) or usual_fix}"

    def compare_features(
        self, source: str, got: Features, stored: Features, rows: Sample, how: str = ""
    ) -> None:
        """`how` follows the source, for a variant of the rows."""
        for name in (name for name in got if name not in self.unsteady):
            if found := first_difference(got[name], stored[name], FEATURE_TOLERANCE):
                text = found.described(rows, f"{source}{how} gives", "the record holds")
                self.fail(f"{source} {name}", f"Feature {quoted(name)}: {text}")


def first_difference(got: Any, wanted: Any, tolerance: float) -> Difference | None:
    """Of two tensors or arrays."""
    left, right = by_row(got), by_row(wanted)
    if isinstance(left, np.ndarray) and _same(left, np.asarray(right), tolerance):
        return None
    for row, (a, b) in enumerate(zip(left, right, strict=True)):
        if found := difference_in_row(row, a, b, tolerance):
            return found
    return None


def difference_in_row(row: int, got: Any, wanted: Any, tolerance: float) -> Difference | None:
    if _same(got, wanted, tolerance):
        return None
    return Difference(row, _shown(got, wanted), _shown(wanted, got))


def by_row(tensor: Any) -> Any:
    if isinstance(tensor, np.ndarray):
        return tensor
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.reorder(tensor)
        indices, values = tensor.indices.numpy(), tensor.values.numpy()
        masks = (indices[:, 0] == row for row in range(int(tensor.dense_shape[0])))
        return [[indices[mask, 1:], values[mask]] for mask in masks]
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor.numpy()
    items = tensor.flat_values.numpy().tolist()  # `to_list` would run an op for each inner list
    return nested_lists(items, [splits.numpy() for splits in tensor.nested_row_splits])


def _same(a: Any, b: Any, tolerance: float) -> bool:
    are_lists = isinstance(a, list) and isinstance(b, list)
    if are_lists and any(isinstance(item, list | np.ndarray) for item in a[:1] + b[:1]):
        return len(a) == len(b) and all(_same(x, y, tolerance) for x, y in zip(a, b, strict=True))
    a, b = _as_array(a), _as_array(b)
    if a.shape != b.shape:
        return False
    if a.dtype.kind == b.dtype.kind == "f":
        return bool(np.allclose(a, b, tolerance, tolerance, equal_nan=True))
    return bool((a == b).all())


def _as_array(value: Any) -> np.ndarray:
    """Left to itself, NumPy would pad each string of a list to the longest."""
    has_strings = isinstance(value, list) and value and isinstance(value[0], bytes)
    return np.asarray(value, object if has_strings else None)


def _shown(value: Any, other: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 8 and value.shape == np.shape(other):
        index = np.argwhere(value != other)[0]
        return f"{value[tuple(index)]} at {index.tolist()}"
    return str(value.tolist() if hasattr(value, "tolist") else value)[:80]
