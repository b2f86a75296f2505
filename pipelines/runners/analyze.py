"""Fits a user's preprocessing_fn, beside the built-in ops, with tft_beam.AnalyzeDataset.

Call `user_function.import_tft` before importing this module.
"""

from __future__ import annotations

import functools
import pickle
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public.tfxio import TensorAdapterConfig

from ...columns.arrays import arrow_type, offsets_of, to_bool_array
from ...schemas.errors import JobError, SkewlessError, quoted, suggestion
from ...schemas.job import Job
from ...schemas.manifest import ASSETS, GRAPH, FeatureSpec
from ...schemas.settings import TRAIN
from ...schemas.value_type import ValueType
from ...storage.disk import LocalPath
from ...storage.location import Location
from ...storage.workspace import Workspace
from ...transforms.evaluation import Features
from ...transforms.fitted import FittedSteps
from ...transforms.metadata import add_domains
from ...transforms.raw import raw_spec
from ...transforms.saved import SavedTransform
from ...transforms.user_code.function import UserFunction
from ..rows.ledger import Ledger
from ..rows.reading import read_batches
from ..stages.plan import Plan
from ..stages.stage import errors_in_transit
from .runner import Runner

_BATCH_ROWS = 8192


def check_function(function: UserFunction, job: Job) -> None:
    """Traces it before any data is read, and settles which shapes it was written for."""
    errors = []
    for function.tfx_shapes in (True, False):
        try:
            names = _output_names(function, job)
            break
        except Exception as error:
            errors.append(error)
    else:
        raise (
            errors[0] if isinstance(errors[0], SkewlessError) else function.explain(errors[0])
        ) from None
    for name in names:
        if name in job.features or "$" in name:
            raise JobError(
                f'{function}: output {quoted(name)} is also in features, or holds "$". Rename it.'
            )
    for label in job.labels:
        if label not in (known := [*job.features, *names]):
            raise JobError(
                f"{job.places['label']}: label {quoted(label)} is not a feature. "
                f"{suggestion(label, known)}"
            )


def _output_names(function: UserFunction, job: Job) -> list[str]:
    names: list[str] = []

    def recording(inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = function(inputs, job.schema)
        names[:] = outputs
        return outputs

    tft.get_analyze_input_columns(recording, _specs(job.schema))
    return names


def _specs(schema: Mapping[str, ValueType]) -> dict[str, Any]:
    return {name: raw_spec(kind) for name, kind in schema.items()}


@dataclass
class _PreprocessingFn:
    job: Job
    fitted: dict[str, dict[str, Any]]
    assets: Location
    function: UserFunction

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        assets = LocalPath(self.assets.on_disk(_process_scratch().name))
        built_in = Features(self.job.features, FittedSteps(self.fitted, assets))
        return built_in(inputs) | self.function(inputs, self.job.schema)


@functools.cache
def _process_scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="skewless-")


def analyze(
    job: Job,
    fitted: dict[str, dict[str, Any]],
    built_in: dict[str, FeatureSpec],
    function: UserFunction,
    work: Workspace,
    runner: Runner,
    target: LocalPath,
) -> dict[str, FeatureSpec]:
    """Writes transform_fn and transformed_metadata into `target`."""
    specs = _specs(job.schema)
    needed = tft.get_analyze_input_columns(lambda inputs: function(inputs, job.schema), specs)
    schema = {name: job.schema[name] for name in sorted(needed or list(job.schema)[:1])}
    config = TensorAdapterConfig(
        _arrow_schema(schema), {n: _representation(n, k) for n, k in schema.items()}, specs
    )
    preprocessing_fn = _PreprocessingFn(job, fitted, work.output / ASSETS, function)
    with runner.shared_temp(work) as temp, tft_beam.Context(temp_dir=(temp / "work").path):

        def build(pipeline: Any) -> None:
            batches = (
                pipeline
                | "Start" >> beam.Create([pickle.dumps(Plan(work, job.rows.reading))])
                | "List ranges" >> beam.FlatMap(_list_ranges)
                | beam.Reshuffle()
                | "Read train" >> beam.FlatMap(_record_batches, pickle.dumps(job), list(schema))
            )
            transform_fn = (batches, config) | tft_beam.AnalyzeDataset(preprocessing_fn)
            _ = transform_fn | tft_beam.WriteTransformFn((temp / "fitted").path)

        runner.run_pipeline("Running the analyzers", build, blame=str(function))
        (temp / "fitted").copy_tree_to(target)
    own = _describe(target, skip=built_in)
    add_domains(built_in, target / tft.TFTransformOutput.TRANSFORMED_METADATA_DIR)
    return built_in | own


def _list_ranges(pickled_plan: bytes) -> list[bytes]:
    with errors_in_transit():
        return [pickle.dumps(task) for task in pickle.loads(pickled_plan).ranges().tasks]


def _record_batches(task: bytes, pickled_job: bytes, names: list[str]) -> Iterator[pa.RecordBatch]:
    job = pickle.loads(pickled_job)
    schema = _arrow_schema({name: job.schema[name] for name in names})
    with errors_in_transit():
        for batch in read_batches(pickle.loads(task), job.rows, Ledger(), only=TRAIN):
            for rows in batch.slices(_BATCH_ROWS):
                arrays = [_as_lists(pa.concat_arrays([rows.columns[name]])) for name in names]
                yield pa.record_batch(
                    [a.cast(t) for a, t in zip(arrays, schema.types, strict=True)], schema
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


def _describe(folder: Location, skip: Mapping[str, FeatureSpec]) -> dict[str, FeatureSpec]:
    """The user's outputs, as tf.Transform's schema has them."""
    output, graph = tft.TFTransformOutput(folder.path), SavedTransform((folder / GRAPH).path)
    domains, columns = output.transformed_domains(), graph.columns_by_output()
    described = {}
    for name, parsed in output.transformed_feature_spec().items():
        if name.partition("$")[0] in skip:
            continue
        tensor = graph.output_specs()[name]
        layouts = {
            tf.io.FixedLenFeature: "dense",
            tf.io.VarLenFeature: "list",
            tf.io.SparseFeature: "sparse",
        }
        layout: Any = layouts.get(type(parsed), "ragged")
        spec = FeatureSpec(tensor.dtype.name, tuple(tensor.shape[1:]), layout, columns[name])
        if layout in ("list", "sparse"):
            sizes = (
                [None] if layout == "list" else [None if size < 0 else size for size in parsed.size]
            )
            spec = replace(spec, shape=tuple(sizes))
        domain = domains.get(name)
        if (
            isinstance(domain, schema_pb2.IntDomain)
            and domain.HasField("max")
            and domain.min in (0, -1)
        ):
            spec = replace(spec, cardinality=domain.max + 1)
        described[name] = spec
    return described
