"""From typed rows to their features, or to rejects. Every entrance calls the graph through this."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.arrays import Distinct, any_item, is_encoded, offsets_of, plain, to_bool_array
from ..columns.tfrecord import Field
from ..schemas.errors import JobError, quoted
from ..schemas.lazy import Tensor, tf
from ..schemas.manifest import FeatureSpec
from ..transforms.faults.gaps import LOST
from ..transforms.fitted_graph import FittedGraph
from ..transforms.images import SIZE_SUFFIX
from ..transforms.ops.registry import built_in_ops, is_made_by_ops, restore
from ..transforms.raw import raw_tensors, rows_per_call
from ..transforms.records import to_fields
from .batch import Batch, Rows, constant_reason, run_rejecting_failures
from .checks.labels import LabelCheck
from .ledger import NOT_FINITE, Ledger, RowWarning

_MOST_VALUES = 8 << 20


@dataclass
class Computed:
    """What one call of the graph gave, in the form that each caller needs."""

    graph: FittedGraph
    rows: int
    outputs: dict[str, Tensor]
    """As the records hold them."""
    in_folds: Collection[str]
    """The features that have a row's out-of-fold value."""
    raw: dict[str, Tensor]
    """What the graph got."""
    distinct_columns: dict[str, Distinct]
    """Of the columns of which it got each value once."""
    distinct: dict[str, Distinct] = field(default_factory=dict)
    """For a feature that was computed on the distinct values of its column, those."""
    present: dict[str, np.ndarray] = field(default_factory=dict)
    """For an optional key, which of its outputs are values."""
    _fields: dict[str, dict[str, Field]] = field(default_factory=dict)

    def fields(self, name: str, start: int, end: int) -> dict[str, Field]:
        """A feature's fields in the records of these rows."""
        distinct = self.distinct.get(name)
        return {
            key: own.take(distinct.indexes[start:end]) if distinct else own.slice(start, end)
            for key, own in self._whole(name).items()
        }

    def counted(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Of each feature that is a number for each distinct value: those, and their rows."""
        specs = self.graph.features
        return {
            name: (self._whole(name)[name].values, own.counts)
            for name, own in self.distinct.items()
            if not specs[name].shape and specs[name].dtype != "string" and not specs[name].optional
        }

    def _whole(self, name: str) -> dict[str, Field]:
        if name not in self._fields:
            count = len(self.distinct[name].values) if name in self.distinct else self.rows
            self._fields |= to_fields(self.outputs, {name: self.graph.features[name]}, count)
            if (present := self.present.get(name)) is not None:
                values = self._fields[name][name].values.take(np.flatnonzero(present))
                self._fields[name][name] = Field(values, offsets_of(present), optional=True)
        return self._fields[name]

    def as_batch(self, name: str) -> Any:
        """A feature as a model gets it: a padded array, or lists if its length varies."""
        spec = self.graph.features[name]
        if spec.layout == "image" and not self.rows:  # its graph needs an image to tell the size
            return np.zeros([0, *(size or 0 for size in spec.shape)], np.float32)
        tensor = self.graph.model_inputs(self.outputs, [name])[name]
        if isinstance(tensor, tf.RaggedTensor):
            return tensor.to_list()
        is_sparse = isinstance(tensor, tf.SparseTensor)
        return np.asarray(tf.sparse.to_dense(tf.sparse.reorder(tensor)) if is_sparse else tensor)

    def by_row(self, name: str) -> Any:
        """The same, but each row has its own size, with none of its batch's padding."""
        spec, values = self.graph.features[name], self.as_batch(name)
        if spec.optional:
            return np.where(self.present[name], values, None)
        if None not in spec.shape or spec.layout not in ("image", "sparse"):
            return values
        if spec.layout == "image":
            sizes = self.outputs[name + SIZE_SUFFIX].numpy()
            return [row[:h, :w].copy() for row, (h, w) in zip(values, sizes, strict=True)]
        indices = self.outputs[name].indices.numpy()
        sizes = np.zeros((self.rows, len(spec.shape)), np.int64)
        np.maximum.at(sizes, indices[:, 0], indices[:, 1:] + 1)
        sizes = np.maximum(sizes, [size or 0 for size in spec.shape])
        return [row[tuple(map(slice, own))] for row, own in zip(values, sizes, strict=True)]


@dataclass
class Gaps:
    unfilled: list[RowWarning] = field(default_factory=list)
    lost: dict[str, int] = field(default_factory=dict)
    """By feature, in how many rows an op gave no value, whether or not another filled it in."""


def joined(parts: Sequence[Any]) -> Any:
    """The rows of several batches. Arrays are padded to the widest, with 0 or ""."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], list):
        return [row for part in parts for row in part]
    shape = [sum(map(len, parts)), *np.max([part.shape for part in parts], 0)[1:]]
    whole, start = np.full(shape, b"" if parts[0].dtype == object else 0, parts[0].dtype), 0
    for part in parts:
        whole[(slice(start, start + len(part)), *map(slice, part.shape[1:]))] = part
        start += len(part)
    return whole


class Featurizer:
    """What a row gives never depends on the other rows of its batch. Threads may share one."""

    def __init__(
        self, graph: FittedGraph, checks_labels: bool = True, checked: Iterable[Sequence[str]] = ()
    ) -> None:
        """`checked` has the columns of each check in the graph, if some columns come encoded."""
        self.graph = graph
        self._label_checks = [
            LabelCheck(name, spec.columns, list(map(restore, spec.ops)), graph.schema, states)
            for name, states in (graph.label_checks if checks_labels else {}).items()
            if (spec := graph.features.get(name))
        ]
        specs = graph.features.values()
        self.most_rows = max(1, _MOST_VALUES // max(1, sum(spec.dense_width for spec in specs)))
        together = [*(spec.columns for spec in specs), *checked]
        beside_others = {c for own in together if len(own) > 1 for c in own}
        self._read_alone = set() if graph.has_function else graph.schema.keys() - beside_others

    def featurized(
        self, batch: Rows, names: Collection[str], ledger: Ledger
    ) -> Iterator[tuple[Rows, Computed]]:
        """The rows that have these features, in calls that fit in memory.

        A dictionary-encoded column goes through the graph once for each distinct value, unless
        a feature reads it beside another column.
        """
        columns = {n: a if n in self._read_alone else plain(a) for n, a in batch.columns.items()}
        size = min(self.most_rows, rows_per_call(columns, self.graph.schema))
        image = next((n for n in columns if self.graph.schema[n].base == "image"), None)
        for some in replace(batch, columns=columns).slices(size):
            for check in (check for check in self._label_checks if check.name in names):
                some = check.good_rows(some, ledger, image)
            while len(some) or not len(batch):
                some, computed = run_rejecting_failures(
                    some,
                    lambda rows: self.computed(rows.columns, names, rows.fold_hashes),
                    ledger,
                    image,
                )
                if computed is None:
                    break
                finite = self._with_finite_outputs(some, computed, names, ledger)
                if len(finite) == len(some):
                    yield some, computed
                    break
                some = finite

    def computed(
        self,
        columns: Mapping[str, pa.Array],
        names: Collection[str],
        fold_hashes: np.ndarray | None = None,
    ) -> Computed:
        """One call, with no row rejected. With `fold_hashes`, as train's records have them."""
        graph, rows = self.graph, len(next(iter(columns.values())))
        needed = {column for name in names for column in graph.features[name].columns}
        distinct = {name: Distinct.of(a) for name, a in columns.items() if is_encoded(a)}
        given = {
            name: distinct[name].values if name in distinct else array
            for name, array in columns.items()
            if name in needed or graph.schema[name].base != "image"
        }
        raw = raw_tensors(given, graph.schema)
        outputs, folded = graph(raw) if raw else {}, {}
        if fold_hashes is not None:
            decoded = {name: plain(columns[name]) for name in graph.fold_columns & distinct.keys()}
            folded = graph.in_folds(raw | raw_tensors(decoded, graph.schema), fold_hashes)
        result = Computed(graph, rows, outputs | folded, folded.keys(), raw, distinct)
        for name in (name for name in names if name not in folded):
            spec = graph.features[name]
            if own := distinct.get(spec.columns[0]) if spec.columns else None:
                result.distinct[name] = own
            if spec.optional:
                result.present[name] = to_bool_array(given[spec.columns[0]].is_valid())
            _check_row_count(name, spec, outputs[name], len(own.values) if own else rows)
        return result

    def gaps(self, batch: Batch, computed: Computed) -> Gaps:
        """In what `featurized` gives, the rows in which a feature has lost its value."""
        gaps, wanted = Gaps(), self.graph.gap_columns
        if not (wanted and wanted <= batch.columns.keys()):
            return gaps
        images = {name: batch.columns[name] for name in wanted - computed.raw.keys()}
        found = self.graph.gaps(computed.raw | raw_tensors(images, self.graph.schema))
        for name in sorted(found):  # a loaded function's results come in no fixed order
            own = computed.distinct_columns.get(self.graph.features[name].columns[0])
            for op, mask in ((op, found[name][op].numpy()) for op in sorted(found[name])):
                rows = np.flatnonzero(mask[own.indexes] if own and mask.any() else mask)
                if op == LOST:
                    gaps.lost[name] = len(rows)
                elif len(rows):
                    about = f"in which feature {quoted(name)} has no value"
                    fix = str(built_in_ops()[op].gap_fix)
                    gaps.unfilled.append(RowWarning(about, len(rows), batch.place(rows[0]), fix))
        return gaps

    def _with_finite_outputs(
        self, batch: Rows, computed: Computed, names: Collection[str], ledger: Ledger
    ) -> Rows:
        for name in (name for name in names if self.graph.features[name].may_be_nan):
            own = next(iter(computed.fields(name, 0, len(batch)).values()))
            if (bad := any_item(~np.isfinite(own.values), own.row_offsets(len(batch)))).any():
                reason = constant_reason(not_finite_reason(name))
                return batch.without(bad, ledger, NOT_FINITE, None, reason)
        return batch


def not_finite_reason(feature: str) -> str:
    return f"preprocessing_fn gives NaN or infinity for {quoted(feature)}"


def _check_row_count(name: str, spec: FeatureSpec, tensor: Tensor, rows: int) -> None:
    if isinstance(tensor, tf.SparseTensor) or (is_made_by_ops(spec) and not spec.has_plugin):
        return
    if tensor.shape[0] != rows:
        maker = "plug-in" if spec.has_plugin else "preprocessing_fn"
        raise JobError(
            f"Feature {quoted(name)} has {tensor.shape[0]} rows for {rows} rows of input. "
            f"Make the {maker} keep a row per row."
        )
