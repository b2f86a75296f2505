"""Fits a preprocessing_fn with tft_beam.AnalyzeDataset, for analyzers that our scan can't run.

Call `lazy.import_tft` before importing this module.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public.tfxio import TensorAdapterConfig

from ...columns.arrays import arrow_type, offsets_of, to_bool_array
from ...runtime.ledger import Ledger
from ...runtime.reading import read_batches
from ...schemas.errors import JobError
from ...schemas.job import RowSettings
from ...schemas.manifest import GRAPH, ColumnSpec
from ...schemas.settings import TRAIN
from ...schemas.value_type import ValueType
from ...storage.location import Location
from ...storage.object_store import use_flags
from ...transforms.raw import cleaned, narrowed, raw_signature
from ...transforms.saved import SavedTransform
from ...transforms.user_code.function import UserFunction
from ..stages.graphs import Function, FunctionGraph
from ..stages.plan import Ranges
from ..stages.stage import Artifact, Stage, pickled
from .chain import errors_in_transit
from .runner import PipelineFailed, Runner

_BATCH_ROWS = 8192


@dataclass
class _PreprocessingFn:
    schema: dict[str, ValueType]
    columns: dict[str, ColumnSpec]
    function: UserFunction

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with errors_in_transit():
            return self.function(cleaned(inputs, self.columns), self.schema)


@dataclass
class Analyze(Stage[FunctionGraph]):
    """tf.Transform needs a pipeline of its own."""

    ranges: Artifact[Ranges]
    rows: RowSettings
    function: Function
    runner: Runner
    title = "Running the analyzers"
    on_launcher = True

    def make(self, scratch: str) -> FunctionGraph:
        folder = self.folder / "fitted"
        with self.runner.shared_temp(self.work) as temp:
            (temp / "fitted").remove()  # what an earlier try left half written
            try:
                with tft_beam.Context(temp_dir=(temp / "temp").path):
                    self._run(temp / "fitted")
            except PipelineFailed as failure:
                raise JobError(f"{self.function.code}: {failure}") from failure.__cause__
            (temp / "fitted").copy_tree_to(folder)
        local = folder.on_disk(scratch)
        graph = SavedTransform(os.path.join(local, GRAPH))
        return FunctionGraph.of(folder, local, graph, self.function.survey, {})

    def _run(self, target: Location) -> None:
        try:
            self.runner.run_pipeline(self._analyzers(target))
        except PipelineFailed as failure:
            # FnApiRunner stalls on a Flatten whose input a later phase of analyzers reads too.
            if "watermark-pending bundles did not execute" not in str(failure):
                raise
            self.runner.run_pipeline(self._analyzers(target), "BundleBasedDirectRunner")

    def _analyzers(self, target: Location) -> beam.PTransform:
        function, whole = self.function.code, narrowed(self.rows.schema)
        rows = pickled(self.ranges.load().settled.applied_to(self.rows))
        specs = raw_signature(whole)
        needed = tft.get_analyze_input_columns(lambda inputs: function(inputs, whole), specs)
        schema = {name: whole[name] for name in sorted(needed or list(whole)[:1])}
        config = TensorAdapterConfig(
            _arrow_schema(schema), {n: _representation(n, k) for n, k in schema.items()}, specs
        )
        preprocessing_fn = _PreprocessingFn(whole, self.ranges.load().columns, function)
        flags = self.runner.options.store_flags

        @beam.ptransform_fn
        def analyze(start: Any) -> Any:
            batches = (
                start
                | "Start" >> beam.Create([pickled(self.ranges)])
                | "List ranges" >> beam.FlatMap(_list_ranges, flags)
                | beam.Reshuffle()
                | "Read train" >> beam.FlatMap(_read_train, rows, list(schema), flags)
            )
            transform_fn = (batches, config) | tft_beam.AnalyzeDataset(preprocessing_fn)
            return transform_fn | tft_beam.WriteTransformFn(target.path)

        return analyze()


def _list_ranges(ranges: bytes, store_flags: dict[str, Any]) -> list[bytes]:
    use_flags(store_flags)
    with errors_in_transit():
        return [pickled(parts) for parts in pickle.loads(ranges).load().parts.load()]


def _read_train(
    parts: bytes, settings: bytes, names: list[str], store_flags: dict[str, Any]
) -> Iterator[pa.RecordBatch]:
    use_flags(store_flags)
    row_settings = pickle.loads(settings)
    schema = _arrow_schema({name: row_settings.schema[name] for name in names})
    with errors_in_transit():
        for batch in read_batches(pickle.loads(parts), row_settings, Ledger(), only=TRAIN):
            for rows in batch.slices(_BATCH_ROWS):
                arrays = [_as_lists(pa.concat_arrays([rows.columns[name]])) for name in names]
                yield pa.record_batch(
                    [a.cast(t, safe=False) for a, t in zip(arrays, schema.types, strict=True)],
                    schema,
                )


def _as_lists(array: pa.Array) -> pa.Array:
    """tf.Transform takes a list per row: of one value, or of none."""
    if pa.types.is_large_list(array.type):
        return array
    return pa.LargeListArray.from_arrays(
        offsets_of(to_bool_array(array.is_valid()).astype(np.int64)), array.drop_null()
    )


def _arrow_schema(schema: Mapping[str, ValueType]) -> pa.Schema:
    kinds = [
        ValueType("bytes" if k.is_text else k.base, depth=max(k.depth, 1)) for k in schema.values()
    ]
    return pa.schema(zip(schema, map(arrow_type, kinds), strict=True))


def _representation(name: str, kind: ValueType) -> Any:
    representation = schema_pb2.TensorRepresentation()
    if kind.depth == 2:
        representation.ragged_tensor.feature_path.step.append(name)
    elif kind.depth or kind.optional:
        representation.varlen_sparse_tensor.column_name = name
    else:
        representation.dense_tensor.column_name = name
        representation.dense_tensor.shape.SetInParent()
    return representation
