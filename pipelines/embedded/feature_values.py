"""From the graph's tensors to a plain value for each row."""

from collections.abc import Mapping
from typing import Any

from ...schemas.lazy import Tensor, tf
from ...schemas.manifest import FeatureSpec
from ...transforms.images import SIZE_SUFFIX
from ...transforms.saved import ModelInputs


def row_values(
    name: str, spec: FeatureSpec, stored: Mapping[str, Tensor], model_inputs: ModelInputs
) -> list[Any]:
    """Numbers, bytes and lists of them. An image is a NumPy array of its pixels."""
    if spec.layout == "image" and None in spec.shape:  # each has a size of its own
        keys, rows = (name, name + SIZE_SUFFIX), range(len(stored[name]))
        alone = ({key: stored[key][row : row + 1] for key in keys} for row in rows)
        return [model_inputs(one, [name])[name].numpy()[0] for one in alone]
    tensor = model_inputs(stored, [name])[name]
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.to_list()
    if isinstance(tensor, tf.SparseTensor):
        return _dense_rows(tensor, spec)
    return list(tensor.numpy()) if spec.layout == "image" else tensor.numpy().tolist()


def _dense_rows(tensor: Tensor, spec: FeatureSpec) -> list[Any]:
    """Where a size is not fixed, a row ends with its own last value, not with its batch's."""
    indices, rows = tensor.indices.numpy(), []
    for row, dense in enumerate(tf.sparse.to_dense(tf.sparse.reorder(tensor)).numpy()):
        ends = indices[indices[:, 0] == row, 1:].max(0, initial=-1) + 1
        own = tuple(slice(size or end) for size, end in zip(spec.shape, ends, strict=True))
        rows.append(dense[own].tolist())
    return rows
