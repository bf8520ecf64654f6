"""Store cache entries on an HTTP server, with GET and PUT requests to `URL/KEY`."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urljoin

from urllib3 import BaseHTTPResponse
from urllib3.util import Url, parse_url

from pruner.cache import entry
from pruner.cache.remote.backend import EntryRejectedError
from pruner.cache.remote.http_client import (
    HttpClient,
    format_basic_authorization,
    translate_http_errors,
)
from pruner.cache.remote.timeouts import ReceiveCallback

_CHUNK_SIZE = 1 << 20
_MAX_REDIRECTS = 5


class HttpBackend:
    def __init__(self, url: str, token: str, socket_timeout: float) -> None:
        self._url = url
        self._token = token
        self._client = HttpClient(socket_timeout)

    def read(self, key: str, on_receive: ReceiveCallback) -> bytes | None:
        with translate_http_errors(), self._send_request("GET", key) as response:
            if response.status == 200:
                return _read_entry(response, on_receive)
            if response.status != 404:
                error_type = EntryRejectedError if response.status == 403 else OSError
                raise error_type(f"GET returned HTTP status {response.status}")
            return None

    def write(self, key: str, content: bytes) -> None:
        with translate_http_errors(), self._send_request("PUT", key, content) as response:
            if response.status // 100 != 2:
                error_type = EntryRejectedError if response.status == 413 else OSError
                raise error_type(f"PUT returned HTTP status {response.status}")

    @contextmanager
    def _send_request(
        self, method: str, key: str, body: bytes | None = None
    ) -> Iterator[BaseHTTPResponse]:
        """Send the request for `key`, follow redirects and yield the final response.

        urllib3's own redirect handling would keep the first host's proxy and forward a signed
        query.
        """
        base_url = parse_url(self._url)
        url = base_url._replace(auth=None, path=f"{(base_url.path or '').rstrip('/')}/{key}")
        headers = {"Content-Type": "application/octet-stream"} if body else {}
        if self._token or base_url.auth:
            headers["Authorization"] = (
                f"Bearer {self._token}" if self._token else format_basic_authorization(base_url)
            )
        for _ in range(1 + _MAX_REDIRECTS):
            with self._client.send_request(method, url, headers, body) as response:
                if not (location := response.get_redirect_location()):
                    yield response
                    return
            url = _resolve_redirect(url, location)
            if not _can_receive_credentials(url, base_url):
                headers.pop("Authorization", None)
                url = _remove_base_query(base_url, url)
        raise OSError(f"{method} exceeded the limit of {_MAX_REDIRECTS} redirects")


def _resolve_redirect(url: Url, location: str) -> Url:
    target = parse_url(urljoin(url.url, location))._replace(auth=None)
    if target.scheme not in ("https", url.scheme):
        raise OSError("rejected a redirect to a URL that is not https")
    return target


def _can_receive_credentials(url: Url, base_url: Url) -> bool:
    if url.scheme != base_url.scheme:  # An upgrade from http to https.
        return url.host == base_url.host
    default_port = 443 if url.scheme == "https" else 80
    return (url.host, url.port or default_port) == (base_url.host, base_url.port or default_port)


def _remove_base_query(base_url: Url, url: Url) -> Url:
    """Return `url` without the query fields of `base_url`, if it contains all of them.

    A plain redirect repeats the whole query. A redirect that shares only some fields has a new
    signature, and must not be modified.
    """
    base_fields, fields = (base_url.query or "").split("&"), (url.query or "").split("&")
    if not base_url.query or not set(base_fields) <= set(fields):
        return url
    return url._replace(
        query="&".join(field for field in fields if field not in base_fields) or None
    )


def _read_entry(response: BaseHTTPResponse, on_receive: ReceiveCallback) -> bytes:
    if (response.length_remaining or 0) > entry.MAX_ENTRY_SIZE:
        raise OSError(
            f"GET: Content-Length {response.length_remaining} exceeds the limit of "
            f"{entry.MAX_ENTRY_SIZE} bytes"
        )
    chunks = [response.read(len(entry.MAGIC))]
    if chunks != [entry.MAGIC]:
        raise OSError("GET returned a body that is not a cache entry")
    while chunk := response.read1(_CHUNK_SIZE):
        chunks.append(chunk)
        on_receive(len(chunk))
    return b"".join(chunks)
