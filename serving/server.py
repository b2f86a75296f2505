"""`serve`: TF Serving's REST API for one model, with Starlette on Uvicorn."""

import asyncio
import base64
import json
import os
import socket
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
import uvicorn
from google.protobuf import json_format
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..columns.python_values import JSON_DECODER
from ..runtime.description import EXAMPLES, TYPED
from ..runtime.export import LoadedExport, Outputs, as_lists
from ..schemas.errors import DataError, JobError, printable, quoted, suggestion
from ..transforms.saved import cause_of

MODEL = "model"
_FORMS = 'Send {"instances": [ROW, ...]}, or {"inputs": {COLUMN: [VALUE, ...], ...}}.'
_SECONDS_TO_FINISH = 10


class TooLarge(DataError):
    pass


@dataclass(frozen=True)
class RestApi:
    export: LoadedExport
    version: str
    max_rows: int

    def status(self) -> dict[str, Any]:
        status = {"error_code": "OK", "error_message": ""}
        return {
            "model_version_status": [
                {"version": self.version, "state": "AVAILABLE", "status": status}
            ]
        }

    def metadata(self) -> dict[str, Any]:
        definitions = {
            name: json_format.MessageToDict(definition, True, preserving_proto_field_name=True)
            for name, definition in self.export.signature_definitions.items()
        }
        return {
            "model_spec": {"name": MODEL, "signature_name": "", "version": self.version},
            "metadata": {"signature_def": {"signature_def": definitions}},
        }

    def predict(self, body: bytes) -> dict[str, Any]:
        """Raises DataError for a bad request."""
        request = _parsed(body)
        is_by_row, signature = "instances" in request, request.get("signature_name") or TYPED
        data = request["instances" if is_by_row else "inputs"]
        if not isinstance(signature, str) or signature not in self.export.signatures:
            fix = suggestion(signature, self.export.signatures)
            raise DataError(f"There is no signature {quoted(signature)}. {fix}")
        self._check_rows(data, is_by_row)
        if signature == EXAMPLES:
            outputs = self._run_examples(data)
        else:
            data = self._by_column_name(data)
            if any(column.kind.depth for column in self.export.columns.values()):
                data = _unpadded(data, 2)
            outputs = self.export.predict(data, request.get("signature_name") == TYPED)
        values = as_lists(outputs)
        for key in (key for key, array in outputs[0][1].items() if array.dtype == object):
            values[key] = _plain(values[key])
        if len(values) == 1:
            return {"predictions" if is_by_row else "outputs": next(iter(values.values()))}
        if not is_by_row:
            return {"outputs": values}
        rows = zip(*values.values(), strict=True)
        return {"predictions": [dict(zip(values, row, strict=True)) for row in rows]}

    def _check_rows(self, data: Any, is_by_row: bool) -> None:
        columns = data.values() if isinstance(data, dict) and not is_by_row else [data]
        rows = max((len(column) for column in columns if isinstance(column, list)), default=0)
        if not rows:
            raise DataError(f"The request has no list of rows. {_FORMS}")
        if rows > self.max_rows:
            raise TooLarge(
                f"The request has {rows:,} rows, and the limit is {self.max_rows:,}. "
                "Send fewer, or raise --max-rows."
            )

    def _by_column_name(self, data: Any) -> Any:
        """A model of one column takes its values bare."""
        if isinstance(data, dict):
            return data
        names = list(self.export.columns)
        is_bare = len(names) == 1 and not any(_is_row(item) for item in data)
        return {names[0]: data} if is_bare else data

    def _run_examples(self, data: Any) -> Outputs:
        items, examples = data.get("examples") if isinstance(data, dict) else data, []
        if not (isinstance(items, list) and items):
            raise DataError(f'{EXAMPLES} takes one input. Send a list of rows as "examples".')
        for row, item in enumerate(items):
            try:
                examples.append(base64.b64decode(item.get("examples", item)["b64"], validate=True))
            except (AttributeError, LookupError, TypeError, ValueError):
                raise DataError(
                    f'Row {row}: give a serialized tf.Example as {{"b64": ...}}.'
                ) from None
        try:
            return self.export.call(EXAMPLES, {"examples": np.array(examples, object)})
        except tf.errors.InvalidArgumentError as error:
            raise DataError(f"{cause_of(error)}. Check the tf.Examples.") from None


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        request = JSON_DECODER.decode(body.decode("utf-8-sig"))
    except (UnicodeDecodeError, json.JSONDecodeError) as error:
        raise DataError(f"The body is not JSON in UTF-8: {error}. {_FORMS}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise DataError(f"The body needs one of `instances` and `inputs`. {_FORMS}")
    return request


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


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise JobError(
            f"Can't listen on {quoted(host)}, port {port}: {cause}. Change --host or --port."
        ) from None
    # Otherwise an answer's body waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create(api: RestApi, max_bytes: int) -> uvicorn.Server:
    """Its `run` lasts until SIGINT or SIGTERM. Requests under way are answered first."""
    # Few threads: Python runs one at a time, and each keeps memory of its own.
    threads = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    config = uvicorn.Config(
        _application(api, threads, max_bytes),
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def _application(api: RestApi, threads: ThreadPoolExecutor, max_bytes: int) -> Starlette:
    def check_model(request: Request) -> None:
        name, version = request.path_params["name"], request.path_params.get("version", api.version)
        if request.url.path.endswith(":predict") and request.method != "POST":
            raise HTTPException(405)
        if (name, version) != (MODEL, api.version):
            raise HTTPException(404, f'This server has only "{MODEL}", version {api.version}.')

    def describing(answer: Callable[[], Any]) -> Callable[[Request], Any]:
        async def get(request: Request) -> Response:
            check_model(request)
            return _json(answer())

        return get

    async def predict(request: Request) -> Response:
        check_model(request)
        body = await _body(request, max_bytes)
        return await asyncio.wrap_future(threads.submit(_answer, api, body))

    routes = []
    for model in ("/v1/models/{name}/versions/{version}", "/v1/models/{name}"):
        routes += [
            Route(f"{model}:predict", predict, methods=["POST"]),
            Route(f"{model}/metadata", describing(api.metadata)),
            Route(model, describing(api.status)),
        ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal})


async def _body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(
        413, f"The body is over the limit of {limit:,} bytes. Send less, or raise --max-bytes."
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    return bytes(body)


def _answer(api: RestApi, body: bytes) -> Response:
    try:
        return _json(api.predict(body))
    except DataError as error:
        return _json({"error": str(error)}, 413 if isinstance(error, TooLarge) else 400)
    except RecursionError:
        return _json({"error": "The body is nested too deeply. Send only the columns."}, 400)
    except Exception as error:  # the server lives on, and its operator learns of it
        text = f"The model failed: {type(error).__name__}: {cause_of(error)}."
        print(printable(text), file=sys.stderr, flush=True)
        return _json({"error": text}, 500)


async def _refusal(_: Request, error: Any) -> Response:
    hint = f". Predictions are at POST /v1/models/{MODEL}:predict."
    text = error.detail if error.detail.endswith(".") else error.detail + hint
    return _json({"error": text}, error.status_code)


def _json(value: Any, status: int = 200) -> Response:
    """As in TF Serving, a NaN is written bare. Names stay readable in any script."""
    body = (json.dumps(value, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
    return Response(body, status, media_type="application/json")
