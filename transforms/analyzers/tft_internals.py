"""Every part of tf.Transform that skewless uses and that is not public.

While a preprocessing_fn is traced, each result of an analyzer is a stand-in tensor. tf.Transform
records it with a chain of nodes that starts at the analyzer's input tensors. Traced again with
values for those tensors' names, the function gets the values in their place.
"""

import functools
import itertools
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schemas.lazy import LazyModule, Tensor, tf, tft
from ...schemas.manifest import GRAPH, TRANSFORMED_METADATA
from ..ops.common.token_files import RECORDS_SUFFIX
from .analyzer import Analyzer, Call, Vocabulary, VocabularyFile
from .combined import Combined, CombinedByKey, QuantilesByKey

_analyzers: Any = LazyModule("tensorflow_transform.analyzers")
_annotators: Any = LazyModule("tensorflow_transform.annotators")
_beam_analyzers: Any = LazyModule("tensorflow_transform.beam.analyzer_impls")
_context: Any = LazyModule("tensorflow_transform.graph_context")
_helper: Any = LazyModule("tensorflow_transform.impl_helper")
_inference: Any = LazyModule("tensorflow_transform.schema_inference")
_metadata_io: Any = LazyModule("tensorflow_transform.tf_metadata.metadata_io")
_nodes: Any = LazyModule("tensorflow_transform.analyzer_nodes")
_saving: Any = LazyModule("tensorflow_transform.saved.saved_transform_io_v2")
_schema_utils: Any = LazyModule("tensorflow_transform.tf_metadata.schema_utils")
_tf_utils: Any = LazyModule("tensorflow_transform.tf_utils")
_tf2_utils: Any = LazyModule("tensorflow_transform.tf2_utils")

_TRACING = threading.Lock()
"""tf.Transform keeps the state of a trace in a global."""
_STAND_IN_SCOPE = "temporary_analyzer_output"
_COMBINERS = {
    "NumPyCombiner",
    "WeightedMeanAndVarCombiner",
    "_LMomentsCombiner",
    "QuantilesCombiner",
    "CovarianceCombiner",
    "PCACombiner",
}

Function = Callable[[dict[str, Any]], Any]


def trace(function: Function, specs: Mapping[str, Any], scratch: str) -> Any:
    """Its graph, with no analyzer computed."""
    with _TRACING:
        return _helper.trace_preprocessing_function(function, dict(specs), False, scratch)[0]


def pruned(
    function: Function, specs: Mapping[str, Any], results: Mapping[str, Tensor], scratch: str
) -> Any:
    """A module whose `pruned` runs only the ops that the function's outputs need."""
    module = tf.Module()
    context = _context.TFGraphContext(module, scratch, dict(results))
    traced = _helper.get_traced_transform_fn(function, dict(specs), context)
    with _TRACING:
        _saving.trace_and_update_module(module, traced, "pruned", strip_control_dependencies=True)
    return module


def save(
    function: Function,
    specs: Mapping[str, Any],
    results: Mapping[str, Tensor],
    scratch: str,
    folder: str,
) -> Any:
    """Writes what `tft_beam.WriteTransformFn` does, and returns the concrete function."""
    results, schema_folder = dict(results), os.path.join(folder, TRANSFORMED_METADATA)
    with _TRACING:
        saved = _helper._trace_and_write_transform_fn(
            os.path.join(folder, GRAPH), function, dict(specs), scratch, results, None, None
        )
        inputs = _tf2_utils.get_structured_inputs_from_func_graph(saved.graph)
        metadata = _helper._trace_and_get_metadata(saved, inputs, function, scratch, results)
    _metadata_io.write_metadata(metadata, schema_folder)
    with open(os.path.join(schema_folder, tft.TFTransformOutput.ASSET_MAP), "w") as file:
        json.dump(_annotators.get_asset_annotations(saved.graph), file)
    return saved


def feature_specs(schema: Any) -> dict[str, Any]:
    """What TFX's Transform parses a schema's features with."""
    return _schema_utils.schema_as_feature_spec(schema).feature_spec


def awaits_results() -> bool:
    """Whether the function that is being traced has called an analyzer that is not computed."""
    return bool(tf.compat.v1.get_collection(_nodes.TENSOR_REPLACEMENTS))


def id_ranges(graph: Any) -> dict[Any, tuple[Tensor, Tensor]]:
    """For the op of each tensor that a mapper gave ids in: the least id and the largest."""
    ranges = _inference._get_tensor_ranges(graph)
    return {_tf_utils.deref_tensor_or_op(ids).op: bounds for ids, bounds in ranges.items()}


