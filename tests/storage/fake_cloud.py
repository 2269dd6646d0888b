"""Fakes for what MinIO cannot do: keys with `//`, Google's and Azure's stores, and their token services."""

import json
import re
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

PAGE = 3
ISO_TIME, HTTP_TIME = "2024-01-01T00:00:00.000Z", "Mon, 01 Jan 2024 00:00:00 GMT"


class Cloud(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects: dict[str, bytes] = {}
        """The objects in the bucket `logs`."""
        self.replies: dict[str, object] = {}
        """JSON or text, by path."""
        self.signers: list[str] = []
        """The access key or the token of each request to the bucket."""
        self.strays: list[str] = []
        """The fake is also the proxy for all other hosts, and records any request meant for them."""


class _Handler(BaseHTTPRequestHandler):
    server: Cloud

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        if not path.startswith("/"):
            self.server.strays.append(path)
            return self._send(502, b"")
        if (reply := self.server.replies.get(path)) is not None:
            return self._send(200, (reply if isinstance(reply, str) else json.dumps(reply)).encode())
        if not (inside := re.fullmatch(r"(/account)?/logs(?:/(.*))?", unquote(path), re.DOTALL)):
            return self._send(400, b'{"error": "invalid_grant", "error_description": "Token revoked"}')
        signer = re.search(r"(?:Credential=|Bearer |SharedKey )([^/:]+)", self.headers.get("Authorization", ""))
        self.server.signers.append(signer[1] if signer else "")
        return self._get(inside[2]) if inside[2] else self._list(dict(parse_qsl(query)), azure=bool(inside[1]))

    do_POST = do_PUT = do_CONNECT = do_GET

    def _get(self, key: str) -> None:
        if (content := self.server.objects.get(key)) is None:
            return self._send(404, b"<Error><Code>NoSuchKey</Code></Error>")
        start, last = map(int, re.findall(r"\d+", self.headers.get("x-ms-range") or self.headers["Range"]))
        if not (piece := content[start : last + 1]):
            return self._send(416, b"<Error><Code>InvalidRange</Code></Error>")
        extent = f"bytes {start}-{start + len(piece) - 1}/{len(content)}"
        headers = {"Content-Range": extent, "ETag": '"1"', "Last-Modified": HTTP_TIME, "x-ms-blob-type": "BlockBlob"}
        return self._send(206, piece, headers)

    def _list(self, query: dict[str, str], *, azure: bool) -> None:
        prefix, start = query.get("prefix", ""), int(query.get("continuation-token") or query.get("marker") or 0)
        names = {
            re.match(f"{re.escape(prefix)}[^/]*/?", key)[0] if "delimiter" in query else key
            for key in self.server.objects
            if key.startswith(prefix)
        }
        following = start + PAGE if start + PAGE < len(names) else ""
        rows = "".join(self._row(name, azure) for name in sorted(names)[start : start + PAGE])
        if azure:
            marker = following and f"<NextMarker>{following}</NextMarker>"
            inside = f"<Prefix>{escape(prefix)}</Prefix><Blobs>{rows}</Blobs>{marker}"
            body = f'<EnumerationResults ContainerName="logs">{inside}</EnumerationResults>'
        else:
            more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{following}</NextContinuationToken>"
            body = f"<ListBucketResult>{following and more}{rows}</ListBucketResult>"
        self._send(200, body.encode(), {"Content-Type": "application/xml"})

    def _row(self, name: str, azure: bool) -> str:
        content, text = self.server.objects.get(name), escape(name)
        if content is None and azure:
            return f"<BlobPrefix><Name>{text}</Name></BlobPrefix>"
        if content is None:
            return f"<CommonPrefixes><Prefix>{text}</Prefix></CommonPrefixes>"
        if azure:
            about = f"<Last-Modified>{HTTP_TIME}</Last-Modified><Etag>1</Etag><Content-Type>x/y</Content-Type>"
            about += f"<Content-Length>{len(content)}</Content-Length><BlobType>BlockBlob</BlobType>"
            return f"<Blob><Name>{text}</Name><Properties>{about}</Properties></Blob>"
        about = f"<LastModified>{ISO_TIME}</LastModified><ETag>1</ETag><Size>{len(content)}</Size>"
        return f"<Contents><Key>{text}</Key>{about}</Contents>"

    def _send(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": str(len(body)), "Metadata-Flavor": "Google"}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving(tls: ssl.SSLContext | None = None) -> Iterator[Cloud]:
    with Cloud() as cloud:
        if tls:
            cloud.socket = tls.wrap_socket(cloud.socket, server_side=True)
            cloud.url = cloud.url.replace("http", "https")
        threading.Thread(target=cloud.serve_forever, args=(0.01,), daemon=True).start()
        yield cloud
        cloud.shutdown()


def in_hours(hours: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600 * hours))
