"""Traces a preprocessing_fn again with its analyzers' results: for a pass, or to save it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ...schemas.errors import JobError
from ...schemas.manifest import ColumnSpec
from ..cleaning import cleaned
from ..failures import readable_failures
from ..lazy import Tensor, tf
from ..raw import packed, raw_signature, raw_tensors, rows_per_call, unpacked
from ..traced import TracedTransform
from ..user_code.function import UserFunction
from . import tft_internals
from .analyzer import Analyzer, Column
from .combined import CombinedByKey
from .dataflow import Dependencies, ancestors, components
from .survey import WATCH, Survey, watched
from .tft_internals import TracedAnalyzer
from .traps import Watch

_MOST_ROWS = 32_768
_MOST_ROWS_ADDED_IN_TURN = 8192
"""A sum by key or by position adds row after row in float32, so a larger batch costs precision."""
_MOST_VALUES = 8 << 20


@dataclass(frozen=True)
class Fitting:
    function: UserFunction
    survey: Survey
    columns: Mapping[str, ColumnSpec]
    fitted: Mapping[str, Mapping[str, Any]]
    """By key, what each analyzer's `fit` has given so far, with a local path for a file."""

    @property
    def schema(self) -> dict[str, Any]:
        return {name: column.kind for name, column in self.columns.items()}

    def save(self, scratch: str, folder: str) -> TracedTransform:
        """tf.Transform writes the graph and its schema."""
        with self.function.errors_explained():
            saved = tft_internals.save(
                lambda raw: self._traced(raw, cleaned(raw, self.columns))[0],
                *self._given(scratch),
                folder,
            )
        return TracedTransform(saved)

    def pruned(
        self, fetch: Callable[[list[TracedAnalyzer], Dependencies], Any], scratch: str
    ) -> Any:
        """For a scan, whose readers have cleaned the columns."""
        with self.function.errors_explained():
            return tft_internals.pruned(
                lambda raw: fetch(*self._traced(raw, raw)[1:]), *self._given(scratch)
            )

    def _given(self, scratch: str) -> tuple[dict[str, Any], dict[str, Tensor], str]:
        results = {
            name: tf.constant(self.fitted[result.analyzer][result.key], result.dtype)
            for name, result in self.survey.results.items()
            if result.analyzer in self.fitted
        }
        return raw_signature(self.schema), results, scratch

    def _traced(
        self, raw: dict[str, Any], clean: dict[str, Any]
    ) -> tuple[Any, list[TracedAnalyzer], Dependencies]:
        """Results go by the order of the calls, so that must be the order of the first trace."""
        outputs = self.function(clean, self.schema)
        graph = tf.compat.v1.get_default_graph()
        analyzers, dependencies = tft_internals.analyzers_in(graph), Dependencies(graph, raw)
        columns = {each.key: dependencies.columns(each.inputs) for each in analyzers}
        if columns != self.survey.columns:
            raise JobError(
                f"{self.function}: the function calls its analyzers in another order each time, "
                "as a loop over a set does. Loop over a list, or over sorted(...)."
            )
        return outputs, analyzers, dependencies


class Phase:
    """The part of the function's graph that gives the inputs of one pass's analyzers."""

    def __init__(self, fitting: Fitting, number: int, scratch: str) -> None:
        self._analyzers, self._schema = fitting.survey.in_phase(number), fitting.schema
        self._module = fitting.pruned(self._inputs, scratch)  # it keeps the lookup tables alive
        whole = self._module.pruned
        ops = set(ancestors(whole.outputs))
        inputs = tf.nest.pack_sequence_as(
            specs := whole.structured_input_signature[0][0],
            whole.inputs[: len(components(specs))],
            expand_composites=True,
        )
        self._names = [n for n, x in inputs.items() if ops & {t.op for t in components(x)}]
        self._unused: dict[str, Any] | None = None
        shapes = (t.shape[1:] for op in ops for t in op.outputs if t.shape.rank and not t.shape[0])
        width = max((math.prod(size or 1 for size in shape) for shape in shapes), default=1)
        most = _MOST_ROWS
        if any(map(_adds_in_turn, self._analyzers.values())):
            most = _MOST_ROWS_ADDED_IN_TURN
        self._rows = max(1, min(most, _MOST_VALUES // width))

    def _inputs(self, traced: list[TracedAnalyzer], dependencies: Dependencies) -> Any:
        inputs = {}
        for each in traced:
            if each.key in self._analyzers:
                inputs[each.key] = each.unfiltered_inputs(list(ancestors(each.inputs, each.scope)))
            if each.key + WATCH in self._analyzers:
                inputs[each.key + WATCH] = watched(each, dependencies)
        return tf.nest.map_structure(
            lambda x: packed(x) if x.dtype == tf.string else x,
            {key: list(tensors) for key, tensors in inputs.items()},
        )

    def rows_per_call(self, columns: Mapping[str, pa.Array]) -> int:
        needed = {name: columns[name] for name in self._names}
        return min(self._rows, rows_per_call(needed, self._schema)) if needed else self._rows

    def summaries(self, columns: Mapping[str, pa.Array]) -> dict[str, Any]:
        """By the analyzer's key."""
        if self._unused is None:  # the graph takes them, but reads none
            empty = {name: columns[name][:0] for name in self._schema.keys() - self._names}
            self._unused = raw_tensors(empty, self._schema)
        raw = raw_tensors({name: columns[name] for name in self._names}, self._schema)
        with readable_failures():
            inputs = self._module.pruned(raw | self._unused)
        return {
            key: analyzer.summarize(list(map(_column, inputs[key])))
            for key, analyzer in self._analyzers.items()
        }


def _adds_in_turn(analyzer: Analyzer[Any]) -> bool:
    is_elementwise = isinstance(analyzer, Watch) and analyzer.is_elementwise
    return is_elementwise or isinstance(analyzer, CombinedByKey)


def _column(fetched: Tensor | tuple[Tensor, Tensor]) -> Column:
    return unpacked(*fetched) if isinstance(fetched, tuple) else fetched.numpy()[...]
