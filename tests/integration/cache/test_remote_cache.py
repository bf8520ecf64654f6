"""Links with a remote cache: a shared directory, and nginx over HTTP and HTTPS."""

import shutil
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from fixtures.toolchains import get_tool_path
from tests.support.build_directory import NO_RDC, PRUNER, wait_until
from tests.support.remote_caches import KEYS, CacheFactory

TOKEN = "s3cret-t0ken"
NGINX_CONFIG = """
daemon off; master_process off; pid {root}/pid; error_log {root}/error.log;
events {{}}
http {{
  access_log {root}/access.log;
  client_body_temp_path {root}/body; proxy_temp_path {root}/body; fastcgi_temp_path {root}/body;
  uwsgi_temp_path {root}/body; scgi_temp_path {root}/body;
  server {{
    listen 127.0.0.1:{port};
    listen 127.0.0.1:{tls_port} ssl;
    ssl_certificate {root}/certificate; ssl_certificate_key {root}/key;
    root {root};
    client_max_body_size 0;
    dav_methods PUT;
    create_full_put_path on;
    if ($http_authorization != "Bearer {token}") {{ return 401; }}
    location ~ ^/up(/.*) {{ return 308 https://127.0.0.1:{tls_port}$1; }}
    location ~ ^/down(/.*) {{ return 307 http://127.0.0.1:{port}$1; }}
    location /small/ {{ client_max_body_size 1k; }}
    location /signed/ {{
      if ($args != "sig=a%2Fb") {{ return 401; }}
      error_page 404 = @hidden;
    }}
    location @hidden {{ return 403; }}
  }}
}}
"""


class NginxServer(NamedTuple):
    store: Path
    tls_url: str
    certificate: Path


def listen_on_free_port():
    server = socket.create_server(("127.0.0.1", 0))
    return server, server.getsockname()[1]


@pytest.fixture
def nginx(build_directory):
    (probe, port), (tls_probe, tls_port) = listen_on_free_port(), listen_on_free_port()
    probe.close()
    tls_probe.close()
    root = build_directory.root / "nginx"
    root.mkdir()
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
    name = "-subj /CN=cache -addext subjectAltName=IP:127.0.0.1"
    request = [get_tool_path("openssl"), "req", "-x509", *key.split(), *name.split()]
    subprocess.run(request, cwd=root, check=True, capture_output=True)
    text = NGINX_CONFIG.format(root=root, port=port, tls_port=tls_port, token=TOKEN)
    (root / "conf").write_text(text)
    server = subprocess.Popen(
        [get_tool_path("nginx"), "-c", root / "conf", "-e", root / "error.log"]
    )
    wait_until((root / "pid").exists)
    build_directory.env |= {
        "PRUNER_SHARED": f"http://127.0.0.1:{port}/store",
        "PRUNER_SHARED_TOKEN": TOKEN,
        # The tests share two processors, and a request that waits for one is not a slow server.
        "PRUNER_SHARED_TIMEOUT": "60",
    }
    yield NginxServer(root / "store", f"https://127.0.0.1:{tls_port}/store", root / "certificate")
    server.terminate()
    server.wait()


@pytest.fixture(params=["directory", "nginx"])
def store(request, build_directory):
    if request.param == "nginx":
        return request.getfixturevalue("nginx").store
    build_directory.env |= {
        "PRUNER_SHARED": str(build_directory.root / "shared"),
        "PRUNER_SHARED_TIMEOUT": "60",
    }
    return build_directory.root / "shared"


def list_files(store):
    return [path for path in store.rglob("*") if path.is_file()]


def test_empty_local_cache_runs_no_job(build_directory, store):
    args = [
        NO_RDC,
        *build_directory.compile_program(),
        build_directory.compile_sycl_object("library"),
    ]
    build_directory.link_with_pruner(*args, out="first")
    shutil.rmtree(build_directory.cache_directory)
    build_directory.link_with_pruner(*args)
    stats = build_directory.consume_stats()
    assert stats["jobs"] == 0 and stats["shared_hits"] > 0
    assert (build_directory / "pruned").read_bytes() == (build_directory / "first").read_bytes()
    assert not any(b"sycl-post-link" in path.read_bytes() for path in list_files(store))

    for path in list_files(store):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    shutil.rmtree(build_directory.cache_directory)
    build_directory.link_with_pruner(*args)
    assert build_directory.consume_stats()["shared_hits"] == 0
    assert (build_directory / "pruned").read_bytes() == (build_directory / "first").read_bytes()


def test_read_only_mode_uploads_nothing(build_directory, store):
    build_directory.link_with_pruner(
        *build_directory.compile_program(), env={"PRUNER_SHARED_READ_ONLY": "1"}
    )
    assert not list_files(store)


