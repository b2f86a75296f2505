"""What the steps that are to be fitted see of a batch.

To fit `z_score` after `log1p`, the scan applies `log1p` to each distinct value once, and weights
it by its count. To count a text's words, it applies `lower` and `tokenize` to each distinct part
between its spaces. It uses the same TensorFlow ops as the graph.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns.arrays import Distinct, is_encoded, list_parts, parents_of, plain, to_bool_array
from ....columns.tensors import from_tensor
from ....schemas.graph import FOLDS, Step, walk
from ....schemas.value_type import ValueType
from ....summaries.summary import Observed
from ....summaries.tokens import Counts, TokenCounts
from ....transforms.evaluation import Evaluation, check_takes, function_outputs
from ....transforms.fitted import FittedSteps
from ....transforms.history.reductions import coverage
from ....transforms.ops.registry import is_built_in
from ....transforms.raw import raw_tensors, rows_per_call
from ....transforms.saved import SavedTransform
from ....transforms.values import Values
from ..parsed import ParsedBatch

_WIDER = {pa.float32(): pa.float64(), pa.large_string(): pa.large_binary()}


@dataclass(frozen=True)
class _Computed:
    values: pa.Array
    present: np.ndarray
    owners: np.ndarray | None = None
    """For the items of lists, the row of each."""
    cardinality: int | None = None


class Observer:
    def __init__(
        self,
        batch: ParsedBatch,
        schema: Mapping[str, ValueType],
        fitted: FittedSteps,
        function: SavedTransform | None,
    ) -> None:
        self._batch, self._fitted, self._function = batch, fitted, function
        self._schema = {**schema, FOLDS: ValueType("int")}
        # "" and NaN say what is missing, which spares the making of a sparse tensor.
        self._dense_schema = {
            name: kind if kind.is_integer else replace(kind, optional=False)
            for name, kind in self._schema.items()
        }
        self._counted: dict[str, tuple[pa.Array, np.ndarray]] = {}

    def counted(self, name: str) -> tuple[pa.Array, np.ndarray]:
        """A column's distinct values and their counts. Lists and images count once each."""
        if not is_encoded(column := self._batch.columns[name]):
            return column, np.ones(len(column), np.int64)
        if name not in self._counted:
            values, _, counts = Distinct.of(column)
            self._counted[name] = values, counts
        return self._counted[name]

    def inputs_of(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Observed]]:
        """Steps on the same columns share the work of the steps before them."""
        groups: dict[tuple[tuple[str, ...], bool], list[Step]] = {}
        for step in steps:
            read = [name for given in step.fit_inputs for name in given.columns]
            read += [FOLDS] * any(FOLDS in given.sources for given in step.fit_inputs)
            groups.setdefault((tuple(dict.fromkeys(read)), _counts_words(step)), []).append(step)
        for (names, counts_words), group in groups.items():
            if len(names) == 1:
                values, weights = self.counted(names[0])
                if counts_words:
                    values, weights = _between_spaces(values, weights)
                columns = {names[0]: values}
            else:
                columns = {name: self._column(name) for name in names}
                weights = np.ones(len(self._batch), np.int64)
            computed = self._computed(group, columns)
            for step in group:
                inputs = [computed[given.key] for given in step.fit_inputs]
                observed = _observed(inputs, weights, bool(step.op and step.op.observes_missing))
                has_bytes = any(given.type.base == "bytes" for given in step.inputs)
                yield step, replace(observed, has_bytes=has_bytes)

    def _column(self, name: str) -> pa.Array:
        batch = self._batch
        return pa.array(batch.fold_hashes) if name == FOLDS else plain(batch.columns[name])

    def _computed(self, group: list[Step], columns: dict[str, pa.Array]) -> dict[str, _Computed]:
        """The inputs of these steps, by key."""
        steps = {given.key: given for step in group for given in step.fit_inputs}
        direct = {key: step for key, step in steps.items() if _only_fills(step)}
        results = {
            key: self._filled(step, columns[step.sources[0]]) for key, step in direct.items()
        }
        parts: dict[str, list[_Computed]] = {key: [] for key in steps if key not in direct}
        size, rows = rows_per_call(columns, self._schema), len(next(iter(columns.values())))
        needs_function = any(step.needs_function for step in steps.values())
        for start in range(0, rows if parts else 0, size):
            some = {name: array.slice(start, size) for name, array in columns.items()}
            raw = raw_tensors(some, self._schema if needs_function else self._dense_schema)
            if self._function and needs_function:
                raw |= function_outputs(self._function(raw))
            evaluation = Evaluation(raw, self._fitted)
            for key, so_far in parts.items():
                so_far.append(_in_arrow(steps[key], evaluation.values(steps[key]), start))
            for step in (step for step in group if step.inputs[0].op):
                check_takes(step, step.inputs[0], evaluation.values(step.inputs[0]))
        return results | {key: _joined(so_far) for key, so_far in parts.items()}

    def _filled(self, step: Step, column: pa.Array) -> _Computed:
        """Only a missing value needs TensorFlow, and just once."""

        def of_missing() -> _Computed:
            raw = raw_tensors({step.sources[0]: pa.nulls(1, column.type)}, self._schema)
            return _in_arrow(step, Evaluation(raw, self._fitted).values(step), 0)

        values = column.cast(_WIDER.get(column.type, column.type))
        if step.op and values.null_count:
            fill = self._fitted[step.key].once("of a missing value", of_missing)
            values = values.fill_null(fill.values[0]) if fill.present[0] else values
        return _Computed(values, to_bool_array(values.is_valid()))


