"""Traces a preprocessing_fn with its analyzers' results, saves it, and describes its outputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2

from ...columns.tensors import packed, unpacked
from ...schemas.errors import JobError
from ...schemas.lazy import Tensor, tf, tft
from ...schemas.manifest import ASSETS, ColumnSpec, FeatureSpec, FittedOp
from ...storage.location import Location
from ..fitted import Fitted
from ..ops.bucketize import FunctionBuckets
from ..ops.common.token_files import read_tokens, tokens_of
from ..ops.registry import saved_op
from ..ops.vocabulary import PREVIEW_TOKENS, FunctionVocabulary, first_tokens
from ..raw import cleaned, narrowed, raw_signature, raw_tensors, rows_per_call
from ..saved import TracedTransform, readable_failures
from ..user_code.function import UserFunction
from . import tft_internals
from .analyzer import Analyzer, Column, InputCheck
from .combined import CombinedByKey
from .survey import INPUT_CHECK, Dependencies, Ids, Survey, ancestors, checked_inputs, components
from .tft_internals import TracedAnalyzer

_MOST_ROWS = 32_768
_MOST_ROWS_ADDED_IN_TURN = 8192
"""A sum by key or by position adds row after row in float32, so a larger batch costs precision."""
_MOST_VALUES = 8 << 20
Analyzed = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class FunctionTracer:
    function: UserFunction
    survey: Survey
    columns: Mapping[str, ColumnSpec]
    fitted: Mapping[str, Mapping[str, Any]]
    """By key, what each analyzer's `fit` has given so far, with a local path for a file."""

    @property
    def schema(self) -> dict[str, Any]:
        return narrowed({name: column.kind for name, column in self.columns.items()})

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

    def __init__(self, tracer: FunctionTracer, number: int, scratch: str) -> None:
        self._analyzers, self._schema = tracer.survey.in_phase(number), tracer.schema
        self._module = tracer.pruned(self._inputs, scratch)  # it keeps the lookup tables alive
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
            if each.key + INPUT_CHECK in self._analyzers:
                inputs[each.key + INPUT_CHECK] = checked_inputs(each, dependencies)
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
    is_elementwise = isinstance(analyzer, InputCheck) and analyzer.is_elementwise
    return is_elementwise or isinstance(analyzer, CombinedByKey)


def _column(fetched: Tensor | tuple[Tensor, Tensor]) -> Column:
    return unpacked(*fetched) if isinstance(fetched, tuple) else fetched.numpy()[...]


def describe_outputs(
    folder: Location, graph: TracedTransform, survey: Survey, analyzed: Analyzed
) -> dict[str, FeatureSpec]:
    """`analyzed` has what our own merge fitted, by the analyzer's key."""
    output, columns = tft.TFTransformOutput(folder.path), graph.columns_by_output()
    features = {}
    for name, parsed in output.transformed_feature_spec().items():
        spec = _spec(graph.output_specs()[name], parsed, columns[name])
        domain = output.transformed_domains().get(name)
        if isinstance(domain, schema_pb2.IntDomain) and domain.HasField("max") and domain.min <= 0:
            spec = replace(spec, cardinality=domain.max + 1)
            if ids := survey.ids.get(name):
                spec = replace(spec, ops=(_op(ids, domain.max + 1, analyzed, folder / ASSETS),))
        features[name] = spec
    return features


def _spec(tensor: Any, parsed: Any, columns: tuple[str, ...]) -> FeatureSpec:
    dtype = tensor.dtype.name
    if isinstance(parsed, tf.io.VarLenFeature):
        return FeatureSpec(dtype, (None,), "list", columns)
    if isinstance(parsed, tf.io.SparseFeature):
        sizes = tuple(None if size < 0 else size for size in parsed.size)
        return FeatureSpec(dtype, sizes, "sparse", columns)
    is_dense = isinstance(parsed, tf.io.FixedLenFeature)
    return FeatureSpec(dtype, tuple(tensor.shape[1:]), "dense" if is_dense else "ragged", columns)


def _op(ids: Ids, cardinality: int, analyzed: Analyzed, assets: Location) -> FittedOp:
    found = analyzed.get(ids.result.analyzer, {}) if ids.result else {}
    if ids.file is None:
        boundaries = np.ravel(found.get(ids.result.key, []) if ids.result else [])
        is_known = len(boundaries) == cardinality - 1 and np.isfinite(boundaries).all()
        fitted: dict[str, Any] = {"boundaries": boundaries.tolist()} if is_known else {}
        return saved_op("", FunctionBuckets(), fitted, False)
    fitted = {"file": ids.file.name, "has_counts": ids.file.has_counts, "ints": ids.file.of_ints}
    size = len(read_tokens(assets / ids.file.name))
    first = tokens_of(Fitted(fitted, assets), range(min(size, PREVIEW_TOKENS)))
    fitted |= {"size": size, "first_tokens": first_tokens(first)}
    fitted["reserved_tokens"] = len(ids.file.reserved)
    fitted |= {key: found[key] for key in ("distinct", "expected_oov_rise") if key in found}
    fitted["oov_buckets"] = cardinality - size if ids.default is None else 0
    if ids.default is not None and 0 <= ids.default < size:
        is_reserved = ids.default < len(ids.file.reserved)
        fitted |= {"oov_id": ids.default} if is_reserved else {"hides_oov": True}
    return saved_op("", FunctionVocabulary(), fitted, False)
