"""The `serve` command and its flags. It imports the server only when it runs."""

import contextlib
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from . import flag_types
from .events import add_event_flags


def add_arguments(sub: ArgumentParser) -> None:
    text = "an export, such as serving/1, or a folder of numbered ones, such as serving"
    sub.add_argument("export", metavar="EXPORT", nargs="?", help=text)
    sub.add_argument("--name", type=_name, help="the model's, in the routes (model)")
    sub.add_argument("--port", type=flag_types.port, help="8501; 0 picks a free one")
    sub.add_argument("--host", help="127.0.0.1, which only this machine reaches")
    add_event_flags(sub)
    sub.add_argument("--log", metavar="DIR", help="log each answered row there, as JSON Lines")
    sub.add_argument("--log-share", type=_share, metavar="X", help="of the rows to log (1)")
    for name, default, about in [
        ("--processes", 1, "that answer requests, each with its own copy of the model (1)"),
        ("--log-bytes", 1 << 30, "in the log's files together; the oldest go first (1 GiB)"),
        ("--max-bytes", 32 << 20, "in a request (32 MiB)"),
        ("--max-rows", 10_000, "in a request (10,000)"),
        ("--max-values", 20_000_000, "in an answer, or made of one row (20 million)"),
        ("--max-pixels", 1_000_000_000, "in a request's images (a billion)"),
        ("--client-timeout", 30, "seconds that a client may stall, sending or reading (30)"),
    ]:
        sub.add_argument(name, type=flag_types.count, default=default, metavar="N", help=about)


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text, re.ASCII):
        raise ArgumentTypeError(f"{text!r} can't be in a route; use letters, digits, _, . and -")
    return text


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.1")


def serve(arguments: Namespace) -> None:
    from .starting import start

    start(arguments)
