"""Send single HTTP requests with urllib3, directly or through the environment's proxy."""

import base64
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry
from urllib3.exceptions import HTTPError, ProxyError
from urllib3.util import Url, parse_url

_MAX_IDLE_CONNECTIONS = 64
# An unused body up to this size is drained, so that its connection can be reused.
_MAX_DRAINED_BODY_SIZE = 1 << 16
# The server may have closed an idle connection while a long job ran.
_RETRY = Retry(connect=0, read=1, other=0, respect_retry_after_header=False)


class HttpClient:
    def __init__(self, socket_timeout: float) -> None:
        self._options = {
            "timeout": socket_timeout,
            "retries": _RETRY,
            "maxsize": _MAX_IDLE_CONNECTIONS,
        }
        self._pools: dict[tuple[str | None, str], PoolManager] = {}
        self._lock = threading.Lock()

    @contextmanager
    def send_request(
        self, method: str, url: Url, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[BaseHTTPResponse]:
        """Yield the response with its body unread, and release the connection on exit."""
        response = self._get_pool(url).urlopen(
            method,
            url.url,
            body=body,
            headers=headers,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )
        try:
            yield response
        finally:
            if (response.length_remaining or 0) <= _MAX_DRAINED_BODY_SIZE:
                with suppress(HTTPError):
                    response.read(_MAX_DRAINED_BODY_SIZE)
            response.close()
            response.release_conn()

    def _get_pool(self, url: Url) -> PoolManager:
        origin = (url.scheme, url.netloc or "")
        with self._lock:
            if origin not in self._pools:
                self._pools[origin] = self._create_pool(*origin)
            return self._pools[origin]

    def _create_pool(self, scheme: str | None, host: str) -> PoolManager:
        options: dict[str, Any] = dict(self._options)
        if scheme == "https":
            # Otherwise each connection would load the system's certificates, which takes 30 ms.
            options["ssl_context"] = ssl.create_default_context()
        proxies = {} if proxy_bypass(host) else getproxies()
        if not (proxy_url := proxies.get(scheme or "") or proxies.get("all")):
            return PoolManager(**options)
        proxy = parse_url(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
        if proxy.scheme not in ("http", "https"):
            raise OSError("the proxy's scheme is not http or https; add the host to no_proxy")
        headers = {"Proxy-Authorization": format_basic_authorization(proxy)} if proxy.auth else {}
        return ProxyManager(proxy._replace(auth=None).url, proxy_headers=headers, **options)


def format_basic_authorization(url: Url) -> str:
    user, _, password = (url.auth or "").partition(":")
    return f"Basic {base64.b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"


@contextmanager
def translate_http_errors() -> Iterator[None]:
    """Convert urllib3's exceptions, which quote the URL and its credentials, to OSError."""
    try:
        yield
    except (HTTPError, HTTPException, ValueError) as error:
        raise OSError(_describe_error(error)) from None


def _describe_error(error: BaseException) -> str:
    if isinstance(error, ProxyError):
        return f"proxy error: {_describe_error(error.original_error)}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"certificate verification failed: {error.verify_message}"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    for cause in (*error.args, error.__cause__):
        if isinstance(cause, BaseException):
            return _describe_error(cause)
    return f"invalid URL or response ({type(error).__name__})"
