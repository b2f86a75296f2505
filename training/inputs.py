"""Keras inputs that match the loader's batches."""

from collections.abc import Mapping
from typing import Literal

import keras

from ..schemas.errors import JobError, quoted, warn
from ..schemas.manifest import FeatureSpec
from ..transforms.ops.registry import first_id, is_made_by_ops

Lists = Literal["ragged", "padded"]


def is_padded(name: str, spec: FeatureSpec, lists: str | None) -> bool:
    """Whether a list of varying length comes as a dense batch. By default, a bare `pad` decides."""
    if lists not in (None, "ragged", "padded"):
        raise JobError(f'lists is {quoted(lists)}. Give "ragged" or "padded".')
    if not spec.is_variable_list or lists is None:
        return spec.is_variable_list and spec.padded
    uses_id_0 = spec.cardinality is not None and not first_id(spec)
    if lists == "padded" and uses_id_0:
        clash = f"Feature {quoted(name)} uses id 0 for a token, so padding would pass for it."
        if is_made_by_ops(spec):
            raise JobError(f"{clash} End its ops with `pad`, which keeps 0 free.")
        if not any(op.fitted.get("reserved_tokens") for op in spec.ops):
            warn(f'{clash} Keep 0 free in the function, as with reserved_tokens=["<pad>"].')
    return lists == "padded"


def input_name(feature: str) -> str:
    return feature.replace("/", "_")  # the one character that Keras refuses


def keras_inputs(
    features: Mapping[str, FeatureSpec], lists: Lists | None, window: int | None
) -> dict[str, keras.KerasTensor]:
    return {
        name: keras.Input(
            (window, *spec.shape) if window else spec.shape,
            dtype=spec.dtype,
            name=input_name(name),
            ragged=spec.is_variable_list and not is_padded(name, spec, lists),
            sparse=spec.layout == "sparse",
        )
        for name, spec in features.items()
    }
