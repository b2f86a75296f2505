"""TF Serving's REST format for one export: from a body to its answer, in bounded steps."""

import base64
import functools
import json
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..columns.python_values import NumberText
from ..runtime.batch import Batch
from ..runtime.description import EXAMPLES, TALLIES, TEXT, TYPED
from ..runtime.export.base import LoadedExport
from ..runtime.export.sizes import Call, Plan
from ..runtime.history.held import HeldTable, HeldTables
from ..runtime.history.recency import as_time
from ..schemas.errors import DataError, quoted, suggestion
from ..schemas.history.durations import as_duration
from ..transforms.saved import cause_of
from .admission import Limits, Pause, Refusal, Steps
from .answers import answer_chunks, error_chunk, values_in
from .log_lines import log_entry
from .metrics import Metrics
from .notices import say
from .padded_events import with_events_as_objects
from .request_log import RequestLog
from .trials import Trials

_FORMS = 'Send {"instances": [ROW, ...]}, or {"inputs": {COLUMN: [VALUE, ...], ...}}.'
_JSON_VALUE = 10
"""As a Python object, a value of a body counts as this many of a tensor's."""
_WORK_PER_BYTE, _WORK_PER_VALUE = 4, 100


@dataclass(frozen=True)
class ServedTable:
    table: HeldTable
    loaded_at: float
    problem: str | None = None
    """Why a newer version is not in service."""

    def status(self) -> dict[str, Any]:
        table = self.table
        return {
            "last_event": as_time(table.last) if len(table) else None,
            "events": len(table),
            "loaded_at": as_time(int(self.loaded_at)),
            "tolerance": as_duration(table.spec.tolerance or 0) if len(table) else None,
            "warnings": list(table.warnings),
            "error": self.problem,
        }