def test_rejected_token_is_reported_and_never_printed(build_directory, nginx):
    build_directory.env["PRUNER_SHARED_TOKEN"] = f"wrong-{TOKEN}"
    result = build_directory.link_with_pruner(*build_directory.compile_program())
    assert (
        "status 401" in result.stderr and "sine: 909" in build_directory.run_and_compare_with_lean()
    )
    build_directory.env["PRUNER_SHARED"] = build_directory.env["PRUNER_SHARED"].replace(
        "//", f"//me:{TOKEN}@"
    )
    outputs = [
        build_directory.run_pruner("config").stdout,
        str(build_directory.read_json_report("config")),
        result.stderr,
    ]
    assert not any(TOKEN in text for text in outputs)
    assert not any(
        TOKEN.encode() in path.read_bytes() for path in list_files(build_directory.cache_directory)
    )


def test_https_needs_a_trusted_certificate(build_directory, nginx):
    build_directory.env["PRUNER_SHARED"] = nginx.tls_url
    units = build_directory.compile_program()
    assert (
        "certificate verification failed: self" in build_directory.link_with_pruner(*units).stderr
    )
    assert not (nginx.store.parent / "access.log").read_text()

    build_directory.env["SSL_CERT_FILE"] = str(nginx.certificate)
    for _ in range(2):
        shutil.rmtree(build_directory.cache_directory)
        assert build_directory.link_with_pruner(*units).stderr == ""
    assert (
        build_directory.consume_stats()["jobs"] == 0
        and "sine: 909" in build_directory.run_and_compare_with_lean()
    )


def test_redirect_to_https_keeps_token_and_downgrade_is_rejected(
    build_directory, nginx, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    factory = CacheFactory(build_directory.root, shared_token=TOKEN)
    factory.assert_round_trip(build_directory.env["PRUNER_SHARED"].replace("/store", "/up/store"))
    cache = factory.create_cache(nginx.tls_url.replace("/store", "/down/store"))
    assert cache.get_result(KEYS[0]) is None
    assert cache.remote.failure_reason == "rejected a redirect to a URL that is not https"


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_oversized_entry_does_not_disable_uploads(build_directory, nginx, monkeypatch, scheme):
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = nginx.tls_url if scheme == "https" else build_directory.env["PRUNER_SHARED"]
    cache = CacheFactory(build_directory.root, shared_token=TOKEN).create_cache(
        url.replace("/store", "/small")
    )
    for key in KEYS[:5]:
        cache.put_result(key, [bytes(8 << 20)])
    cache.put_result(KEYS[5], [b"small"])
    assert (cache.remote.failure_reason, cache.remote.failed_upload_count) == ("", 5)
    assert [path.name for path in list_files(nginx.store.with_name("small"))] == [KEYS[5]]


def test_signed_url_with_403_for_missing_keys_works(build_directory, nginx):
    build_directory.env["PRUNER_SHARED"] = build_directory.env["PRUNER_SHARED"].replace(
        "/store", "/signed?sig=a%2Fb"
    )
    units = build_directory.compile_program()
    assert build_directory.link_with_pruner(*units).stderr == ""
    shutil.rmtree(build_directory.cache_directory)
    assert (
        build_directory.link_with_pruner(*units).stderr == ""
        and build_directory.consume_stats()["jobs"] == 0
    )

    relink = build_directory.link_with_pruner(*units, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "pruner.cache.remote.remote_cache" in relink.stderr and "urllib3" not in relink.stderr


def test_request_timeout_is_reported_in_one_line(build_directory):
    server, port = listen_on_free_port()
    env = {"PRUNER_SHARED": f"http://127.0.0.1:{port}", "PRUNER_SHARED_TIMEOUT": "0.5"}
    with server:
        result = build_directory.link_with_pruner(
            NO_RDC, *build_directory.compile_program(), env=env
        )
    assert (
        result.stderr == "pruner: warning: remote cache disabled for this link: "
        "request timed out (shared_timeout=0.5)\n"
    )
    assert build_directory.consume_stats()["shared_failures"] == 1


@pytest.mark.parametrize("jobs", ["2", "bad"], ids=["pruned", "as stock"])
def test_tools_inherit_no_credential(build_directory, nginx, jobs):
    build_directory.env["PRUNER_SHARED"] += f"?sig={TOKEN}"
    strace_argv = [
        get_tool_path("strace"),
        "-f",
        "--seccomp-bpf",
        "-v",
        "-s999",
        "-etrace=execve",
        "-o",
        "trace",
    ]
    link = [PRUNER, "icpx", "-fsycl", "-shared", build_directory.compile_sycl_object("basic")]
    result = build_directory.run(
        *strace_argv, *link, env={"PRUNER_STRICT": "0", "PRUNER_JOBS": jobs}
    )
    assert ("linking as stock" in result.stderr) == (jobs == "bad")
    pruner, *children = (build_directory / "trace").read_text().splitlines()
    assert TOKEN in pruner and not any(TOKEN in line for line in children)
    assert any("sycl-post-link" in line and "PRUNER_CACHE_DIR" in line for line in children)


def test_link_succeeds_when_connection_is_refused(build_directory):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        env = {"PRUNER_SHARED": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        assert (
            "Connection refused"
            in build_directory.link_with_pruner(*build_directory.compile_program(), env=env).stderr
        )
    assert "sine: 909" in build_directory.run_and_compare_with_lean()
