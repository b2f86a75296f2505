"""The `serve` command and its flags. It imports the server only when it runs."""

import contextlib
import dataclasses
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from ..schemas.errors import printable
from . import flag_types
from .events import add_event_flags, named_events
from .process import loading_lightly


def add_arguments(sub: ArgumentParser) -> None:
    sub.add_argument("export", metavar="EXPORT", help="an export, such as serving/1")
    sub.add_argument("--port", type=flag_types.port, default=8501, help="8501; 0 picks a free one")
    sub.add_argument(
        "--host", default="127.0.0.1", help="127.0.0.1, which only this machine reaches"
    )
    add_event_flags(sub)
    sub.add_argument("--log", metavar="DIR", help="log each answered row there, as JSON Lines")
    sub.add_argument(
        "--log-share", type=_share, default=1.0, metavar="X", help="of the rows to log, such as 0.1"
    )
    for name, default, about in [
        ("--log-bytes", 1 << 30, "in the log's files together; the oldest go first (1 GiB)"),
        ("--max-bytes", 32 << 20, "in a request (32 MiB)"),
        ("--max-rows", 10_000, "in a request (10,000)"),
        ("--max-values", 20_000_000, "in an answer, or made of one row (20 million)"),
        ("--max-pixels", 1_000_000_000, "in a request's images (a billion)"),
        ("--client-timeout", 30, "seconds that a client may stall, sending or reading (30)"),
    ]:
        sub.add_argument(name, type=flag_types.count, default=default, metavar="N", help=about)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.1")


def serve(arguments: Namespace) -> None:
    from ..runtime.description import Description
    from ..runtime.export import open_export
    from ..serving import server
    from ..serving.admission import Limits
    from ..serving.metrics import Metrics
    from ..serving.request_log import RequestLog
    from ..serving.rest import RestApi
    from ..storage.locate import locate
    from ..storage.location import os_errors_explained

    events, tolerance = named_events(arguments)
    watching: Any = contextlib.nullcontext({})
    log = None
    with os_errors_explained():
        if arguments.log:
            log_folder = locate(arguments.log)
            log = RequestLog(log_folder, arguments.log_share, arguments.log_bytes, Metrics())
        about = Description.read(folder := locate(arguments.export))
        with loading_lightly() if about.format == "onnx" else contextlib.nullcontext():
            (loaded := open_export(folder)).warm_up()
    if events or tolerance:  # only then does a server need the readers of files
        from .watching import served_tables

        watching = served_tables(about, events, tolerance)
    version = folder.name if folder.name.isdecimal() else "1"
    limits = Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)})
    logging = log.running() if log else contextlib.nullcontext()
    with logging, watching as tables, server.listen(arguments.host, arguments.port) as listener:
        host, port = listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        url = f"http://{host}:{port}/v1/models/{server.MODEL}:predict"
        print(printable(f"Serving {folder} at {url}"), flush=True)
        with contextlib.suppress(KeyboardInterrupt):  # which is how a server ends
            server.create(RestApi(loaded, version, limits, tables, log), limits).run([listener])
