"""For `serve`: puts a server together from the command's arguments, and runs it."""

import contextlib
import dataclasses
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ..runtime.description import Description
from ..runtime.export import open_export
from ..schemas.errors import JobError, OutputError, printable, quoted
from ..serving import server
from ..serving.admission import Limits
from ..serving.metrics import Metrics
from ..serving.notices import say
from ..serving.processes import inherited_listener, run_copies
from ..serving.request_log import RequestLog
from ..serving.rest import RestApi
from ..serving.versions import DEFAULT_NAME, Versions
from ..storage.locate import locate
from ..storage.location import Location, os_errors_explained
from .events import named_events
from .following import NUMBER, Follower, has_versions
from .platforms import Platform
from .process import loading_lightly


def start(arguments: Namespace) -> None:
    platform, inherited = Platform.find(arguments.export), inherited_listener()
    host = arguments.host or platform.host
    port = platform.port if arguments.port is None else arguments.port
    if not arguments.processes:
        raise JobError("--processes 0 would answer no request. Give 1 or more.")
    if arguments.processes > 1 and not inherited:
        with server.listen(host, port) as listener:
            sys.exit(run_copies(arguments.processes, arguments.words, listener))
    metrics = Metrics()
    limits = Limits(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Limits)})
    versions = Versions(arguments.name or (None if platform.takes_any_name else DEFAULT_NAME))
    with contextlib.ExitStack() as stack:
        with os_errors_explained():
            folder, log = locate(platform.export), _log(arguments, metrics)
            follows = has_versions(folder)
        opener = _Opener(*named_events(arguments), limits, metrics, log, follows)
        if follows:
            stack.enter_context(Follower(folder, opener.opened, versions, metrics).following())
        else:
            versions.loaded = [stack.enter_context(opener.opened(folder))]
        if log:
            stack.enter_context(log.running())
        listener = stack.enter_context(inherited or server.listen(host, port))
        host, port = listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        url = f"http://{host}:{port}/v1/models/{versions.name or DEFAULT_NAME}:predict"
        served = folder / versions.loaded[0].version if follows else folder
        print(printable(f"Serving {served} at {url}"), flush=True)
        routes = platform.health_route, platform.predict_route
        with contextlib.suppress(KeyboardInterrupt):  # which is how a server ends
            server.create(versions, limits, metrics, *routes).run([listener])


def _log(arguments: Namespace, metrics: Metrics) -> RequestLog | None:
    share = arguments.log_share
    if arguments.log:
        share = 1 if share is None else share
        return RequestLog(locate(arguments.log), share, arguments.log_bytes, metrics)
    if share is not None:
        raise JobError("--log-share does nothing without a log. Add --log DIR.")
    return None


@dataclasses.dataclass(frozen=True)
class _Opener:
    events: dict[str, Any]
    tolerance: dict[str, str]
    limits: Limits
    metrics: Metrics
    log: RequestLog | None
    follows: bool
    """Whether the server picks the version, and not its operator."""

    @contextlib.contextmanager
    def opened(self, folder: Location) -> Iterator[RestApi]:
        with os_errors_explained():
            about = Description.read(folder)
            with loading_lightly() if about.format == "onnx" else contextlib.nullcontext():
                fault = (export := open_export(folder, to_serve=True)).warm_up()
        if fault and self.follows:
            fix = "If it answers real rows well, name this folder itself to serve."
            raise OutputError(f"{folder}: {fault}. {fix}")
        if fault:
            say(f"warning: {folder}: {fault}.")
        version = folder.name if NUMBER.fullmatch(folder.name) else "1"
        with self._tables(export.description, folder) as tables:
            self.metrics.declare(export.description)
            yield RestApi(export, version, self.limits, tables, self.metrics, self.log)

    def _tables(self, about: Description, folder: Location) -> Any:
        """Each version reads them for itself, as it may need other columns and spellings."""
        given = self.events, self.tolerance
        unused = {*self.events, *self.tolerance}.difference(about.events) if self.follows else ()
        for name in sorted(unused):
            say(f"warning: {folder}: its features use no events {quoted(name)}.")
        events, tolerance = ({n: x for n, x in own.items() if n not in unused} for own in given)
        if not (events or tolerance):
            return contextlib.nullcontext({})
        from .watching import served_tables  # only now does a server need the readers of files

        return served_tables(about, events, tolerance)
