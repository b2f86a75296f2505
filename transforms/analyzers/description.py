"""A fitted preprocessing_fn's outputs as features, from tf.Transform's schema and the survey."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0 import schema_pb2

from ...schemas.manifest import ASSETS, FeatureSpec, FittedOp
from ...storage.location import Location
from ..fitted import Fitted
from ..lazy import tf, tft
from ..ops.bucketize import FunctionBuckets
from ..ops.common.token_files import tokens_of
from ..ops.registry import saved_op
from ..ops.vocabulary import FunctionVocabulary, first_tokens
from ..traced import TracedTransform
from .survey import Ids, Survey

Analyzed = Mapping[str, Mapping[str, Any]]


def described(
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
    tokens = tokens_of(Fitted(fitted, assets))
    fitted |= {"size": len(tokens), "first_tokens": first_tokens(tokens)}
    fitted["reserved_tokens"] = len(ids.file.reserved)
    fitted |= {key: found[key] for key in ("distinct", "expected_oov_rise") if key in found}
    fitted["oov_buckets"] = cardinality - len(tokens) if ids.default is None else 0
    if ids.default is not None and 0 <= ids.default < len(tokens):
        is_reserved = ids.default < len(ids.file.reserved)
        fitted |= {"oov_id": ids.default} if is_reserved else {"hides_oov": True}
    return saved_op("", FunctionVocabulary(), fitted, False)
