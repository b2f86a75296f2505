"""`serve`: the REST API over HTTP, with Starlette on Uvicorn."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ..schemas.errors import DataError, JobError, printable, quoted
from ..transforms.saved import cause_of
from .rest import MODEL, RestApi, TooLarge

_SECONDS_TO_FINISH = 10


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