@dataclass(frozen=True)
class RestApi:
    export: LoadedExport
    version: str
    limits: Limits
    tables: Mapping[str, ServedTable] = field(default_factory=dict)
    """Another thread may replace one. A request keeps those that it began with."""
    metrics: Metrics = field(default_factory=Metrics)
    log: RequestLog | None = None

    def metadata(self, name: str) -> dict[str, Any]:
        about = self.export.description
        return {
            "model_spec": {"name": name, "signature_name": "", "version": self.version},
            "metadata": {
                "signature_def": {"signature_def": self.export.signature_definitions},
                "classes": about.classes,
                "fit_id": about.fit_id,
            },
        }

    def predict(self, body: list[bytearray]) -> Steps:
        """The body is in parts, and is emptied once it is read."""
        try:
            self.check_body(values := values_in_body(body))
            size = sum(map(len, body))
            yield Pause(_WORK_PER_BYTE * size + _WORK_PER_VALUE * values, size)
            # One step, so that the body's Python objects never wait in a queue.
            plan, is_by_row = self.plan(parsed(body), values, tables := self.held_tables())
            calls, tallies = yield from self.calls(plan)
            self.record(plan.rows(), tables, calls, tallies)
            yield from answer_chunks(calls, is_by_row, self.version)
            return
        except Refusal as refusal:
            status, text = refusal.status, str(refusal)
        except DataError as error:
            status, text = 400, str(error)
        except RecursionError:
            status, text = 400, "The body is nested too deeply. Send only the columns."
        except Exception as error:  # the server lives on, and its operator learns of it
            status, text = 500, f"The model failed: {type(error).__name__}: {cause_of(error)}."
            say(text)
        yield error_chunk(status, text)

    @functools.cached_property
    def trials(self) -> Trials:
        return Trials(self.export)

    def held_tables(self) -> HeldTables:
        return HeldTables({name: served.table for name, served in self.tables.items()})

    def plan(self, request: dict[str, Any], values: int, tables: HeldTables) -> tuple[Plan, bool]:
        """Also tells whether the answer is by row. `values` is that of `values_in_body`."""
        is_by_row, signature = "instances" in request, request.get("signature_name") or TYPED
        data = request["instances" if is_by_row else "inputs"]
        known = sorted({*self.export.signature_definitions, TEXT})  # the readers take any text
        if signature not in known:
            fix = suggestion(signature, known)
            raise DataError(f"There is no signature {quoted(signature)}. {fix}")
        self._check_rows(data, is_by_row)
        if signature == EXAMPLES and self.tables:
            raise DataError(
                f"{EXAMPLES} takes a row's events from its tf.Example, and this server has a table "
                "of them. Send the rows as objects, and name no signature."
            )
        keys = self.export.description.keys if self.log else ()
        if signature == EXAMPLES:
            return self.export.plan_examples(_examples(data), keys), is_by_row
        data = with_events_as_objects(self._by_column_name(data), self.export.description)
        if any(c.kind.depth and not c.kind.of_events for c in self.export.columns.values()):
            data = _unpadded(data, 2)
            self.check_body(values + self.export.items_in_text(data))
        is_typed = request.get("signature_name") == TYPED
        return self.export.plan(data, is_typed, tables, keys), is_by_row

    def calls(self, plan: Plan) -> Generator[Pause, None, tuple[list[Call], np.ndarray]]:
        """Also gives the sum of the rows' TALLIES."""
        most, work = self.limits.max_values, plan.work()
        _check("The images have", plan.pixels.sum(), "pixels", self.limits.max_pixels)
        _check("The answer would have", len(work) * plan.widths.of_outputs, "values", most)
        _check("The events in the rows' windows have", plan.joined, "values", most)
        makers = "events, lists" if self.export.description.events else "lists"
        pause = Pause(work.sum(), plan.nbytes)
        for row in np.flatnonzero(work > most).tolist():
            yield pause
            what = f"Row {row}: its {makers}, text or images would make"
            _check(what, plan.values_of(row, most), "values", most)
        yield pause
        calls, values, nbytes = [], 0, 0
        tallies = np.zeros(2 * len(self.export.description.vocabularies), np.int64)
        for rows, outputs in plan.calls:
            tallies += outputs.pop(TALLIES).sum(0) if TALLIES in outputs else 0
            calls.append((rows, outputs))
            values += sum(map(values_in, outputs.values()))
            _check("The answer would have at least", values, "values", most)
            nbytes += sum(array.nbytes for array in outputs.values())
            held = plan.nbytes + max(nbytes, 4 * values)  # nbytes leaves out what strings hold
            pause = Pause(pause.work_left - work[rows].sum(), held)
            yield pause
        return calls, tallies.reshape(-1, 2)

    def record(
        self, rows: Batch, tables: HeldTables, calls: list[Call], tallies: np.ndarray
    ) -> None:
        about = self.export.description
        self.metrics.count_rows(about, len(rows), rows.columns, tallies)
        if self.log and (marked := self.log.sample(len(rows))).any():
            self.log.add(log_entry(about, self.version, rows, tables, calls, marked))

    def check_body(self, values: int) -> None:
        if values > (most := self.limits.max_values // _JSON_VALUE):
            raise Refusal(
                413,
                f"The body has about {values:,} values, by its commas and brackets, and the limit "
                f"is {most:,}. Send less, or raise --max-values to {_JSON_VALUE * values:,}.",
            )

    def _check_rows(self, data: Any, is_by_row: bool) -> None:
        columns = data.values() if isinstance(data, dict) and not is_by_row else [data]
        rows = max((len(column) for column in columns if isinstance(column, list)), default=0)
        if not rows:
            raise DataError(f"The request has no list of rows. {_FORMS}")
        _check("The request has", rows, "rows", self.limits.max_rows)

    def _by_column_name(self, data: Any) -> Any:
        """A model of one column takes its values bare."""
        if isinstance(data, dict):
            return data
        names = list(self.export.columns)
        is_bare = len(names) == 1 and not any(_is_row(item) for item in data)
        return {names[0]: data} if is_bare else data


def _check(what: str, count: int, unit: str, limit: int) -> None:
    if count > limit:
        fix = f"Send less, or raise --max-{unit}."
        raise Refusal(413, f"{what} {count:,} {unit}, and the limit is {limit:,}. {fix}")


def _examples(data: Any) -> list[bytes]:
    items, examples = data.get("examples") if isinstance(data, dict) else data, []
    if not (isinstance(items, list) and items):
        raise DataError(f'{EXAMPLES} takes one input. Send a list of rows as "examples".')
    for row, item in enumerate(items):
        try:
            examples.append(base64.b64decode(item.get("examples", item)["b64"], validate=True))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise DataError(f'Row {row}: give a serialized tf.Example as {{"b64": ...}}.') from None
    return examples


def values_in_body(body: Iterable[bytearray]) -> int:
    return sum(part.count(mark) for part in body for mark in b",[{")


def parsed(body: list[bytearray]) -> dict[str, Any]:
    """It empties the list."""
    try:
        text = b"".join(body).decode("utf-8-sig")
        body.clear()
        request = json.loads(text, parse_int=_number, parse_float=_number, parse_constant=float)
    except (UnicodeDecodeError, json.JSONDecodeError) as error:
        raise DataError(f"The body is not JSON in UTF-8: {error}. {_FORMS}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise DataError(f"The body needs one of `instances` and `inputs`. {_FORMS}")
    return request


def _number(text: str) -> NumberText:
    """Unless it calls Python code, the parser holds the interpreter's lock for the whole body."""
    return NumberText(text)


def _unpadded(value: Any, above_cells: int) -> Any:
    """A client of TF Serving fills the end of a short list with "" or NaN."""
    if isinstance(value, dict) and above_cells > 0:
        return {key: _unpadded(item, above_cells - 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = [_unpadded(item, above_cells - 1) for item in value]
    while above_cells <= 0 and items and (items[-1] == "" or items[-1] != items[-1]):
        items.pop()
    return items


def _is_row(item: Any) -> bool:
    return isinstance(item, Mapping) and list(item) != ["b64"]
