"""Sends the sample through each signature of a SavedModel, as a model server would."""

import contextlib
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from ...runtime.description import EXAMPLES, TEXT, TYPED, Description
from ...runtime.export.saved_model_engine import features_inside, padded_sizes
from ...runtime.featurizer import Featurizer
from ...runtime.requests import as_request, as_tensors, rounded_rows
from ...schemas.errors import counted, quoted
from ...schemas.private_apis import ARCHIVE_ATTRIBUTE
from ...transforms.images import SIZE_SUFFIX
from ...transforms.saved import load_saved_model
from .findings import (
    PREDICTION_TOLERANCE,
    TRAIN_AGAIN,
    Difference,
    Findings,
    difference_in_row,
    first_difference,
)
from .sample import Sample

_ALONE_PER_BATCH = 16
_FROM_RECORD = "the model gives, from the record,"


def check_saved_model(
    folder: str, about: Description, sample: Sample, featurizer: Featurizer, findings: Findings
) -> None:
    check = _Check(folder, about, featurizer, findings)
    with contextlib.closing(check.session):
        check.run(sample)


class _Check:
    """The export is loaded as a model server loads it and, to see inside it, as Python does."""

    def __init__(
        self, folder: str, about: Description, featurizer: Featurizer, findings: Findings
    ) -> None:
        self._about = about
        self._featurizer = featurizer
        self._findings = findings
        self._loaded = load_saved_model(folder)  # which owns the variables that its parts use
        logger = tf.get_logger()
        level = logger.level
        logger.setLevel("ERROR")  # TensorFlow calls this loader deprecated, for Python programs
        try:
            with tf.Graph().as_default():
                self.session = tf.compat.v1.Session()
                meta_graph = tf.compat.v1.saved_model.load(self.session, ["serve"], folder)
        finally:
            logger.setLevel(level)
        self._signatures = meta_graph.signature_def

    def run(self, sample: Sample) -> None:
        if broken := [weight for weight in self._loaded.variables if _has_nan(weight.numpy())]:
            name = quoted(broken[0].name.removesuffix(":0"))
            self._findings.fail("weights", f"The model's weight {name} holds NaN.", TRAIN_AGAIN)
        sample = sample.servable(self._about, self._findings.warnings)
        for signature in (s for s in (TYPED, TEXT, EXAMPLES) if s in self._signatures):
            rows, note = self._carried(signature, sample)
            for batch in rows.batches():
                self._replay(signature, batch)
                for how, other in batch.variants(self._about.events):
                    self._replay(signature, other, how)
            what = "features and predictions" if self._about.has_model else "features"
            self._findings.passed.append(
                f"the export's {signature}, in a Session: {what} match"
                f"{rows.events_note(self._about.events)}{note}"
                if len(rows)
                else f"no rows through the export's {signature}{note}"
            )

    def _carried(self, signature: str, sample: Sample) -> tuple[Sample, str]:
        """The rows in a form that the signature can take, and a note on those that it can't."""
        if signature == TYPED:
            columns = self._about.input_columns.items()
            rounded = np.any([rounded_rows(sample.values[n], c.kind) for n, c in columns], 0)
            left_out = counted(rounded.sum(), "row")
            note = f" (without {left_out} with ints above 2^53, which it rounds)"
            return sample.take(np.flatnonzero(~rounded)), note if rounded.any() else ""
        cells, others = dict(sample.cells), []
        for name in self._about.inputs if signature == TEXT else ():
            if (rows := sample.unreadable(name, cells[name])).any():
                others.append(name)
                self._findings.warnings[f"spelling {name}"] = (
                    f"serve_text doesn't take the spelling of column {quoted(name)} in "
                    f"{counted(rows.sum(), 'sampled row')}, as in "
                    f"{quoted(cells[name][int(rows.argmax())].as_py())}. Convert such cells in "
                    "the client."
                )
                cells[name] = pc.if_else(rows, sample.respelled(name), cells[name])
        note = f" (with {counted(len(others), 'column')} respelled)" if others else ""
        return replace(sample, cells=cells), note

    def _request(self, signature: str, rows: Sample) -> dict[str, np.ndarray]:
        arrays = rows.cells if signature == TEXT else rows.values
        return as_request(signature, arrays, self._about.input_columns)

    def _serve(self, signature: str, rows: Sample) -> dict[str, np.ndarray]:
        tensors, request = self._signatures[signature], self._request(signature, rows)
        feeds = {tensors.inputs[key].name: value for key, value in request.items()}
        return self.session.run({key: out.name for key, out in tensors.outputs.items()}, feeds)

    def _replay(self, signature: str, batch: Sample, how: str = "") -> None:
        findings, names = self._findings, self._about.features
        source = f"the export's {signature}"
        parts = getattr(self._loaded, ARCHIVE_ATTRIBUTE)
        stored = self._featurizer.graph.model_inputs(batch.served(self._featurizer), names)
        given = as_tensors(self._request(signature, batch))
        inside = features_inside(parts, signature, given)
        features, keys = dict(zip(names, inside, strict=False)), inside[len(names) :]  # decode's
        findings.compare_features(source, features, stored, batch, how)
        if findings.unsteady.intersection(names):
            return
        try:
            expected = parts.predict([*stored.values(), *keys])
        except TypeError:
            findings.fail("shape", "The export's model takes features of another shape.")
            return
        served = self._serve(signature, batch)
        for key, value in served.items():
            if not findings.check_finite(key, value):
                continue
            if found := first_difference(value, expected[key], PREDICTION_TOLERANCE):
                text = found.described(batch, f"{source}{how} gives", _FROM_RECORD)
                findings.fail(f"{source} output {key}", f"Output {quoted(key)}: {text}")
        if signature == EXAMPLES and self._about.has_model and not how:
            self._replay_alone(batch, served)

    def _replay_alone(self, batch: Sample, together: dict[str, np.ndarray]) -> None:
        """Rows of the same extents need no padding, so among them only the model is at fault."""
        extents, findings = self._extents(batch), self._findings
        shortest = np.argsort(extents.sum(1), kind="stable")[:4].tolist()
        for row in dict.fromkeys(shortest + batch.spread(_ALONE_PER_BATCH)):
            alone = self._serve(EXAMPLES, batch.take([row]))
            for key in (key for key, value in together.items() if value.shape[:1] == (len(batch),)):
                if not (found := _difference(row, alone[key][0], together[key][row])):
                    continue
                text = found.described(batch, "a row alone gives", "in a batch it gives")
                alike = np.flatnonzero((extents == extents[row]).all(1))
                unpadded = self._serve(EXAMPLES, batch.take(alike))[key]
                is_own = _difference(row, alone[key][0], unpadded[np.searchsorted(alike, row)])
                findings.depends_on_batch(key, text, is_from_padding=not is_own)

    def _extents(self, batch: Sample) -> np.ndarray:
        """For each row, every size to which a batch is padded."""
        stored, names = batch.stored, self._about.features
        images = [stored[n + SIZE_SUFFIX].numpy() for n in names if n + SIZE_SUFFIX in stored]
        return np.hstack([padded_sizes([stored[name] for name in names], len(batch)), *images])


def _difference(row: int, alone: np.ndarray, in_batch: np.ndarray) -> Difference | None:
    """An output for each step is longer in a batch, by the padding."""
    own = np.asarray(in_batch)[tuple(map(slice, np.shape(alone)))]
    return difference_in_row(row, alone, own, PREDICTION_TOLERANCE)


def _has_nan(array: np.ndarray) -> bool:
    return bool(np.any(array != array))
