"""`load` and Output. Each method imports only what it needs."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .notices import warn_of, warn_of_drift, warn_of_run
from .pipelines.logs import quiet_dependencies
from .pipelines.progress import Progress
from .schemas.errors import JobError, OutputError, quoted
from .schemas.lazy import entrance
from .schemas.manifest import ASSETS, Manifest
from .storage.locate import Path, locate
from .storage.location import os_errors_explained
from .storage.outputs import OutputFiles
from .training.reads import note_read

if TYPE_CHECKING:
    import keras
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    import tensorflow as tf

    from .pipelines.held_events import NamedEvents
    from .reports.drift import Drift
    from .runtime.output import LoadedOutput
    from .storage.location import Location
    from .training.augment import Augment
    from .training.batches import Batches
    from .training.options import Lists
    from .transforms.ops.registry import Ops
    from .transforms.saved import ModelInputs
    from .transforms.user_code.plugins import Plugin


def load(path: Path, *, plugins: Sequence[Plugin] = ()) -> Output:
    """Opens the output of an earlier run.

    Args:
        path: A folder, or a gs:// or s3:// URL.
        plugins: The job's [plug-ins](plugins.md). Only `decode` needs them, and only for a feature
            that has a plug-in's op.
    """
    return Output(path, plugins=plugins)


@entrance
class Output:
    """What a run wrote: the records, the graph that made them, and the fitted values.

    A notebook shows it as a table of its features. It never mixes two fits: once another run has
    overwritten its folder, anything that it hasn't loaded yet raises an OutputError.

    Attributes:
        path: Its folder or URL.
        manifest: Its [manifest](output-format.md#the-manifest), with the run's `warnings`.
    """

    def __init__(self, path: Path, *, plugins: Sequence[Plugin] = ()) -> None:
        self._files = OutputFiles(locate(path))
        self.path: str = self._files.folder.path
        self.manifest: Manifest = self._files.manifest
        self._plugins = [plugins] if isinstance(plugins, str | os.PathLike) else list(plugins)

    def __getstate__(self) -> dict[str, Any]:
        """Without the graphs and plug-ins that it has loaded; a copy loads its own."""
        return {name: vars(self)[name] for name in ("_files", "path", "manifest", "_plugins")}

    def __repr__(self) -> str:
        return f"skewless.Output({self.path!r}, splits={self.splits})"

    def _repr_html_(self) -> str:
        from .reports.html import output_summary
        from .reports.statistics import Statistics

        statistics = Statistics()
        with contextlib.suppress(OutputError):  # once it is overwritten, only the charts are lost
            found = Statistics.read(self._files.root)
            self._files.check_unchanged()
            statistics = found
        return output_summary(str(self._files.folder), self.manifest, statistics)

    @property
    def splits(self) -> dict[str, int]:
        """Each split's number of rows."""
        return {name: split.rows for name, split in self.manifest.splits.items()}

    @property
    def features(self) -> list[str]:
        """The names of a model's inputs: all features but the label, the weight and the keys."""
        return list(self.manifest.inputs)

    @property
    def fit_id(self) -> str:
        """A hash of the fit, which `save_model` and `export` record. Equal fits share it."""
        return self.manifest.fit_id

    def dataset(
        self,
        split: str = "train",
        batch_size: int = 256,
        *,
        shuffle: bool | None = None,
        shuffle_buffer: int | None = None,
        seed: int | None = None,
        repeat: bool | int | None = False,
        cache: bool | Path = False,
        drop_remainder: bool = False,
        features: Sequence[str] | None = None,
        lists: Lists | None = None,
        augment: Augment | None = None,
        window: int | None = None,
        window_shift: int = 1,
        allow_gaps: bool = False,
        worker: tuple[int, int] | tf.distribute.InputContext | None = None,
    ) -> tf.data.Dataset:
        """Reads a split as a `tf.data.Dataset` of known length.

        A batch is `(features, label)`, with the weight third if the job has one. If the job has no
        label, it is only `features`.

        Args:
            split: The split to read.
            batch_size: The rows in a batch.
            shuffle: By default, only train is shuffled. Other rows come in the order written.
            shuffle_buffer: The rows to shuffle among. By default 100,000, or 256 MB of them.
            seed: Makes the order and the augmentation reproducible.
            repeat: A number of epochs, or True to repeat forever.
            cache: True to cache in memory, or a folder to cache in.
            drop_remainder: Whether to drop a short last batch.
            features: Reads only these, with the label and the weight.
            lists: `"ragged"` or `"padded"`, for lists of [varying length](training.md#keras).
            augment: How to augment the images of train.
            window: Gives sliding windows of this many consecutive rows, as `[batch, window, ...]`.
            window_shift: The rows from the start of one window to the start of the next.
            allow_gaps: Whether a window may skip rows that were rejected, or are in other splits.
            worker: Reads only this worker's [share](training.md#keras): `(index, count)`.
        """
        from .training.loader import Loader, worker_and_batch_size
        from .training.options import LoaderOptions

        pair, batch_size = worker_and_batch_size(worker, batch_size)
        options = LoaderOptions(
            *(batch_size, shuffle, shuffle_buffer, seed, repeat, drop_remainder),
            *(features, lists, pair, cache, window, window_shift),
            allow_gaps=allow_gaps,
        )
        dataset = Loader(self._files, self._model_inputs).dataset(split, options, augment)
        note_read(self.manifest, split)
        return dataset

    def batches(
        self,
        split: str = "train",
        batch_size: int = 256,
        *,
        shuffle: bool | None = None,
        shuffle_buffer: int | None = None,
        seed: int | None = None,
        repeat: bool | int | None = False,
        drop_remainder: bool = False,
        features: Sequence[str] | None = None,
        lists: Lists | None = None,
        worker: tuple[int, int] | None = None,
    ) -> Batches:
        """Reads a split as NumPy arrays, for [PyTorch or JAX](training.md#pytorch-and-jax).

        The arguments and the batches' form are those of `dataset`. Only images need TensorFlow.
        """
        from .training.batches import Batches
        from .training.options import LoaderOptions

        options = LoaderOptions(
            *(batch_size, shuffle, shuffle_buffer, seed, repeat, drop_remainder),
            *(features, lists, worker),
        )
        batches = Batches(self._files, split, options)
        note_read(self.manifest, split)
        return batches

    def to_arrow(self, split: str = "train", features: Sequence[str] | None = None) -> pa.Table:
        """Reads a whole split into memory, in the order written, with the types that Parquet has.

        Args:
            split: The split to read.
            features: Reads only these. By default all, with the label, the weight and the keys.
        """
        from .training.options import named_features
        from .training.shards import ShardReader

        names = list(self.manifest.features) if features is None else features
        if not (specs := named_features(self.manifest, names)):
            raise JobError("features is empty. Name some, or leave it out for all of them.")
        table = ShardReader(self._files, specs).table(split)
        note_read(self.manifest, split)
        return table

    def to_pandas(
        self, split: str = "train", features: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """As `to_arrow`. A cell of a vector or of a list is a NumPy array."""
        frame = (table := self.to_arrow(split, features)).to_pandas()
        for field in table.schema:
            if field.nullable and field.type == "int64":  # a key, which float64 would round
                frame[field.name] = (
                    table[field.name].to_pandas(integer_object_nulls=True).astype("Int64")
                )
        return frame

    def to_matrix(
        self, split: str = "train", features: Sequence[str] | None = None
    ) -> tuple[Any, ...]:
        """Reads a whole split as [a flat DataFrame](training.md#trees-and-scikit-learn).

        Args:
            split: The split to read.
            features: Reads only these, in this order.

        Returns:
            `(X, y)`, with the weight third if the job has one. `X` has a named column for each
                number. `y` is a Series, a DataFrame if it has several columns, or None if the job
                has no label.
        """
        from .training.matrix import to_matrix

        result = to_matrix(self._files, split, features)
        note_read(self.manifest, split)
        return result

    def keras_inputs(
        self, *, lists: Lists | None = None, window: int | None = None
    ) -> dict[str, keras.KerasTensor]:
        """Returns a `keras.Input` for each of `features`. Pass the options that `dataset` gets."""
        from .training.inputs import keras_inputs

        note_read(self.manifest)
        return keras_inputs(self.manifest, lists, window)

    def cardinality(self, feature: str) -> int:
        """Returns one more than the feature's largest possible id: an Embedding's `input_dim`."""
        cardinality = self.manifest.feature(feature).cardinality
        if cardinality is None:
            self._refuse_if_from_function(
                feature,
                "and tf.Transform's schema gives it no range. Return the ids of a vocabulary or "
                "of tft.bucketize unchanged, or make the feature with ops.",
            )
            raise JobError(
                f"Feature {quoted(feature)} holds no ids. Give it a vocabulary, hash or bucketize."
            )
        return cardinality

    def transform(
        self,
        data: Any,
        features: Sequence[str] | None = None,
        *,
        events: Mapping[str, Any] | None = None,
        tolerance: Mapping[str, str | int] | None = None,
    ) -> dict[str, Any]:
        """Runs the saved graph on raw rows, and returns each feature as a served model gets it.

        Args:
            data: A dict of lists, a list of dicts, a DataFrame or an Arrow table.
            features: Makes only these, and asks only for the columns that they need. By default
                it makes all, and the label and the weight too if their columns are given.
            events: [Tables of events](history.md#naming-a-table) by name, for rows that carry
                none: a path, a list of paths, or what `run` takes as `data`. `[]` says that there
                are none. Files are read again only once they have changed.
            tolerance: For each of those, how far a row's window may reach past its last event,
                such as `{"bought": "3d"}`. By default, as the job or the fit has set it.

        Returns:
            An array for each feature, or a list of lists if its length varies.

        Raises:
            DataError: A run would have rejected a row. The message names the row and its column.
        """
        note_read(self.manifest)
        if features is not None:
            features = [features] if isinstance(features, str) else list(features)
        tables = self._named.tables(events, tolerance, self._loaded.tables_of(features))
        result = self._loaded.transform(data, features, tables)
        warn_of(tables.warnings)
        return result

    def fitted(self, feature: str) -> dict[str, dict[str, Any]]:
        """Returns a feature's fitted values by op. An op's second use is under "NAME_2"."""
        from .transforms.fitted import Fitted
        from .transforms.ops.registry import restore

        values: dict[str, dict[str, Any]] = {}
        ops = [op for op in self.manifest.feature(feature).ops if op.fitted]
        for position, op in enumerate(ops):
            earlier = sum(other.op == op.op for other in ops[:position])
            name = f"{op.op}_{earlier + 1}" if earlier else op.op
            with self._files.unchanged() if "table" in op.fitted else contextlib.nullcontext():
                values[name] = restore(op).plain(Fitted(op.fitted, self._files.root / ASSETS))
        return values

    def vocabulary(self, feature: str) -> list[str] | list[int]:
        """Returns the tokens in order of id. Where id 0 is padding, the first token has id 1."""
        from .transforms.fitted import Fitted
        from .transforms.ops.common.token_files import tokens_of
        from .transforms.ops.registry import last_making

        op = last_making(self.manifest.feature(feature), "tokens")
        if op is None:
            self._refuse_if_from_function(
                feature,
                "but not straight from a vocabulary that it fits. Return those ids unchanged, not "
                "even reshaped, or call tft.TFTransformOutput(path).vocabulary_by_name.",
            )
            raise JobError(f"Feature {quoted(feature)} has no vocabulary op. Add one to its ops.")
        with self._files.unchanged():
            return tokens_of(Fitted(op.fitted, self._assets))

    def decode(self, feature: str, values: Any, *, keys: Any = None) -> np.ndarray:
        """Turns ids back into tokens, and scaled numbers back into their own units.

        Args:
            feature: The feature whose ops to undo. It may be the label, to decode predictions.
            values: Its values. An id that is padding or out of vocabulary gives None.
            keys: For a feature that is fitted `per` a column, each row's raw value of that column.
        """
        from .transforms.decode import decode
        from .transforms.user_code.plugins import plugin_errors_explained

        ops = self.manifest.feature(feature).ops
        self._refuse_if_from_function(feature, "which can't be undone. To decode it, use ops.")
        plugin_ops = self._plugin_ops if any(op.plugin for op in ops) else {}
        with self._files.unchanged(), plugin_errors_explained():
            return decode(feature, self.manifest, values, keys, self._assets, plugin_ops)

    def save_model(self, model: Any, path: Path) -> None:
        """Saves a model with a stamp of this fit, which `export` checks.

        Args:
            model: A model of Keras, LightGBM, XGBoost, scikit-learn or PyTorch.
            path: [A file](export.md#the-model-and-its-fit) that the model's own library loads, or
                else an .onnx file. It is never a pickle.
        """
        from .serving.models.stamps import save_model

        with os_errors_explained():
            save_model(model, locate(path), self._files)

    def export(
        self,
        model: Any,
        path: Path,
        *,
        format: Literal["savedmodel", "onnx"] | None = None,
        decode: bool = False,
        overwrite: bool = False,
        allow_other_fit: bool = False,
        verbose: bool = False,
    ) -> None:
        """Writes one self-contained model that takes raw values. See [Export](export.md).

        Args:
            model: A model of Keras, LightGBM, XGBoost, scikit-learn or PyTorch, or a model's file.
                With None, the export returns the features.
            path: Where to write it, such as `serving/1`.
            format: By default a SavedModel for Keras and for None, and otherwise ONNX.
            decode: Whether to add the output `label`: the class's name, or the value in the
                label's own units.
            overwrite: Whether to replace an earlier export there.
            allow_other_fit: Whether to accept a model that [seems to be of another
                fit](export.md#the-model-and-its-fit).
            verbose: Whether to show TensorFlow's logs.

        Raises:
            VerificationError: The ONNX file differs from the saved graph, or from the model.
        """
        from .serving.export.exporter import export

        if not isinstance(path, str | os.PathLike):
            raise JobError(f"The path is a {type(path).__name__}. Call export(model, path).")
        has_plugin = any(self.manifest.features[name].has_plugin for name in self.manifest.label)
        with os_errors_explained(), contextlib.nullcontext() if verbose else quiet_dependencies():
            export(
                model,
                self._files,
                locate(path),
                format=format,
                decode=decode,
                plugins=self._plugin_ops if has_plugin else {},
                overwrite=overwrite,
                allow_other_fit=allow_other_fit,
            )

    def verify(self, export: Path | None = None, *, log: Path | None = None) -> list[str]:
        """Checks the files, and that the sample of raw rows still gives the stored records.

        Args:
            export: An export to send the sample through too. An ONNX file also gets made-up rows.
            log: [A server's log](serving.md#verify-the-traffic). Each request in it must give
                the features of the record that has its keys.

        Returns:
            A line for each check that passed.

        Raises:
            VerificationError: Something differs. The message has a line for each finding, and
                `details["log"]` has the figures of a log.
        """
        from .serving.verify.verifier import verify

        with os_errors_explained():
            now = OutputFiles(self._files.folder)  # as it is on disk, whatever this has loaded
            fit = now.manifest.fit_id, now.manifest.fitted_at
            if fit != (self.fit_id, self.manifest.fitted_at):
                raise OutputError(now.changed_message)
            export_at, log_at = (None if path is None else locate(path) for path in (export, log))
            return verify(now, export_at, log_at).passed

    def apply(
        self,
        data: Any,
        output: Path,
        beam_args: Sequence[str] | None = None,
        *,
        events: Mapping[str, Any] | None = None,
        tolerance: Mapping[str, str | int] | None = None,
        source: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        verbose: bool = False,
        progress: Progress | None = None,
    ) -> Output:
        """Writes new raw data through this output's graph, with no refit, as another output.

        The other arguments are those of `run`.

        Args:
            data: A path, a list of paths, or what `run` takes as `data`. It needs no label.
            output: Where to write.
            events: For each of the job's [events](history.md#naming-a-table), a table: a path,
                a list of paths, or what `run` takes as `data`. `[]` says that there are none.
            tolerance: As in `transform`.
            source: Settings that override the job's [source](sources.md), such as `encoding`.
        """
        from .pipelines.launch import Launch
        from .pipelines.new_data import NewData, apply_output

        paths, launch = Launch.for_data(data, beam_args, overwrite, verbose, progress)
        new_data = NewData(
            self._files, paths, source or {}, {} if events is None else events, tolerance
        )
        apply_output(new_data, locate(output), launch)
        result = load(output, plugins=self._plugins)
        warn_of_run(result.manifest, result.path)
        return result

    def drift(
        self,
        data: Any,
        beam_args: Sequence[str] | None = None,
        *,
        events: Mapping[str, Any] | None = None,
        tolerance: Mapping[str, str | int] | None = None,
        source: Mapping[str, Any] | None = None,
        thresholds: Mapping[str, Any] | None = None,
        checks: Sequence[Mapping[str, Any]] | None = None,
        report: Path | None = None,
        verbose: bool = False,
        progress: Progress | None = None,
    ) -> Drift:
        """Compares new raw data with the train split: its columns, and the features that they give.

        The other arguments are those of `apply`.

        Args:
            data: A path, a list of paths, or what `run` takes as `data`. The path may be that of
                [a server's log](serving.md#the-log).
            thresholds: Values that override the job's [drift thresholds](daily.md#drift).
            checks: In place of the job's [checks](daily.md#checks).
            report: A file to write an HTML report to.

        Raises:
            CheckFailed: If the data fails a check. The report is written first.
        """
        from .pipelines.launch import Launch
        from .pipelines.new_data import NewData
        from .pipelines.new_data.drift import drift_from

        paths, launch = Launch.for_data(data, beam_args, False, verbose, progress)
        new_data = NewData(
            self._files,
            paths,
            source or {},
            {} if events is None else events,
            tolerance,
            thresholds,
            checks,
        )
        result = drift_from(new_data, None if report is None else locate(report), launch)
        warn_of_drift(result.rows, result.rejected)
        warn_of(result.warnings)
        return result

    def _refuse_if_from_function(self, feature: str, problem: str) -> None:
        """For an output of the preprocessing_fn of which nothing more is known."""
        from .transforms.decode import is_from_function

        if not self.manifest.feature(feature).ops and is_from_function(feature, self.manifest):
            raise JobError(f"Feature {quoted(feature)} comes from the preprocessing_fn, {problem}")

    @functools.cached_property
    def _loaded(self) -> LoadedOutput:
        from .pipelines.jobs import format_1_label_steps
        from .runtime.output import LoadedOutput

        return LoadedOutput(self._files, format_1_label_steps(self.manifest))

    @functools.cached_property
    def _named(self) -> NamedEvents:
        from .pipelines.held_events import NamedEvents

        return NamedEvents.of(self.manifest)

    @functools.cached_property
    def _model_inputs(self) -> ModelInputs:
        from .transforms.saved import load_model_inputs

        return load_model_inputs(self._files)

    @functools.cached_property
    def _plugin_ops(self) -> Ops:
        from .transforms.user_code.plugins import plugin_ops

        with plugin_ops(self._plugins, "plugins") as ops:
            return ops

    @property
    def _assets(self) -> Location:
        return locate(self._files.on_disk(ASSETS))
