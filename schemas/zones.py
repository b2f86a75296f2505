"""Time zones from the pinned tzdata package. `zoneinfo` alone prefers the machine's own files."""

import functools
from importlib import resources
from zoneinfo import ZoneInfo

from .errors import InvalidSetting, quoted, suggestion


@functools.cache
def zone_named(name: str) -> ZoneInfo:
    """Raises InvalidSetting, with the key `timezone`."""
    package = resources.files("tzdata")
    if name not in (names := (package / "zones").read_text().split()):
        fix = suggestion(name, sorted(names), "Give an IANA name, such as America/Chicago.")
        raise InvalidSetting(f"unknown timezone {quoted(name)}. {fix}", "timezone")
    with (package / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file, name)
