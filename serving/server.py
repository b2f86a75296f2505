"""`serve`'s HTTP, with Starlette on Uvicorn: routes, uploads, answers and their deadlines."""

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, Protocol

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from ..schemas.errors import JobError, quoted
from ..schemas.private_apis import ClosedWhenIdle
from .admission import LIGHT_WORK, Chunk, Limits, Pause, Refusal, Room, Steps, Visit, Workers
from .answers import as_json, error_chunk

MODEL = "model"
_SECONDS_TO_FINISH = 8
"""So that the process ends within the 10 s that Docker gives it."""
_PART_BYTES = 1 << 16
"""Bodies that grew in one piece each would leave gaps in memory, of several times their size."""
_JSON = "application/json"


class Api(Protocol):
    @property
    def version(self) -> str: ...

    def status(self) -> Any: ...

    def metadata(self) -> Any: ...

    def predict(self, body: list[bytearray]) -> Steps: ...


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


def create(api: Api, limits: Limits) -> uvicorn.Server:
    """Its `run` lasts until SIGINT or SIGTERM, and a little longer for requests under way."""

    class Connection(ClosedWhenIdle, H11Protocol):
        patience = limits.client_timeout

    config = uvicorn.Config(
        _application(api, limits),
        http=Connection,
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def _application(api: Api, limits: Limits) -> Starlette:
    workers = Workers()
    prediction = _Prediction(api, limits, Room(limits), workers)

    def check_model(request: Request) -> None:
        name, version = request.path_params["name"], request.path_params.get("version", api.version)
        if request.url.path.endswith(":predict") and request.method != "POST":
            raise HTTPException(405)
        if (name, version) != (MODEL, api.version):
            raise HTTPException(404, f'This server has only "{MODEL}", version {api.version}.')

    def describing(answer: Callable[[], Any]) -> Callable[[Request], Any]:
        async def get(request: Request) -> Response:
            check_model(request)
            return Response(as_json(answer()), media_type=_JSON)

        return get

    async def predict(request: Request) -> ASGIApp:
        check_model(request)
        return prediction

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with workers.running():
            yield

    routes = []
    for model in ("/v1/models/{name}/versions/{version}", "/v1/models/{name}"):
        routes += [
            Route(f"{model}:predict", predict, methods=["POST"]),
            Route(f"{model}/metadata", describing(api.metadata)),
            Route(model, describing(api.status)),
        ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refusal}, lifespan=lifespan)


@dataclass(frozen=True)
class _Prediction:
    """Plain ASGI, since a request has its place in the room until its answer is sent."""

    api: Api
    limits: Limits
    room: Room
    workers: Workers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, body, has_begun = Request(scope, receive), [bytearray()], False
        announced = int(request.headers.get("content-length", 0))
        try:
            self._check_size(announced)
            async with self.room.visit(announced) as visit:
                await self._read(request, body, visit)
                async with contextlib.aclosing(self._chunks(request, body, visit)) as chunks:
                    async for chunk in chunks:
                        is_first, has_begun = not has_begun, True
                        await _send(send, chunk, is_first)
        except Refusal as refusal:
            body.clear()  # the traceback would keep it until the next garbage collection
            if not has_begun:  # or else Uvicorn closes the connection, short of the last chunk
                await _send(send, error_chunk(refusal.status, str(refusal)), True)

    async def _chunks(
        self, request: Request, body: list[bytearray], visit: Visit
    ) -> AsyncGenerator[Chunk, None]:
        steps, work = self.api.predict(body), visit.held_bytes
        hold, watcher = functools.partial(self.room.hold, visit), _watch_for_hang_up(request, visit)
        try:
            while True:
                visit.wait_for_server()
                chunk = await self.workers.next_chunk(steps, Pause(work, visit.held_bytes), hold)
                visit.wait_for_client()
                yield chunk
                if chunk.is_last:
                    return
                work = LIGHT_WORK  # a chunk is quick to write, but any light request goes first
        finally:
            watcher.cancel()
            del steps  # as for the body

    async def _read(self, request: Request, body: list[bytearray], visit: Visit) -> None:
        size = 0
        try:
            async for data in request.stream():
                self._check_size(size := size + len(data))
                if len(body[-1]) >= _PART_BYTES:
                    body.append(bytearray())
                body[-1] += data
                visit.moved(len(data))
                self.room.hold(visit, size)
        except ClientDisconnect:
            raise Refusal(400, "The body was cut short.") from None

    def _check_size(self, size: int) -> None:
        if size > (limit := self.limits.max_bytes):
            fix = "Send less, or raise --max-bytes."
            raise Refusal(413, f"The body is over the limit of {limit:,} bytes. {fix}")


def _watch_for_hang_up(request: Request, visit: Visit) -> "asyncio.Task[None]":
    async def watch() -> None:
        await request.receive()  # after the body, ASGI has only http.disconnect
        visit.end(Refusal(400, "The client hung up."))

    return asyncio.create_task(watch())


async def _send(send: Send, chunk: Chunk, is_first: bool) -> None:
    if is_first:
        headers = [(b"content-type", _JSON.encode())]
        headers += [(b"content-length", b"%d" % len(chunk.data))] if chunk.is_last else []
        await send({"type": "http.response.start", "status": chunk.status, "headers": headers})
    await send({"type": "http.response.body", "body": chunk.data, "more_body": not chunk.is_last})


async def _refusal(_: Request, error: Any) -> Response:
    hint = f". Predictions are at POST /v1/models/{MODEL}:predict."
    text = error.detail if error.detail.endswith(".") else error.detail + hint
    return Response(as_json({"error": text}), error.status_code, media_type=_JSON)
