"""What `dataset` and `batches` are asked for, and which features a batch then holds."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..schemas.errors import JobError, counted, quoted
from ..schemas.manifest import FeatureSpec, Manifest
from ..transforms.ops.registry import first_id, is_made_by_ops

Lists = Literal["ragged", "padded"]


@dataclass(frozen=True)
class LoaderOptions:
    """See `Output.dataset`."""

    batch_size: int
    shuffle: bool | None
    shuffle_buffer: int | None
    seed: int | None
    repeat: bool | int | None
    drop_remainder: bool
    features: Sequence[str] | None
    lists: Lists | None
    worker: tuple[int, int] | None
    cache: bool | str | os.PathLike[str] = False
    window: int | None = None
    window_shift: int = 1
    allow_gaps: bool = False

    def __post_init__(self) -> None:
        for name in ("batch_size", "shuffle_buffer", "window", "window_shift"):
            value = getattr(self, name)
            if (value is not None or name == "batch_size") and not (_is_int(value) and value > 0):
                raise JobError(f"{name} is {value!r}. Give a whole number above 0.")
        if self.seed is not None and not _is_int(self.seed):
            raise JobError(f"seed is {self.seed!r}. Give a whole number, or None.")
        if self.repeat is not None and not _is_int(self.repeat):
            raise JobError(f"repeat is {self.repeat!r}. Give a number of epochs, or True.")
        pair = self.worker or (0, 1)
        is_pair = hasattr(pair, "__len__") and len(pair) == 2 and all(map(_is_int, pair))
        if not (is_pair and 0 <= pair[0] < pair[1]):
            raise JobError(
                f"worker is {self.worker!r}. Give (index, count), with the index from 0 to "
                "count - 1."
            )

    @property
    def index(self) -> int:
        return int(self.worker[0]) if self.worker else 0

    @property
    def workers(self) -> int:
        return int(self.worker[1]) if self.worker else 1

    @property
    def epochs(self) -> int | None:
        """None is for ever."""
        if self.repeat is True or self.repeat is None or self.repeat < 0:
            return None
        return 1 if self.repeat is False else int(self.repeat)

    def shuffles(self, manifest: Manifest, split: str) -> bool:
        return manifest.is_training(split) if self.shuffle is None else bool(self.shuffle)

    def batch_count(self, rows: int) -> int:
        return int(rows // self.batch_size if self.drop_remainder else -(-rows // self.batch_size))


def _is_int(value: object) -> bool:
    return hasattr(value, "__index__")


def check_consecutive(manifest: Manifest, name: str, allow_gaps: bool) -> None:
    """For windows. `where` leaves gaps too, but those are what the job asks for."""
    split, lead = manifest.split(name), "Windows need consecutive rows of the input"
    anyway = "To have windows skip them, pass allow_gaps=True."
    if split.interleaved and not allow_gaps:
        raise JobError(
            f"{lead}, and rows of other splits lie between those of {quoted(name)}, or its times "
            "go back. If the rows are one series, sort them by time and use splits.time, or use "
            f"splits.files. {anyway}"
        )
    if split.downsampled and not allow_gaps:
        raise JobError(f"{lead}, and downsample left some out. Remove it from the job. {anyway}")
    if split.shuffled:
        raise JobError(
            f"{lead}, and split {quoted(name)} is shuffled. Run the job with output.shuffle: false."
        )
    # A row that can't be read may have no split.
    others = sum(other.rejected for other in manifest.splits.values()) - split.rejected
    if (rejected := manifest.rows.rejected - others) and not allow_gaps:
        raise JobError(
            f"{lead}, and the run rejected {counted(rejected, 'row')} that may lie between those "
            f"of {quoted(name)}. Fix such rows, or drop them with source.where. {anyway}"
        )


def named_features(manifest: Manifest, names: Sequence[str]) -> dict[str, FeatureSpec]:
    return {name: manifest.feature(name) for name in ([names] if isinstance(names, str) else names)}


class Selection:
    """The features of a batch: those that were asked for, the labels and the weight."""

    def __init__(self, manifest: Manifest, options: LoaderOptions) -> None:
        asked = named_features(manifest, options.features or list(manifest.inputs))
        self.inputs = [name for name in asked if name not in manifest.training_only]
        self.labels, self.weight = manifest.label, manifest.weight
        self.specs = named_features(manifest, [*self.inputs, *manifest.training_only])
        self.padded = [n for n, spec in self.specs.items() if is_padded(n, spec, options.lists)]

    def arranged(self, values: Mapping[str, Any], weights: Any) -> Any:
        """As `model.fit` takes a batch. `weights` is None if the job has none."""
        features = {name: values[name] for name in self.inputs}
        if not self.labels:
            return features
        labels = {name: values[name] for name in self.labels}
        pair = features, labels if len(labels) > 1 else labels[self.labels[0]]
        return pair if weights is None else (*pair, weights)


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
            raise JobError(
                f'{clash} Keep 0 free in the function, as with reserved_tokens=["<pad>"], or pass '
                'lists="ragged".'
            )
    return lists == "padded"
