"""Sends the sample through each signature of an export, as a model server would."""

import contextlib
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from ...runtime.description import EXAMPLES, TEXT, TYPED, Description
from ...runtime.export import features_inside, padded_sizes
from ...runtime.featurizer import Featurizer
from ...runtime.requests import MOST_PADDED, as_request, as_tensors, padded_size, rounded_rows
from ...schemas.errors import counted, quoted
from ...schemas.private_apis import ARCHIVE_ATTRIBUTE
from ...transforms.images import SIZE_SUFFIX
from ...transforms.saved import load_saved_model
from .findings import (
    PREDICTION_TOLERANCE,
    Difference,
    Findings,
    difference_in_row,
    first_difference,
)
from .sample import Sample

_ALONE_PER_BATCH = 16
_FROM_RECORD = "the model gives, from the record,"
_TRAIN_AGAIN = "Train the model again, with a lower learning rate if its loss became NaN."


def check_export(
    folder: str, about: Description, sample: Sample, featurizer: Featurizer, findings: Findings
) -> None:
    manifest = sample.manifest
    schema = manifest.schema
    foreign = [name for name in about.features if name not in manifest.features]
    foreign += [name for name, kind in about.types.items() if str(schema.get(name)) != kind]
    if foreign or about.fit_id not in (None, manifest.fit_id):
        cause = (
            f"this one has no {quoted(foreign[0])} of the same type"
            if foreign
            else f"its fit is {about.fit_id}, and this one's is {manifest.fit_id}"
        )
        findings.fail(
            "export",
            f"The export was made from another output: {cause}.",
            "Verify it with its own output, or train on this one and export again.",
        )
    if not foreign:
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
            self._findings.fail("weights", f"The model's weight {name} holds NaN.", _TRAIN_AGAIN)
        sample = self._without_unpaddable(self._without_listed(sample))
        for signature in (s for s in (TYPED, TEXT, EXAMPLES) if s in self._signatures):
            rows, note = self._carried(signature, sample)
            for batch in rows.batches():
                self._replay(signature, batch)
            what = "features and predictions" if self._about.has_model else "features"
            self._findings.passed.append(
                f"the export's {signature}, in a Session: {what} match{note}"
                if len(rows)
                else f"no rows through the export's {signature}{note}"
            )

    def _without_listed(self, sample: Sample) -> Sample:
        """Format 1 took -999.0 for a number where -999 was listed. No request can ask for that."""
        keep = np.ones(len(sample), bool)
        for name in self._about.inputs if not sample.manifest.graph_cleans else ():
            if (rows := sample.unreadable(name, sample.respelled(name))).any():
                keep &= ~rows
                self._findings.warnings[f"listed {name}"] = (
                    f"Column {quoted(name)}: the records hold as a number what missing_values "
                    "lists, and serving takes it as missing. Run the job again."
                )
        return sample.take(np.flatnonzero(keep))

    def _without_unpaddable(self, sample: Sample) -> Sample:
        """Even alone, a row of lists is padded to its count of lists times the longest of them."""
        keep = np.ones(len(sample), bool)
        for name in (n for n, column in self._about.input_columns.items() if column.kind.depth > 1):
            rows = (sample.values[name][row : row + 1] for row in range(len(sample)))
            fits = np.array([padded_size(row) <= MOST_PADDED for row in rows], bool)
            if not fits.all():
                keep &= fits
                self._findings.warnings[f"padded {name}"] = (
                    f"Column {quoted(name)}: {counted((~fits).sum(), 'sampled row')} would have "
                    f"over {MOST_PADDED:,} values with padding, so the export was checked without "
                    "such rows. Send them to serve_examples, with a model that takes ragged lists."
                )
        return sample.take(np.flatnonzero(keep))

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

    def _replay(self, signature: str, batch: Sample) -> None:
        findings, names = self._findings, self._about.features
        source = f"the export's {signature}"
        parts = getattr(self._loaded, ARCHIVE_ATTRIBUTE)
        stored = self._featurizer.graph.model_inputs(batch.served(self._featurizer), names)
        given = as_tensors(self._request(signature, batch))
        features = dict(zip(names, features_inside(parts, signature, given), strict=True))
        findings.compare_features(source, features, stored, batch)
        if findings.unsteady.intersection(names):
            return
        try:
            expected = parts.predict(list(stored.values()))
        except TypeError:
            findings.fail("shape", "The export's model takes features of another shape.")
            return
        served = self._serve(signature, batch)
        for key, value in served.items():
            if _has_nan(value) or (value.dtype.kind == "f" and np.isposinf(value).any()):
                text = f"Output {quoted(key)}: the model gives NaN or infinity."
                findings.fail(f"finite {key}", text, _TRAIN_AGAIN)
            elif found := first_difference(tf.constant(value), expected[key], PREDICTION_TOLERANCE):
                text = found.described(batch, f"{source} gives", _FROM_RECORD)
                findings.fail(f"{source} output {key}", f"Output {quoted(key)}: {text}")
        if signature == EXAMPLES and self._about.has_model:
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
                if _difference(row, alone[key][0], unpadded[np.searchsorted(alike, row)]):
                    findings.fail(
                        f"alone {key}",
                        f"Output {quoted(key)} depends on its batch, or on chance: {text}",
                        "Make the model compute each row by itself when it is not training.",
                    )
                else:
                    findings.warnings.setdefault(
                        f"padding {key}",
                        f"Output {quoted(key)} depends on its batch's padding: {text} `serve` and "
                        "`predict` don't pad, but training and TF Serving do. Mask the padding in "
                        "the model, or fix the size with `pad: N` or `resize`.",
                    )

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
