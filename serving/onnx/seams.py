"""The tensors at which the features' graph ends in an ONNX file, and its model's begins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ...runtime.description import MATRIX
from ...schemas.manifest import FeatureSpec, Manifest
from ...training.loader import padded_batch
from ...training.matrix import Column, as_matrix
from ..models.converted import Arrays


@dataclass(frozen=True)
class Seams:
    manifest: Manifest
    features: Sequence[str]
    has_model: bool
    columns: Sequence[Column] | None
    """If the model takes a matrix."""

    @cached_property
    def names(self) -> dict[str, str]:
        """For each input of the model, its tensor in the file."""
        if self.columns is not None:
            return {MATRIX: MATRIX}
        return {name: f"$feature_{number}" for number, name in enumerate(self.features)}

    def tensors(self, features: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """TensorFlow code. With no model, a name is `$` and the SavedModel's key."""
        features = {name: features[name] for name in self.features}
        if not self.has_model:
            from ..export.model_call import signature_outputs

            return {f"${key}": x for key, x in signature_outputs(features).items()}
        if self.columns is not None:
            return {MATRIX: as_matrix(features, self.manifest, self.columns)}
        return {self.names[name]: _dense(x) for name, x in features.items()}

    def by_feature(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """The values of those tensors, under the features' names. Ids are ints again."""
        if not self.has_model:
            return {name.removeprefix("$"): values for name, values in arrays.items()}
        if self.columns is None:
            return {name: arrays[seam] for name, seam in self.names.items()}
        places: dict[str, list[int]] = {}
        for place, column in enumerate(self.columns):
            places.setdefault(column.feature, []).append(place)
        specs = self.manifest.features
        return {name: _own(arrays[MATRIX][:, own], specs[name]) for name, own in places.items()}


def _dense(feature: Any) -> tf.Tensor:
    if isinstance(feature, tf.SparseTensor):
        return tf.sparse.to_dense(tf.sparse.reorder(feature))
    return padded_batch(feature) if isinstance(feature, tf.RaggedTensor) else feature


def _own(values: np.ndarray, spec: FeatureSpec) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # the largest ints are 2^63 as a float64
        return (values if spec.shape else values[:, 0]).astype(spec.dtype)