def observed_in_windows(step: Step, evaluation: Evaluation, is_train: np.ndarray) -> Observed:
    """For a step on a window's items. An event counts once for each row of train that sees it."""
    given = step.inputs[0]
    x = evaluation.windowed(given)
    if x.windows and x.windows.offsets is None:
        seen_by = coverage(*x.bounds, is_train.astype(np.int64), len(x.flat)).numpy()
    else:
        x = x.as_lists()
        seen_by = np.repeat(is_train.astype(np.int64), np.diff(x.splits[0]))
    items, seen = _in_arrow(given, replace(x, splits=()), 0), seen_by > 0
    items = replace(items, values=items.values.filter(seen), present=items.present[seen])
    observed = _observed([items], seen_by[seen], bool(step.op and step.op.observes_missing))
    return replace(observed, rows=int(is_train.sum()), has_bytes=given.type.base == "bytes")


def _counts_words(step: Step) -> bool:
    """Whether it is fitted on the counts of a text's words, whichever rows they are in."""
    if not (step.op and step.inputs[0].type.depth) or len(step.fit_inputs) > 1:
        return False
    source, *steps = walk(step.inputs)
    is_text = source.type.base == "string" and not (source.type.depth or source.needs_function)
    by_word = all(each.op and each.op.works_by_word for each in steps)
    return is_text and by_word and type(step.op.summary()) is TokenCounts


def _between_spaces(texts: pa.Array, weights: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct parts of the texts, and their counts. They are far fewer than the words."""
    offsets, parts = list_parts(pc.split_pattern(texts.fill_null(""), " "))
    counts = Counts(parts, np.repeat(weights, np.diff(offsets))).summed()
    return counts.tokens, counts.counts


def _only_fills(step: Step) -> bool:
    """Whether it is a column of single values, with nothing changed but the missing ones."""
    if step.op is None:
        return not (step.type.depth or step.stands_for)
    given = step.inputs[0]
    is_fill = step.op.missing_becomes == "fill" and is_built_in(type(step.op))
    keeps_type = step.type.base == given.type.base != "bool"  # a bool's ids need their cardinality
    return is_fill and keeps_type and _only_fills(given)


def _in_arrow(step: Step, x: Values, first_row: int) -> _Computed:
    flat = from_tensor(x.flat)
    values = pa.array(flat)
    if x.flat.shape.rank == 2:
        values = pa.FixedSizeListArray.from_arrays(values, x.flat.shape[1])
    present = np.ones(len(values), bool) if x.missing is None else ~x.missing.numpy()
    if step.op and step.op.rejects_rows():
        present &= np.asarray(flat) >= 0
    owners = None
    for splits in x.splits:
        parents = parents_of(splits.numpy())
        owners = parents + first_row if owners is None else owners[parents]
    return _Computed(values, present, owners, x.cardinality)


def _joined(parts: list[_Computed]) -> _Computed:
    owners = [part.owners for part in parts if part.owners is not None]
    return _Computed(
        pa.concat_arrays([part.values for part in parts]),
        np.concatenate([part.present for part in parts]),
        np.concatenate(owners) if owners else None,
        parts[0].cardinality,
    )


def _observed(inputs: list[_Computed], weights: np.ndarray, with_missing: bool) -> Observed:
    """The first input's values that are present, each with its row's weight and other inputs."""
    first, rows = inputs[0], int(weights.sum())
    values, owners = first.values, first.owners
    others = [pc.if_else(given.present, given.values, None) for given in inputs[1:]]
    if owners is not None:
        weights, others = weights[owners], [other.take(owners) for other in others]
    if with_missing:
        values = pc.if_else(first.present, values, None)
    elif not first.present.all():
        values, weights = values.filter(first.present), weights[first.present]
        others = [other.filter(first.present) for other in others]
        owners = None if owners is None else owners[first.present]
    return Observed(values, weights, rows, owners, tuple(others), inputs[-1].cardinality)
