"""Compares what a file's model answers with what it should."""

import contextlib
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from ....runtime.description import MATRIX
from ....schemas.errors import brief, counted, first_line_of, quoted
from ....transforms.onnx.session import SessionFailure, open_session, run_session
from ...export.decoding import choose_it_yourself
from ...models.converted import Arrays
from ..findings import Findings, difference_in_row
from .model_inputs import has_float64_trees, on_thresholds, seeded_inputs
from .runs import Runs

MODEL_TOLERANCE = 1e-5
NATIVE = "the model's own library gives"
_ROUNDING, _ROUNDING_TRIALS, _TRIED_ALONE = 2.0**-22, 8, 32
Model = Callable[[Arrays], Arrays]


class ModelCheck:
    """Inputs go by the names of the seams, and answers by the keys of `predict`."""

    def __init__(
        self,
        runs: Runs,
        keys: Sequence[str],
        native: Model | None,
        findings: Findings,
        takes_likeliest: Callable[[Arrays], np.ndarray] | None = None,
    ) -> None:
        """`keys` are of the model's own outputs. `native` takes inputs by its own names."""
        self.outputs = {key: runs.about.outputs[key] for key in keys}
        self._model = runs.model_part(self.outputs.values())
        self._session = open_session(self._model.SerializeToString())
        self._seams = runs.seams
        self._native, self._takes_likeliest = native, takes_likeliest
        self._findings = findings
        self.has_float64_trees = has_float64_trees(self._model)

    def in_file(self, inputs: Arrays) -> Arrays:
        answers = run_session(self._session, inputs)
        return {key: answers[name] for key, name in self.outputs.items()}

    def natively(self, inputs: Arrays, are_real: bool = False) -> Arrays | None:
        """None if it refuses them, as a library may for a category that it never saw."""
        if self._native is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                given = {own: inputs[x] for own, x in self._seams.names.items()}
                answers = self._native(given)
                if self._takes_likeliest and not self._takes_likeliest(given).all():
                    text = "The model's own predict doesn't always give its likeliest class."
                    self._findings.fail("label", text, choose_it_yourself())
        except Exception as error:  # each library raises its own
            if are_real:
                text = f"The model refuses the sample's features: {first_line_of(error)[:300]}."
                self._findings.fail("native", text, "Train it on this output's features.")
            return None
        return {key: np.asarray(answers[key]) for key in self.outputs}

    def try_made_up_inputs(self) -> tuple[Arrays, Arrays]:
        """Against the native model. Returns the inputs that it took, and its answers."""
        inputs = seeded_inputs(self._seams)
        kept = self._try(inputs, is_exact=self.has_float64_trees)
        if self._seams.columns is not None:
            matrix = on_thresholds(self._model, self._seams, inputs[MATRIX])
            if len(matrix) and (found := self._try({MATRIX: matrix}, is_exact=True))[0]:
                return found
        return kept

    def replay(self, inputs: Arrays, answers: Arrays) -> str:
        """Those that were kept at the export. Returns how many they are."""
        source = "at the export, the model's own library gave"
        if inputs:
            self._compare_on(inputs, answers, source, self.has_float64_trees)
        return counted(len(next(iter(inputs.values()), ())), "made-up input")

    def _try(self, inputs: Arrays, is_exact: bool) -> tuple[Arrays, Arrays]:
        if (answers := self.natively(inputs)) is None:
            rows = range(min(len(next(iter(inputs.values()))), _TRIED_ALONE))
            taken = [row for row in rows if self.natively(rows_of(inputs, [row])) is not None]
            if not taken or (answers := self.natively(inputs := rows_of(inputs, taken))) is None:
                return {}, {}
        self._compare_on(inputs, answers, NATIVE, is_exact)
        return inputs, answers

    def _compare_on(self, inputs: Arrays, wanted: Arrays, source: str, is_exact: bool) -> None:
        def shown(row: int) -> str:
            features = list(self._seams.by_feature(rows_of(inputs, [row])).items())
            cells = (f"{quoted(name)}: {brief(x[0:1].tolist()[0])}" for name, x in features[:8])
            return f"the made-up features {{{', '.join(cells)}{', …' * (len(features) > 8)}}}"

        try:
            got = self.in_file(inputs)
        except SessionFailure as error:
            self._findings.fail("model", f"The file's model fails on made-up features: {error}.")
            return
        self.compare(inputs, got, wanted, source, shown, is_exact)

    def compare(
        self,
        inputs: Arrays,
        got: Arrays,
        wanted: Arrays,
        source: str,
        shown: Callable[[int], str],
        is_exact: bool,
        fix: str | None = None,
        tolerance: float = MODEL_TOLERANCE,
    ) -> None:
        for key in self.outputs:
            if got[key].shape != wanted[key].shape:
                text = (
                    f"the file gives the shape {got[key].shape}, but {source} {wanted[key].shape}"
                )
                self._findings.fail(f"output {key}", f"Output {quoted(key)}: {text}.", fix)
                continue
            excess = _distances(got[key], wanted[key]) - tolerance * _scale(wanted[key])
            if (excess > 0).any() and not is_exact:
                excess -= 4 * self._rounding_error(inputs, key)
            for row in np.flatnonzero(~(excess <= 0))[:1].tolist():
                if found := difference_in_row(row, got[key][row], wanted[key][row], 0):
                    text = f"the file gives {found.got}, but {source} {found.wanted}"
                    text = f"Output {quoted(key)}: {text}, for {shown(row)}."
                    self._findings.fail(f"output {key}", text, fix)

    def _rounding_error(self, inputs: Arrays, key: str) -> np.ndarray:
        """For each row, how far the answer moves with the last bits of the float inputs.

        Two libraries round a float32 sum in their own ways, so they differ by about as much.
        """
        random, answer = np.random.default_rng(0), self.in_file(inputs)[key]
        specs = [self._seams.manifest.features[c.feature] for c in self._seams.columns or ()]
        step = _ROUNDING * np.array([spec.cardinality is None for spec in specs] or 1)
        moves = [np.zeros(len(answer))]
        for _ in range(_ROUNDING_TRIALS):
            moved = {
                name: (x * (1 + step * random.uniform(-1, 1, x.shape))).astype(x.dtype)
                for name, x in inputs.items()
                if x.dtype.kind == "f"
            }
            with contextlib.suppress(SessionFailure):
                moves.append(_distances(self.in_file({**inputs, **moved})[key], answer))
        return np.nan_to_num(np.max(moves, 0))


def rows_of(arrays: Arrays, rows: list[int] | np.ndarray) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def _distances(got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The largest in each row. NaN equals NaN, and is infinitely far from a number."""
    if got.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(np.abs(got.astype(np.float64) - wanted), nan=np.inf, posinf=np.inf)
        gaps[(got == wanted) | (np.isnan(got) & np.isnan(wanted))] = 0
    else:
        gaps = (got != wanted).astype(np.float64)
    return gaps.max(tuple(range(1, gaps.ndim)), initial=0)


def _scale(wanted: np.ndarray) -> float:
    """A float32 sum that comes out near 0 has the error of its largest terms."""
    if wanted.dtype.kind != "f":
        return 0
    return float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
