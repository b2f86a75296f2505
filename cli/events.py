"""--events and --tolerance, which name the tables of a job with history."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from ..schemas.errors import JobError, quoted


def add_event_flags(command: ArgumentParser) -> None:
    for name, value, text in [
        ("--events", "PATH", "a table of events; repeat it for more paths, or give NAME=none"),
        ("--tolerance", "DURATION", "how far a window may reach past that table's last event"),
    ]:
        command.add_argument(name, action="append", default=[], metavar=f"NAME={value}", help=text)


def named_events(arguments: Namespace) -> tuple[dict[str, Any], dict[str, str]]:
    """As Python's arguments of those names."""
    from ..runtime.history.named import NO_EVENTS

    def pairs(flag: str, value: str) -> Iterator[tuple[str, str]]:
        for pair in getattr(arguments, flag):
            name, _, text = pair.partition("=")
            if not text:
                raise JobError(
                    f"--{flag} {quoted(pair)}: write NAME={value}, with the events' name."
                )
            yield name, text

    events: dict[str, Any] = {}
    for name, path in pairs("events", "PATH"):
        events.setdefault(name, []).append(path)
    for name in (name for name, paths in events.items() if NO_EVENTS in paths):
        if set(events[name]) != {NO_EVENTS}:
            raise JobError(f"--events has a path for {quoted(name)}, and {NO_EVENTS}. Give one.")
        events[name] = NO_EVENTS
    return events, dict(pairs("tolerance", "DURATION"))
