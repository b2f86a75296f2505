"""What the steps that are to be fitted see of a batch.

To fit `z_score` after `log1p`, the scan applies `log1p` to each distinct value once, and weights
it by its count. It uses the same TensorFlow ops as the graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns.arrays import parents_of, to_bool_array
from ...schemas.graph import Step
from ...schemas.value_type import ValueType
from ...summaries.summary import Observed
from ...transforms.evaluation import Evaluation
from ...transforms.fitted import FittedSteps
from ...transforms.raw import from_tensor, raw_tensors, rows_per_call
from ...transforms.values import Values
from ..rows.batch import Batch

_WIDER = {pa.float32(): pa.float64(), pa.large_string(): pa.large_binary()}


@dataclass(frozen=True)
class _Computed:
    values: pa.Array
    present: np.ndarray
    owners: np.ndarray | None = None
    """For the items of lists, the row of each."""


class Observer:
    def __init__(self, batch: Batch, schema: Mapping[str, ValueType], fitted: FittedSteps) -> None:
        self._batch, self._schema, self._fitted = batch, schema, fitted
        self._counted: dict[str, tuple[pa.Array, np.ndarray]] = {}

    def counted(self, name: str) -> tuple[pa.Array, np.ndarray]:
        """A column's distinct values and their counts. Lists and images count once each."""
        column, kind = self._batch.columns[name], self._schema[name]
        if kind.depth or kind.base == "image":
            return column, np.ones(len(column), np.int64)
        if name not in self._counted:
            counts = pc.value_counts(column)
            self._counted[name] = counts.field(0), counts.field(1).to_numpy()
        return self._counted[name]

    def inputs_of(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Observed]]:
        """Steps on the same columns share the work of the steps before them."""
        groups: dict[tuple[str, ...], list[Step]] = {}
        for step in steps:
            groups.setdefault(step.columns, []).append(step)
        for names, group in groups.items():
            columns = {name: self._batch.columns[name] for name in names}
            weights = np.ones(len(self._batch), np.int64) if len(names) > 1 else None
            if weights is None:
                columns[names[0]], weights = self.counted(names[0])
            computed = self._computed({s.key: s for step in group for s in step.inputs}, columns)
            for step in group:
                yield step, _observed([computed[given.key] for given in step.inputs], weights)

    def _computed(
        self, steps: dict[str, Step], columns: dict[str, pa.Array]
    ) -> dict[str, _Computed]:
        results: dict[str, _Computed] = {}
        parts: dict[str, list[_Computed]] = {}
        for key, step in steps.items():
            if step.op or step.type.depth:
                parts[key] = []
            else:  # nothing to compute, so no TensorFlow
                values = columns[step.columns[0]]
                values = values.cast(_WIDER.get(values.type, values.type))
                results[key] = _Computed(values, to_bool_array(values.is_valid()))
        size, rows = rows_per_call(columns, self._schema), len(next(iter(columns.values())))
        for start in range(0, rows if parts else 0, size):
            raw = raw_tensors({n: a.slice(start, size) for n, a in columns.items()}, self._schema)
            evaluation = Evaluation(raw, self._fitted)
            for key, so_far in parts.items():
                so_far.append(_in_arrow(evaluation.values(steps[key]), start))
        return results | {key: _joined(so_far) for key, so_far in parts.items()}


def _in_arrow(x: Values, first_row: int) -> _Computed:
    flat = from_tensor(x.flat)
    values = pa.array(flat) if isinstance(flat, np.ndarray) else flat
    if x.flat.shape.rank == 2:
        values = pa.FixedSizeListArray.from_arrays(values, x.flat.shape[1])
    present = np.ones(len(values), bool) if x.missing is None else ~x.missing.numpy()
    owners = None
    for splits in x.splits:
        parents = parents_of(splits.numpy())
        owners = parents + first_row if owners is None else owners[parents]
    return _Computed(values, present, owners)


def _joined(parts: list[_Computed]) -> _Computed:
    owners = [part.owners for part in parts if part.owners is not None]
    return _Computed(
        pa.concat_arrays([part.values for part in parts]),
        np.concatenate([part.present for part in parts]),
        np.concatenate(owners) if owners else None,
    )


def _observed(inputs: list[_Computed], weights: np.ndarray) -> Observed:
    """The first input's values that are present, each with its row's weight and other inputs."""
    first, rows = inputs[0], int(weights.sum())
    values, owners = first.values, first.owners
    others = [pc.if_else(given.present, given.values, None) for given in inputs[1:]]
    if owners is not None:
        weights, others = weights[owners], [other.take(owners) for other in others]
    if not first.present.all():
        values, weights = values.filter(first.present), weights[first.present]
        others = [other.filter(first.present) for other in others]
        owners = None if owners is None else owners[first.present]
    return Observed(values, weights, rows, owners, tuple(others))
