"""Compares an ONNX file with the saved graph and with the records, on sampled and made-up rows."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ....runtime.export.onnx_engine import input_faults
from ....runtime.featurizer import Featurizer, joined
from ....runtime.requests import as_tensors, batch_slices
from ....schemas.errors import counted, listed, quoted
from ....transforms.onnx.session import SessionFailure
from ....transforms.saved import cause_of
from ...export.decoding import Decoding
from ...export.inputs import from_typed
from ...models.converted import Arrays
from ..findings import FEATURE_TOLERANCE, PREDICTION_TOLERANCE, Findings, first_difference
from ..sample import Sample
from .known_values import KnownValues
from .model_check import NATIVE, ModelCheck, rows_of
from .rows import MadeUpRows, Rows
from .runs import Runs

_BATCH_ROWS, _BATCH_VALUES, _ALONE_PER_BATCH, _ALONE_BAD = 1024, 1 << 22, 3, 8
_CODE_TOLERANCE = PREDICTION_TOLERANCE
"""Users' code computes in float32, which TensorFlow itself rounds in another way in each batch."""
_IN_FLOAT64 = (
    "Where users' code rounds in float32, have it compute in float64 and cast its result, or use "
    "built-in ops. Then run the job and train again."
)


class RowCheck:
    """The features and the model are compared apart, as a last bit can flip a tree's branch."""

    def __init__(
        self,
        runs: Runs,
        model: ModelCheck | None,
        findings: Findings,
        decoding: Decoding | None = None,
    ) -> None:
        self._runs, self._about, self._seams = runs, runs.about, runs.seams
        self._model, self._findings, self._decoding = model, findings, decoding
        specs = [self._seams.manifest.features[name] for name in self._about.features]
        self._has_code = self._about.has_function or any(spec.has_plugin for spec in specs)
        self._is_nested = any(
            column.kind.depth > 1 for column in self._about.input_columns.values()
        )
        width = sum(spec.dense_width for spec in specs)
        self._most_rows = min(max(_BATCH_VALUES // width, 8), _BATCH_ROWS)

    def try_made_up_rows(self, known: KnownValues) -> int:
        values = {name: known.of(name) for name in self._about.inputs}
        groups = list(MadeUpRows(self._about.input_columns, values, self._about.events.values()))
        count = sum(map(self.try_rows, groups))
        self._try_empty(groups[0])
        return count

    def try_rows(self, rows: Rows) -> int:
        """Returns how many it tried: of very wide features, only the first."""
        rows = rows.take(range(min(len(rows), 4 * self._most_rows)))
        for some in batch_slices(list(rows.columns.values()), self._most_rows):
            self._try_batch(rows.take(range(len(rows))[some]))
        return len(rows)

    def try_records(self, sample: Sample, featurizer: Featurizer) -> int:
        """Padding gives a list of lists more lists, so such rows go alone, as in `serve`."""
        sample = sample.servable(self._about, self._findings.warnings)
        faults = [fault.rows for fault in input_faults(sample.values, self._about)]
        sample = sample.take(np.flatnonzero(~np.any([np.zeros(len(sample)), *faults], 0)))
        sample = sample.take(
            range(min(len(sample), 64 if self._is_nested else 4 * self._most_rows))
        )
        for batch in sample.batches(1 if self._is_nested else self._most_rows):
            stored = featurizer.graph.model_inputs(batch.served(featurizer), self._about.features)
            recorded = {name: x.numpy() for name, x in self._seams.tensors(stored).items()}
            for _, sent in (("", batch), *batch.variants(self._about.events)):
                rows = Rows({name: sent.values[name] for name in self._about.inputs}, "sampled")
                self._try_good(rows, recorded, "the record holds")
        return len(sample)

    def _try_batch(self, rows: Rows) -> None:
        refused = dict(_failures(rows, self._runs.by_graph, tf.errors.OpError))
        is_good = np.array([row not in refused for row in range(len(rows))])
        good = rows.take(np.flatnonzero(is_good))
        if len(good):
            try:
                wanted = self._runs.by_graph(good)
            except tf.errors.OpError:  # users' code fails on rows together that it takes alone
                return
            self._try_good(good, wanted, "the saved graph gives")
        if refused and not self._findings.problems:
            self._try_bad(rows, is_good, refused)

    def _try_good(self, rows: Rows, wanted: Arrays, source: str) -> None:
        try:
            features, valid = self._runs.by_front(rows)
        except SessionFailure as together:
            row, error = next(_failures(rows, self._runs.by_front, SessionFailure), (0, together))
            text = f"The file fails on {rows.shown(row)}, which the saved graph takes: {error}."
            self._findings.fail("fails", text)
            return
        if not valid.all():
            rows_alone = (
                r for r in range(len(rows)) if not self._runs.by_front(rows.take([r]))[1][0]
            )
            row = next(rows_alone, int(valid.argmin()))
            self._fail_valid(f"false for {rows.shown(row)}, which the saved graph takes")
        elif self._compare_features(rows, features, wanted, "the file gives", source):
            answers = self._try_model(rows, features, wanted, source)
            self._try_alone(rows, features, answers)

    def _try_bad(self, rows: Rows, is_good: np.ndarray, refused: Mapping[int, Exception]) -> None:
        """A check in users' code can't always tell its row. Then the whole batch may fail."""
        for row in list(refused)[:_ALONE_BAD] if self._has_code else ():
            with contextlib.suppress(SessionFailure):
                if self._runs.by_front(rows.take([row]))[1].any():
                    self._fail_refused(rows, row, refused[row])
        try:
            features, valid = self._runs.by_front(rows)
        except SessionFailure as error:
            if not self._has_code:
                self._fail_harmed(rows, refused, error)
            return
        if self._has_code and not valid.any():
            return
        for row in np.flatnonzero(valid != is_good)[:1].tolist():
            if row in refused:
                self._fail_refused(rows, row, refused[row])
            else:
                self._fail_valid(f"false for {rows.shown(row)}, as its batch has a bad row")
        if not is_good.any():
            return
        good = rows.take(places := np.flatnonzero(is_good))
        beside, apart = _in_one_shape(rows_of(features, places), self._runs.by_front(good)[0])
        self._compare_features(good, beside, apart, "beside a bad row it is", "apart it is")
        try:
            self._runs.by_file(rows)
        except SessionFailure as error:
            with contextlib.suppress(SessionFailure):
                self._runs.by_file(good)
                self._fail_harmed(rows, refused, error)

    def _fail_valid(self, text: str) -> None:
        self._findings.fail("valid", f'Output "valid" is {text}.')

    def _fail_refused(self, rows: Rows, row: int, error: Exception) -> None:
        self._fail_valid(f"true for {rows.shown(row)}, which the graph refuses: {cause_of(error)}")

    def _fail_harmed(self, rows: Rows, refused: Mapping[int, Exception], error: Exception) -> None:
        found = (
            row for row, _ in _failures(rows, self._runs.by_file, SessionFailure) if row in refused
        )
        shown = rows.shown(next(found, min(refused)))
        self._findings.fail("harmed", f"The file fails a whole batch for {shown}: {error}.")

    def _compare_features(
        self,
        rows: Rows,
        got: Arrays,
        wanted: Arrays,
        first: str,
        second: str,
        fix: str | None = None,
    ) -> bool:
        """Whether they agree."""
        left, right = map(self._seams.by_feature, (got, wanted))
        are_same = True
        for name in right:
            spec = self._seams.manifest.features.get(name)  # an output may have a safe name
            is_code = spec.has_plugin or self._about.has_function if spec else self._has_code
            tolerance = _CODE_TOLERANCE if is_code else FEATURE_TOLERANCE
            if found := first_difference(left[name], right[name], tolerance):
                shown = rows.shown(found.row, spec.columns if spec else ())
                text = f"{first} {found.got}, but {second} {found.wanted}, for {shown}"
                own_fix = fix or (_IN_FLOAT64 if is_code else None)
                self._findings.fail(f"feature {name}", f"Feature {quoted(name)}: {text}.", own_fix)
                are_same = False
        return are_same

    def _try_model(self, rows: Rows, features: Arrays, wanted: Arrays, source: str) -> Arrays:
        """Returns the file's answers, if any can be relied on."""
        if not (model := self._model):
            return {}
        is_real, is_exact = rows.origin == "sampled", model.has_float64_trees
        # In float32, two libraries overflow at different steps.
        native = None if rows.are_extreme and not is_exact else model.natively(features, is_real)
        try:
            answers = self._runs.by_file(rows)
        except SessionFailure as error:
            if is_real or native is not None:
                text = f"The file's model fails on {counted(len(rows), f'{rows.origin} row')}"
                self._findings.fail("model", f"{text}: {error}.")
            return {}
        if is_real and self._decoding:
            self._decoding.check_units(answers)
        for key, values in answers.items():
            if values.shape[:1] != (len(rows),):
                text = f"Output {quoted(key)} has the shape {values.shape} for {len(rows)} rows."
                self._findings.fail(f"shape {key}", text, "Make the model give a row per row.")
                return {}
            if is_real:
                self._findings.check_finite(key, values)
        if native is not None:
            model.compare(features, answers, native, NATIVE, rows.shown, is_exact)
        if is_real:
            self._compare_with_training(model, rows, features, answers, wanted, source)
        for key, label in self._labels(rows, answers).items():
            if found := first_difference(answers[key], label, FEATURE_TOLERANCE):
                text = f"the file gives {found.got}, but its predictions stand for {found.wanted}"
                text = f"Output {quoted(key)}: {text}, for {rows.shown(found.row)}."
                self._findings.fail(f"output {key}", text)
        return {} if rows.are_extreme else answers

    def _compare_with_training(
        self,
        model: ModelCheck,
        rows: Rows,
        features: Arrays,
        answers: Arrays,
        wanted: Arrays,
        source: str,
    ) -> None:
        """XGBoost's thresholds are values of the data, so there a last bit changes real answers."""

        def shown(row: int) -> str:
            ours, theirs = (self._seams.by_feature(rows_of(x, [row])) for x in (features, wanted))
            names = [name for name in ours if not np.array_equal(ours[name], theirs[name])]
            return rows.shown(row) + f", in which the last bits of {listed(names)} differ" * bool(
                names
            )

        source = f"on the features that {source}, its model gives"
        trained, is_exact = model.in_file(wanted), model.has_float64_trees
        model.compare(
            features, answers, trained, source, shown, is_exact, _IN_FLOAT64, PREDICTION_TOLERANCE
        )

    def _labels(self, rows: Rows, answers: Arrays) -> Mapping[str, tf.Tensor]:
        """What `decode` adds to these answers in a SavedModel."""
        if not (decoding := self._decoding) or not decoding.outputs:
            return {}
        raw = from_typed(as_tensors(self._runs.request(rows)), decoding.columns)
        return decoding.labels(as_tensors(dict(answers)), decoding.key_rows(raw))

    def _try_alone(self, rows: Rows, features: Arrays, answers: Arrays) -> None:
        if self._is_nested and not self._has_equal_counts(rows):
            return
        for row in np.unique(np.linspace(0, len(rows) - 1, _ALONE_PER_BATCH).astype(int)).tolist():
            one = rows.take([row])
            alone, together = self._runs.by_front(one)[0], rows_of(features, [row])
            words = "alone it is", "in a batch it is", "Make the job compute each row by itself."
            pair = _in_one_shape(alone, together)
            self._compare_features(one, *pair, *words)
            if answers and all(np.array_equal(pair[0][name], pair[1][name]) for name in alone):
                is_padded = any(alone[name].shape != together[name].shape for name in alone)
                self._compare_alone(one, rows_of(answers, [row]), is_padded)

    def _has_equal_counts(self, rows: Rows) -> bool:
        nested = (n for n, column in self._about.input_columns.items() if column.kind.depth > 1)
        return all(len(rows.columns[name].value_lengths().unique()) == 1 for name in nested)

    def _compare_alone(self, row: Rows, together: Arrays, is_padded: bool) -> None:
        try:
            alone = self._runs.by_file(row)
        except SessionFailure:
            if is_padded:  # it needs some length, as a convolution does
                return
            raise
        assert self._model
        for key in self._model.outputs:
            own = together[key][tuple(map(slice, alone[key].shape))]
            if found := first_difference(alone[key], own, PREDICTION_TOLERANCE):
                text = (
                    f"alone it is {found.got}, but in a batch {found.wanted}, for {row.shown(0)}."
                )
                self._findings.depends_on_batch(key, text, is_padded)

    def _try_empty(self, rows: Rows) -> None:
        """Unless the saved graph needs a row itself."""
        empty = rows.take([])
        try:
            self._runs.by_graph(empty)
            answers = self._runs.by_file(empty)
        except tf.errors.OpError:
            return
        except SessionFailure as error:
            self._findings.fail("empty", f"The file fails on an empty batch: {error}.")
            return
        for key in (key for key, values in answers.items() if values.shape[:1] != (0,)):
            text = f"Output {quoted(key)} has the shape {answers[key].shape} for no rows."
            self._findings.fail("empty", text)


def _failures(
    rows: Rows, function: Callable[[Rows], Any], kind: type[Exception], start: int = 0
) -> Iterator[tuple[int, Exception]]:
    """Each row that it fails on, found by halving."""
    try:
        function(rows)
    except kind as error:
        if len(rows) == 1:
            yield start, error
            return
        half = len(rows) // 2
        yield from _failures(rows.take(range(half)), function, kind, start)
        yield from _failures(rows.take(range(half, len(rows))), function, kind, start + half)


def _in_one_shape(first: Arrays, second: Arrays) -> tuple[Arrays, Arrays]:
    """The same rows from two batches, each padded to the wider."""
    both = {name: np.split(joined([first[name], second[name]]), 2) for name in first}
    return {name: x[0] for name, x in both.items()}, {name: x[1] for name, x in both.items()}
