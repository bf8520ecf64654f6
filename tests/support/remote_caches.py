"""Remote cache clients that need no compiler, and a scriptable loopback HTTP server."""

import tempfile
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from pruner.cache import entry
from pruner.cache.storage import Cache
from pruner.config import Settings

KEYS = [entry.compute_digest(str(number)) for number in range(16)]


class CacheFactory:
    def __init__(self, root, **settings):
        self._root = root
        # CPU contention on the test machine must not cause a timeout.
        self._settings = {"shared_timeout": 60} | settings

    def create_cache(self, url, **settings):
        """Return a Cache with empty local storage and the remote cache at `url`."""
        local_directory = tempfile.mkdtemp(dir=self._root)
        return Cache(Settings(cache_dir=local_directory, shared=url, **self._settings | settings))

    def assert_round_trip(self, url, **settings):
        first, second = self.create_cache(url, **settings), self.create_cache(url, **settings)
        assert first.get_result(KEYS[0]) is None
        first.put_result(KEYS[0], [b"image"])
        assert second.get_result(KEYS[0]) == [b"image"]
        assert (first.remote.failure_reason, second.remote.failure_reason) == ("", "")


class Request(NamedTuple):
    method: str
    target: str
    headers: Message
    client_port: int


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(
            Request(self.command, self.path, self.headers, self.client_address[1])
        )
        self.server.responder(self)

    do_PUT = do_CONNECT = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def respond(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def serve_entries(self, missing_status=404):
        path, entries = urlsplit(self.path).path, self.server.entries
        if self.command == "PUT":
            entries[path] = self.body
            self.respond(201)
        else:
            self.respond(200 if path in entries else missing_status, entries.get(path, b"not here"))


class LoopbackServer(ThreadingHTTPServer):
    """Record each request in `requests` and respond by calling `responder(handler)`."""

    request_queue_size = 64

    def __init__(self, responder):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.responder, self.requests, self.entries = responder, [], {}
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.002], daemon=True).start()

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()
