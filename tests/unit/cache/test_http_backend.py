"""The remote cache against each kind of HTTP server response."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from pruner.cache import entry, statistics
from pruner.cache.remote import timeouts
from pruner.cache.storage import Cache
from pruner.config import Settings
from tests.support.remote_caches import KEYS, CacheFactory, LoopbackServer, RequestHandler

SECRET = "s3cret"
OK_HEADER = b"HTTP/1.1 200 OK\r\n\r\n"
serve_like_s3 = partial(RequestHandler.serve_entries, missing_status=403)


@pytest.fixture
def caches(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return CacheFactory(tmp_path)


@pytest.fixture
def start_server():
    servers = []

    def create_server(responder=RequestHandler.serve_entries):
        servers.append(LoopbackServer(responder))
        return servers[-1]

    yield create_server
    for server in servers:
        server.stop()


def redirect_to(url, status=307):
    return lambda request: request.respond(status, Location=url + request.path)


def stream_forever(prefix, chunk, interval=0):
    def write_response(request):
        request.wfile.write(prefix)
        while not request.server.stopping.wait(interval):
            request.wfile.write(chunk)

    return write_response


def simulate_link(cache, thread_count=1):
    """Look up and store every key, as a cold link does; return the remote failure reason."""

    def miss_and_store(key):
        assert cache.get_result(key) is None
        cache.put_result(key, [b"image"])
        assert cache.get_result(key) == [b"image"]

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(miss_and_store, KEYS))
    return cache.remote.failure_reason


def test_key_precedes_query_and_connection_is_reused(caches, start_server):
    server = start_server()
    caches.assert_round_trip(f"{server.url}/a/?sig=x%2Fy&n=1")
    assert {request.target for request in server.requests} == {f"/a/{KEYS[0]}?sig=x%2Fy&n=1"}
    assert server.requests[0].client_port == server.requests[1].client_port


def test_dropped_connection_is_reopened(caches, start_server):
    def drop_second_connection(request):
        request.close_connection = len(request.server.requests) == 2
        if not request.close_connection:
            request.serve_entries()

    caches.assert_round_trip(start_server(drop_second_connection).url)


def test_concurrent_requests_succeed(caches, start_server):
    server = start_server(serve_like_s3)
    assert simulate_link(caches.create_cache(server.url), thread_count=8) == ""
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(caches.create_cache(server.url).get_result, KEYS)) == [
            [b"image"]
        ] * len(KEYS)


def test_403_for_a_missing_key_is_a_miss_even_if_nothing_hits(caches, start_server):
    server = start_server(serve_like_s3)
    caches.assert_round_trip(server.url)
    reader = caches.create_cache(server.url, shared_read_only=True)
    assert [reader.get_result(key) for key in KEYS[1:6]] == [None] * 5
    assert reader.remote.failure_reason == "" and reader.get_result(KEYS[0]) == [b"image"]


def test_read_only_cache_sends_no_put(caches, start_server, tmp_path):
    server = start_server(serve_like_s3)
    Cache(Settings(cache_dir=str(tmp_path), shared=server.url), read_only=True).get_result(KEYS[0])
    assert {request.method for request in server.requests} == {"GET"}


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("status", [401, 403, 503])
def test_server_rejecting_all_requests_is_reported(caches, start_server, status, read_only):
    server = start_server(lambda request: request.respond(status, **{"Retry-After": 3600}))
    cache = caches.create_cache(server.url, shared_read_only=read_only)
    assert simulate_link(cache) == f"GET returned HTTP status {status}"
    assert sum(request.method == "PUT" for request in server.requests) == (0 if read_only else 3)


@pytest.mark.parametrize(("method", "status"), [("GET", 403), ("PUT", 403), ("PUT", 413)])
def test_server_rejecting_one_method_is_reported(caches, start_server, method, status):
    server = start_server(
        lambda request: (
            request.respond(status) if request.command == method else request.serve_entries()
        )
    )
    cache = caches.create_cache(server.url)
    assert simulate_link(cache) == f"{method} returned HTTP status {status}"


@pytest.mark.parametrize("status", [409, 413, 500])
def test_single_failed_upload_is_only_counted(caches, start_server, tmp_path, status):
    server = start_server(
        lambda request: (
            request.respond(status)
            if request.body and KEYS[0] in request.path
            else request.serve_entries()
        )
    )
    cache = caches.create_cache(server.url)
    assert simulate_link(cache) == "" and len(server.entries) == len(KEYS) - 1
    cache.close()
    (local_directory,) = tmp_path.iterdir()
    counters = statistics.read_counters(str(local_directory))
    assert (counters[statistics.FAILED_UPLOADS], counters[statistics.REMOTE_FAILURES]) == (1, 0)


def test_full_server_is_reported(caches, start_server):
    server = start_server(
        lambda request: (
            request.respond(507)
            if request.body and request.server.entries
            else request.serve_entries()
        )
    )
    assert simulate_link(caches.create_cache(server.url)) == "PUT returned HTTP status 507"


def test_corrupt_entry_is_replaced(caches, start_server):
    server = start_server()
    server.entries[f"/{KEYS[0]}"] = b""
    assert simulate_link(caches.create_cache(server.url)) == ""
    assert caches.create_cache(server.url).get_result(KEYS[0]) == [b"image"]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize(
    ("user", "token", "authorization"),
    [("", SECRET, f"Bearer {SECRET}"), ("me:p%40ss@", "", "Basic bWU6cEBzcw==")],
)
def test_cross_origin_redirect_drops_credentials(
    caches, start_server, status, user, token, authorization
):
    blob_server = start_server()
    front_server = start_server(redirect_to(blob_server.url, status))
    caches.assert_round_trip(f"http://{user}{front_server.host}?sig={SECRET}", shared_token=token)
    assert {request.headers["Authorization"] for request in front_server.requests} == {
        authorization
    }
    received = [
        (request.method, request.target, request.headers["Authorization"])
        for request in blob_server.requests
    ]
    assert received == [(method, f"/{KEYS[0]}", None) for method in ("GET", "PUT", "GET")]


def test_redirect_keeps_new_signature(caches, start_server):
    blob_server = start_server()
    front_server = start_server(
        lambda request: request.respond(307, Location=f"{blob_server.url}/b?v=4&sig=new")
    )
    caches.assert_round_trip(f"{front_server.url}?v=4&sig={SECRET}")
    assert {request.target for request in blob_server.requests} == {"/b?v=4&sig=new"}


def test_same_origin_redirect_keeps_token(caches, start_server):
    server = start_server(
        lambda request: (
            request.serve_entries() if "/new/" in request.path else redirect_to("/new")(request)
        )
    )
    caches.assert_round_trip(server.url, shared_token=SECRET)
    assert [request.headers["Authorization"] for request in server.requests] == [
        f"Bearer {SECRET}"
    ] * 6


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_requests_use_proxy(caches, start_server, monkeypatch, variable):
    proxy, server = start_server(), start_server()
    monkeypatch.setenv(variable, f"me:p%40ss@{proxy.host}")
    caches.assert_round_trip(server.url)
    received = {
        (request.target, request.headers["Proxy-Authorization"]) for request in proxy.requests
    }
    assert received == {(f"{server.url}/{KEYS[0]}", "Basic bWU6cEBzcw==")} and not server.requests


def test_no_proxy_is_applied_to_each_host_of_a_redirect(caches, start_server, monkeypatch):
    proxy, blob_server = start_server(), start_server()
    front_server = start_server(redirect_to(blob_server.url))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", front_server.host)
    caches.assert_round_trip(front_server.url, shared_token=SECRET)
    assert (len(front_server.requests), len(proxy.requests), len(blob_server.requests)) == (3, 3, 0)
    assert not any(SECRET in str(request.headers) for request in proxy.requests)


def test_https_uses_proxy_tunnel(caches, start_server, monkeypatch):
    proxy, server = start_server(lambda request: request.respond(407)), start_server()
    monkeypatch.setenv("https_proxy", f"http://me:{SECRET}@{proxy.host}")
    reason = simulate_link(caches.create_cache(f"https://{server.host}", shared_token=SECRET))
    assert reason.startswith("proxy error: ") and "407" in reason and SECRET not in reason
    received = {
        (request.method, request.target, request.headers["Authorization"])
        for request in proxy.requests
    }
    assert received == {("CONNECT", server.host, None)}


@pytest.mark.parametrize(
    ("responder", "reason"),
    [
        (redirect_to(""), "GET exceeded the limit of 5 redirects"),
        (redirect_to("ftp://127.0.0.1"), "rejected a redirect to a URL that is not https"),
        (redirect_to("http://127.0.0.1:port"), "invalid URL or response (LocationParseError)"),
        (
            lambda request: request.wfile.write(request.raw_requestline),
            "invalid URL or response (BadStatusLine)",
        ),
        (
            stream_forever(OK_HEADER, bytes(1 << 16)),
            "GET returned a body that is not a cache entry",
        ),
        (
            stream_forever(b"HTTP/1.1 500 No\r\n\r\n", bytes(1 << 16)),
            "GET returned HTTP status 500",
        ),
        (
            lambda request: request.respond(200, **{"Content-Length": 5 << 30}),
            "GET: Content-Length 5368709120 exceeds the limit of 4294967296 bytes",
        ),
    ],
    ids=["loop", "scheme", "location", "echo", "endless page", "endless error", "huge"],
)
def test_protocol_error_is_reported_without_url(caches, start_server, responder, reason):
    cache = caches.create_cache(f"http://me:{SECRET}@{start_server(responder).host}?sig={SECRET}")
    assert simulate_link(cache) == reason


def test_invalid_url_is_not_quoted(caches):
    cache = caches.create_cache(f"http://me:{SECRET}@127.0.0.1:port")
    assert simulate_link(cache) == "invalid URL or response (LocationParseError)"


def test_unbounded_download_stops_at_size_limit(caches, start_server, monkeypatch):
    monkeypatch.setattr(entry, "MAX_ENTRY_SIZE", 8 << 20)
    server = start_server(stream_forever(OK_HEADER + entry.MAGIC, bytes(1 << 16)))
    assert simulate_link(caches.create_cache(server.url), thread_count=4).startswith(
        "total download exceeded"
    )
    assert len(server.requests) <= 4


@pytest.mark.parametrize(
    "responder",
    [
        stream_forever(b"", b"", 1),
        stream_forever(OK_HEADER[:-2], b"x", 0.01),
        stream_forever(OK_HEADER + entry.MAGIC, b"x", 0.01),
    ],
    ids=["silent", "trickling headers", "trickling body"],
)
def test_unresponsive_server_costs_one_timeout(caches, start_server, monkeypatch, responder):
    monkeypatch.setattr(timeouts, "GRACE_PERIOD_SECONDS", 0)
    monkeypatch.setattr(timeouts, "TOTAL_TIMEOUT_FACTOR", 1000)
    server = start_server(responder)
    cache = caches.create_cache(server.url, shared_timeout=0.05)
    assert simulate_link(cache, thread_count=4) == "request timed out (shared_timeout=0.05)"
    assert len(server.requests) <= 4


@pytest.mark.parametrize(
    "responder",
    [
        lambda request: request.server.stopping.wait(0.02) or request.serve_entries(),
        stream_forever(OK_HEADER + entry.MAGIC, bytes(1 << 16), 0.01),
    ],
    ids=["many requests", "one long response"],
)
def test_total_wait_is_limited_to_ten_timeouts(caches, start_server, monkeypatch, responder):
    monkeypatch.setattr(timeouts, "GRACE_PERIOD_SECONDS", 60)
    server = start_server(responder)
    cache = caches.create_cache(server.url, shared_timeout=0.01)
    assert simulate_link(cache) == "total wait exceeded 0.1 s (shared_timeout=0.01)"
    assert len(server.requests) <= 6


def test_concurrent_waits_count_once(monkeypatch):
    clock = iter([0, 1, 2, 3, 10])
    timer = timeouts.WaitTimer()
    monkeypatch.setattr(timeouts, "monotonic", lambda: next(clock))
    with timer.measure_wait(), timer.measure_wait():
        pass
    assert timer.get_elapsed_seconds() == 3
