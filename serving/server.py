"""`serve`'s HTTP, with Starlette on Uvicorn: routes, uploads, answers and their deadlines."""

import asyncio
import contextlib
import functools
import os
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import Any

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
from .admission import LIGHT_WORK, Chunk, Limits, Pause, Refusal, Room, Visit, Workers
from .answers import as_json, error_chunk
from .gathering import MOST_BYTES, Gatherer
from .metrics import EXPOSITION_TYPE, Metrics
from .rest import RestApi
from .versions import DEFAULT_NAME, Versions

_SECONDS_TO_FINISH = 8
"""So that the process ends within the 10 s that Docker gives it."""
_PART_BYTES = 1 << 16
"""Bodies that grew in one piece each would leave gaps in memory, of several times their size."""
_JSON = "application/json"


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


def create(
    versions: Versions,
    limits: Limits,
    metrics: Metrics,
    health_route: str | None = None,
    predict_route: str | None = None,
) -> uvicorn.Server:
    """Its `run` lasts until SIGINT or SIGTERM, and a little longer for requests under way."""

    class Connection(ClosedWhenIdle, H11Protocol):
        patience = limits.client_timeout

    config = uvicorn.Config(
        _application(versions, limits, metrics, health_route, predict_route),
        http=Connection,
        ws="none",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


def _application(
    versions: Versions,
    limits: Limits,
    metrics: Metrics,
    health_route: str | None,
    predict_route: str | None,
) -> Starlette:
    room, workers = Room(limits), Workers()
    gatherer = Gatherer(workers)
    own_name = versions.name or DEFAULT_NAME

    def model(request: Request) -> tuple[str, str | None]:
        """The name and the version that it asks for."""
        name = request.path_params.get("name", own_name)
        if request.scope["path"].endswith(":predict") and request.method != "POST":
            raise HTTPException(405)
        if versions.name not in (None, name):
            raise not_found()
        return name, request.path_params.get("version")

    def not_found() -> HTTPException:
        held = " and ".join(api.version for api in versions.loaded)
        return HTTPException(404, f'This server has only "{own_name}", version {held}.')

    def found(version: str | None) -> RestApi:
        if (api := versions.find(version)) is None:
            raise not_found()
        return api

    async def predict(request: Request) -> ASGIApp:
        try:
            return _Prediction(found(model(request)[1]), limits, room, workers, gatherer)
        except HTTPException as refusal:
            metrics.count_request(refusal.status_code, 0)
            raise

    async def status(request: Request) -> Response:
        if not (answer := versions.status(*model(request)))["model_version_status"]:
            raise not_found()
        return _answer(answer)

    async def metadata(request: Request) -> Response:
        name, version = model(request)
        return _answer(found(version).metadata(name))

    async def names(_: Request) -> Response:
        return _answer({"models": [own_name]})

    async def ping(_: Request) -> Response:
        return _answer({})

    async def exposition(_: Request) -> Response:
        return Response(metrics.exposition(found(None).version), media_type=EXPOSITION_TYPE)

    async def refusal(_: Request, error: Any) -> Response:
        hint = f". Predictions are at POST /v1/models/{own_name}:predict."
        text = error.detail if error.detail.endswith(".") else error.detail + hint
        return _answer({"error": text}, error.status_code)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with workers.running():
            yield

    routes = [
        Route(path, predict, methods=["POST"]) for path in (predict_route, "/invocations") if path
    ]
    routes += [Route(path, ping) for path in (health_route, "/ping") if path]
    routes += [Route("/metrics", exposition), Route("/v1/models", names)]
    for path in ("/v1/models/{name}/versions/{version}", "/v1/models/{name}"):
        routes += [
            Route(f"{path}:predict", predict, methods=["POST"]),
            Route(f"{path}/metadata", metadata),
            Route(path, status),
        ]
    return Starlette(routes=routes, exception_handlers={HTTPException: refusal}, lifespan=lifespan)


def _answer(value: Any, status: int = 200) -> Response:
    return Response(as_json(value), status, media_type=_JSON)


@dataclass(frozen=True)
class _Prediction:
    """Plain ASGI, since a request has its place in the room until its answer is sent."""

    api: RestApi
    limits: Limits
    room: Room
    workers: Workers
    gatherer: Gatherer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, body, has_begun = Request(scope, receive), [bytearray()], False
        announced = int(request.headers.get("content-length", 0))
        start, status = time.perf_counter(), 500
        try:
            self._check_size(announced)
            async with self.room.visit(announced) as visit:
                await self._read(request, body, visit)
                async with contextlib.aclosing(self._chunks(request, body, visit)) as chunks:
                    async for chunk in chunks:
                        is_first, has_begun = not has_begun, True
                        await self._send(send, chunk, is_first)
                        status = chunk.status
        except Refusal as refusal:
            body.clear()  # the traceback would keep it until the next garbage collection
            status = refusal.status
            if not has_begun:  # or else Uvicorn closes the connection, short of the last chunk
                await self._send(send, error_chunk(status, str(refusal)), True)
        finally:
            self.api.metrics.count_request(status, time.perf_counter() - start)

    async def _send(self, send: Send, chunk: Chunk, is_first: bool) -> None:
        if is_first:
            headers = [(b"content-type", _JSON.encode())]
            headers += [(b"model-version", self.api.version.encode())]
            headers += [(b"content-length", b"%d" % len(chunk.data))] if chunk.is_last else []
            await send({"type": "http.response.start", "status": chunk.status, "headers": headers})
        more = not chunk.is_last
        await send({"type": "http.response.body", "body": chunk.data, "more_body": more})

    async def _chunks(
        self, request: Request, body: list[bytearray], visit: Visit
    ) -> AsyncGenerator[Chunk, None]:
        is_small = visit.held_bytes <= MOST_BYTES  # and so in one part
        # A hang-up saves work only if the request has to wait, and watching for one takes time.
        watcher = _watch_for_hang_up(request, visit) if self.gatherer.is_busy else None
        steps, work = self.api.predict(body), visit.held_bytes
        hold = functools.partial(self.room.hold, visit)
        try:
            visit.wait_for_server()
            if is_small and (chunks := await self.gatherer.answer(self.api, body[0])):
                visit.wait_for_client()
                for chunk in chunks:
                    yield chunk
                return
            watcher = watcher or _watch_for_hang_up(request, visit)
            while True:
                visit.wait_for_server()
                chunk = await self.workers.next_chunk(steps, Pause(work, visit.held_bytes), hold)
                visit.wait_for_client()
                yield chunk
                if chunk.is_last:
                    return
                work = LIGHT_WORK  # a chunk is quick to write, but any light request goes first
        finally:
            if watcher:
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
