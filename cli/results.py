"""The JSON document that --json prints: what a command did, or why it failed."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from ..schemas.errors import SkewlessError

Result = dict[str, Any]


def wants_json(words: Sequence[str]) -> bool:
    """Known before the command line is parsed, as a mistake in that gets a document too."""
    return "--json" in words and {"-h", "--help", "--version"}.isdisjoint(words)


def failure(error: SkewlessError) -> Result:
    about = {"kind": error.kind, "message": str(error), "exit_status": error.exit_status}
    return {"ok": False, "error": about | error.details}


def success(result: Result, warnings: Sequence[str]) -> Result:
    every = list(dict.fromkeys([*result.get("warnings", ()), *warnings]))
    return {"ok": True} | result | {"warnings": every}


def as_json(result: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""
    text = json.dumps(result, default=dataclasses.asdict)
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=1)
