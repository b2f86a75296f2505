"""A server as one writes it by hand: JSON straight into serving_default, with no checks.

Usage: plain_server.py EXPORT
"""

import socket
import sys

import tensorflow as tf
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_default"]
specs = signature.structured_input_signature[1]


def predictions(rows: list[dict[str, object]]) -> JSONResponse:
    tensors = {}
    for name, spec in specs.items():
        missing = "" if spec.dtype == tf.string else float("nan")
        values = [missing if row[name] is None else row[name] for row in rows]
        tensors[name] = tf.constant(values, spec.dtype)
    return JSONResponse({"predictions": signature(**tensors)["predictions"].numpy().tolist()})


async def predict(request: Request) -> JSONResponse:
    return await run_in_threadpool(predictions, (await request.json())["instances"])


listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(f"http://127.0.0.1:{listener.getsockname()[1]}/predict", flush=True)
application = Starlette(routes=[Route("/predict", predict, methods=["POST"])])
uvicorn.Server(uvicorn.Config(application, log_level="error")).run([listener])
