"""For `serve`: where Vertex AI, SageMaker and KServe put the model, and where they call."""

import glob
import os
import re
from argparse import ArgumentTypeError
from dataclasses import dataclass

from ..schemas.errors import JobError, quoted
from . import flag_types

_SAGEMAKER, _KSERVE, _MOUNTED = "/opt/ml/model", "/mnt/models", "/model"
_IN_THE_IMAGE = "SKEWLESS_IMAGE"


@dataclass(frozen=True)
class Platform:
    """What stands in for the arguments that are not given."""

    export: str
    host: str
    port: int
    takes_any_name: bool
    """KServe routes by host, and doesn't tell a container the name in the path."""
    health_route: str | None
    predict_route: str | None

    @classmethod
    def find(cls, export: str | None) -> "Platform":
        mounts = filter(os.path.isdir, (_SAGEMAKER, _KSERVE, _MOUNTED))
        # A mount can leave its empty folder behind.
        mounted = min(mounts, key=lambda folder: not glob.glob(f"{folder}/*"), default=None)
        if not (found := export or os.getenv("AIP_STORAGE_URI") or mounted):
            raise JobError(
                "serve needs an export, or a folder of numbered versions. Name one or, in a "
                f"container, mount it at {_MOUNTED}."
            )
        mount, on_vertex = None if export else found, _port("AIP_HTTP_PORT")
        ports = {_SAGEMAKER: "SAGEMAKER_BIND_TO_PORT", _KSERVE: "PORT"}
        is_open = os.getenv(_IN_THE_IMAGE) and (on_vertex or not export)
        return cls(
            export=found,
            host="0.0.0.0" if is_open else "127.0.0.1",
            port=on_vertex or ((_port(ports[mount]) or 8080) if mount in ports else 8501),
            takes_any_name=mount == _KSERVE,
            health_route=_route("AIP_HEALTH_ROUTE"),
            predict_route=_route("AIP_PREDICT_ROUTE"),
        )


def _port(variable: str) -> int:
    try:
        return flag_types.port(os.getenv(variable) or "0")
    except ArgumentTypeError as error:
        raise JobError(f"${variable}: {error}. Set it to a port.") from None


def _route(variable: str) -> str | None:
    if (route := os.getenv(variable)) and not re.fullmatch(r"/[^{}]*", route):
        raise JobError(f"${variable} is {quoted(route)}. Set it to a path, such as /predict.")
    return route