@dataclass(frozen=True)
class TracedAnalyzer:
    graph: Any
    inputs: Sequence[Tensor]
    results: list[tuple[Tensor, str]]
    """Each stand-in, and the key under which `Analyzer.fit` gives its value."""
    nodes: dict[str, Any]
    """By the name of their class."""

    @property
    def key(self) -> str:
        """The same in every trace."""
        return self.results[0][0].name

    @property
    def scope(self) -> str:
        """Of the ops that reduce a batch to its inputs."""
        scope = self.key.rpartition(_STAND_IN_SCOPE)[0]
        outer, _, inner = scope.rstrip("/").rpartition("/")
        in_histogram = outer.rpartition("/")[2].startswith("histogram")
        return f"{outer}/" if in_histogram and inner.startswith("count_per_key") else scope

    def call(self, columns: tuple[str, ...]) -> Call:
        """From the stack of the trace: the last line of other code before tf.Transform's."""
        package, frames = os.path.dirname(tft.analyzers.__file__), self.results[0][0].op.traceback
        runs = itertools.groupby(reversed(list(frames)), lambda f: f.filename.startswith(package))
        inside = next(list(run) for is_inside, run in runs if is_inside)
        name = next(f.name for f in reversed(inside) if f.name != "wrapped_fn")
        frame = next(next(runs)[1])
        prefix = "tft.experimental" if hasattr(tft.experimental, name) else "tft"
        return Call(
            f"{os.path.basename(frame.filename)}:{frame.lineno}", f"{prefix}.{name}", columns
        )

    @property
    def _combiner(self) -> Any:
        return next((n.combiner for n in self.nodes.values() if hasattr(n, "combiner")), None)

    @property
    def takes_numbers(self) -> bool:
        return type(self._combiner).__name__ in _COMBINERS

    @property
    def is_elementwise(self) -> bool:
        shape = self._combiner.output_tensor_infos()[0].shape
        if isinstance(self._combiner, _analyzers.QuantilesCombiner):
            return self._combiner._num_features > 1
        return shape is None or len(shape) > 0

    @property
    def measures_spread(self) -> bool:
        is_sum = isinstance(getattr(self._combiner, "_fn", None), functools.partial)
        return not (is_sum or isinstance(self._combiner, _analyzers.CovarianceCombiner))

    @functools.cached_property
    def file(self) -> VocabularyFile | None:
        if not (node := self.nodes.get("VocabularyOrderAndWrite")):
            return None
        is_text, reserved = node.file_format == "text", ()
        if "ExtractVocabularyReservedTokens" in self.nodes:
            reserved = _tf_utils.fetch_vocabulary_reserved_tokens(self.graph, node.vocab_filename)
        return VocabularyFile(
            node.vocab_filename + ("" if is_text else RECORDS_SUFFIX),
            is_text,
            has_counts=node.store_frequency,
            is_shuffled=node.fingerprint_shuffle,
            of_ints=node.input_dtype != tf.string.name,
            reserved=tuple(reserved),
            dummy=_analyzers.get_empy_vocabulary_dummy_value(node.input_dtype)[1],
        )

    @property
    def unsupported(self) -> str | None:
        """Words to follow the name of the call, if only tf.Transform's pipeline can compute it."""
        if counting := self.nodes.get("VocabularyAccumulate"):
            ways = _analyzers._VocabOrderingType
            if counting.vocab_ordering_type not in (ways.FREQUENCY, ways.WEIGHTED_FREQUENCY):
                return " with labels, for mutual information,"
            return " with key_fn" if self.nodes["VocabularyPrune"].key_fn else None
        return None if self.takes_numbers else ""

    def column_wise(self, call: Call, phase: int, file: VocabularyFile | None) -> Analyzer[Any]:
        """For one that is supported. `file` takes the place of its own."""
        combiner = self._combiner
        if file and (prune := self.nodes.get("VocabularyPrune")):
            limits = prune.top_k, prune.frequency_threshold
            return Vocabulary(call, phase, file, *limits, is_weighted=len(self.inputs) > 1)
        if "CacheableCombinePerKeyAccumulate" not in self.nodes:
            return Combined(call, phase, combiner)
        shapes = tuple(tuple(info.shape or ()) for info in combiner.output_tensor_infos())
        if isinstance(combiner, _analyzers.QuantilesCombiner):
            return QuantilesByKey(call, phase, combiner, shapes, _flat_boundaries)
        is_moments = isinstance(combiner, _analyzers.WeightedMeanAndVarCombiner)
        return CombinedByKey(call, phase, combiner, shapes, _moments if is_moments else list, file)

    def unfiltered_inputs(self, ops: Sequence[Any]) -> Sequence[Tensor]:
        """`ops` are those of its scope. They test each token with a pattern, which is slow."""
        if "VocabularyAccumulate" in self.nodes and len(self.inputs) == 1:
            return [op.inputs[0] for op in ops if op.type == "StaticRegexFullMatch"] or self.inputs
        return self.inputs


def _flat_boundaries(boundaries: np.ndarray) -> Sequence[np.ndarray]:
    return _beam_analyzers._join_boundary_rows(boundaries.astype(np.float32))


def _moments(columns: list[np.ndarray]) -> Any:
    return _analyzers.WeightedMeanAndVarCombiner.accumulator_class(*map(np.nan_to_num, columns))


def analyzers_in(graph: Any) -> list[TracedAnalyzer]:
    """In the order of the calls, with those that are computed."""
    found: dict[Any, TracedAnalyzer] = {}
    for tensor, result, _ in graph.get_collection(_nodes.ALL_REPLACEMENTS):
        chain = [result.parent_operation]
        while chain[-1].inputs:
            chain.append(chain[-1].inputs[0].parent_operation)
        source = chain[-1]
        analyzer = found.setdefault(
            source, TracedAnalyzer(graph, source.operation_def.tensors, [], {})
        )
        analyzer.results.append((tensor, _key_of(list(map(_kind, chain)), result.value_index)))
        aside = [given.parent_operation for given in chain[0].inputs[1:]]
        analyzer.nodes.update({_kind(node): node.operation_def for node in (*chain, *aside)})
    return list(found.values())


def _kind(node: Any) -> str:
    return type(node.operation_def).__name__


def _key_of(chain: list[str], position: int) -> str:
    if chain[0] == "VocabularyOrderAndWrite":
        return "file"
    if chain[0] == "VocabularyCount":
        return "kept" if chain[1] == "VocabularyPrune" else "distinct"
    follows_keys = chain[0] == "ScaleAndFlattenPerKeyBucketBouandaries"  # as tf.Transform spells it
    return str(position + follows_keys)
