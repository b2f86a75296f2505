"""The versions of a model that a server holds, and those that it has passed over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .rest import RestApi

DEFAULT_NAME = "model"


@dataclass
class Versions:
    """Another thread replaces a field as a whole. A request keeps the version it began with."""

    name: str | None = DEFAULT_NAME
    """None answers to any."""
    loaded: Sequence[RestApi] = ()
    """The first is in service."""
    problems: Mapping[str, str] = field(default_factory=dict)
    """Why each of these can't be served."""

    def find(self, version: str | None) -> RestApi | None:
        return next((api for api in self.loaded if version in (None, api.version)), None)

    def status(self, name: str, version: str | None) -> dict[str, Any]:
        """With the fields of TF Serving and of KServe."""
        states = [(api.version, "AVAILABLE", "OK", "") for api in self.loaded]
        states += [(own, "END", "UNKNOWN", problem) for own, problem in self.problems.items()]
        listed = [
            {"version": own, "state": state, "status": {"error_code": code, "error_message": text}}
            for own, state, code, text in states
            if version in (None, own)
        ]
        status = {"model_version_status": listed, "name": name, "ready": False}
        if api := self.find(version):
            events = {table: served.status() for table, served in api.tables.items()}
            status |= {"ready": True} | ({"events": events} if events else {})
        return status
