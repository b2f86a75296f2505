"""As much of S3's protocol as a run with small files uses, with one bucket, in memory.

It is for counting requests, which the client alone decides. The tests use a real server.
"""

import bisect
import html
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

_PAGE_KEYS = 1000


class Answer(NamedTuple):
    status: int
    body: bytes = b""
    etag: str = '""'


class MemoryStore(ThreadingHTTPServer):
    def __init__(self, count: Callable[[bool, int], None]) -> None:
        """`count` is told of each request whether it is a listing, and its bytes both ways."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.count = count
        self._objects: dict[str, Answer] = {}
        self._sorted_keys: list[str] = []

    def put(self, key: str, data: bytes) -> Answer:
        if key not in self._objects:
            bisect.insort(self._sorted_keys, key)
        self._objects[key] = Answer(200, data, f'"{zlib.crc32(data):x}"')
        return self._objects[key]._replace(body=b"")

    def copy(self, source: str, key: str) -> Answer:
        etag = self.put(key, self._objects[source].body).etag
        return Answer(200, f"<CopyObjectResult><ETag>{etag}</ETag></CopyObjectResult>".encode())

    def get(self, key: str, wanted: str | None) -> Answer:
        if (whole := self._objects.get(key)) is None:
            return Answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        if wanted is None:
            return whole
        first, last = wanted.removeprefix("bytes=").split("-")
        return Answer(206, whole.body[int(first) : int(last) + 1 if last else None], whole.etag)

    def delete(self, request: bytes) -> Answer:
        for key in map(html.unescape, re.findall("<Key>(.*?)</Key>", request.decode())):
            if self._objects.pop(key, None):
                del self._sorted_keys[bisect.bisect_left(self._sorted_keys, key)]
        return Answer(200, b"<DeleteResult/>")

    def page(self, query: dict[str, str]) -> Answer:
        most = int(query.get("max-keys", _PAGE_KEYS))
        names = list(itertools.islice(self._names(query), most + 1))
        fields = [f"<IsTruncated>{str(len(names) > most).lower()}</IsTruncated>"]
        fields += [f"<NextContinuationToken>{n}</NextContinuationToken>" for n in names[most:]]
        for name in names[:most]:
            if own := self._objects.get(name):
                about = f"<Size>{len(own.body)}</Size><ETag>{own.etag}</ETag>"
                fields.append(f"<Contents><Key>{name}</Key>{about}</Contents>")
            else:
                fields.append(f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>")
        return Answer(200, f"<ListBucketResult>{''.join(fields)}</ListBucketResult>".encode())

    def _names(self, query: dict[str, str]) -> Iterator[str]:
        """Of objects and, with a delimiter, of folders."""
        prefix, keys = query.get("prefix", ""), self._sorted_keys
        at = bisect.bisect_left(keys, query.get("continuation-token", prefix))
        while at < len(keys) and keys[at].startswith(prefix):
            end = keys[at].find("/", len(prefix)) + 1 if query.get("delimiter") else 0
            yield (name := keys[at][: end or None])
            at = bisect.bisect_left(keys, name + "\U0010ffff") if end else at + 1


class _Handler(BaseHTTPRequestHandler):
    server: MemoryStore
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        answer = self._answer(_key_in(url.path), query, sent)
        body = b"" if self.command == "HEAD" else answer.body
        self.server.count("list-type" in query, len(sent) + len(body))
        headers = f"Content-Length: {len(answer.body)}\r\nETag: {answer.etag}"
        self.wfile.write(f"HTTP/1.1 {answer.status} \r\n{headers}\r\n\r\n".encode() + body)

    def _answer(self, key: str, query: dict[str, str], sent: bytes) -> Answer:
        if "list-type" in query:
            return self.server.page(query)
        if "delete" in query:
            return self.server.delete(sent)
        if query:
            return Answer(501)
        if source := self.headers["x-amz-copy-source"]:
            return self.server.copy(_key_in(source), key)
        if self.command == "PUT":
            return self.server.put(key, sent)
        return self.server.get(key, self.headers["Range"])

    do_GET = do_HEAD = do_PUT = do_POST = respond


def _key_in(path: str) -> str:
    return unquote(path).lstrip("/").partition("/")[2]
