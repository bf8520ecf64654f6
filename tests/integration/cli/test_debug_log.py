"""The `log_file` setting."""

import re

import pytest

from pruner import __version__
from tests.support.build_directory import NO_RDC, PRUNER
from tests.support.clang_programs import make_openmp

KEY_TOPICS = {"key", "command key", "key flags", "key tools", "key libraries", "key environment"}
LOG_ENV = {"PRUNER_LOG_FILE": "debug.log"}


def consume_records(build_directory):
    """Return the process ID, the topic and the text of each record, and remove the log."""
    path = build_directory / "debug.log"
    pattern = r"\[\d{4}-\d\d-\d\dT[\d:.+-]+ (\d+)\] ([a-z -]+): (.*)"
    records = [re.fullmatch(pattern, line).groups() for line in path.read_text().splitlines()]
    path.unlink()
    return records


def select_texts(records, expected_topic):
    return [text for _, topic, text in records if topic == expected_topic]


def assert_commands_succeeded(records, tool):
    pids = [text.split()[0] for text in select_texts(records, "spawn") if tool in text]
    statuses = dict(text.split()[:2] for text in select_texts(records, "exit"))
    assert {statuses[pid] for pid in pids} == {"status=0"}


def test_sycl_link_logs_decisions_keys_and_commands(build_directory):
    args = [NO_RDC, "-shared", build_directory.compile_minimal_kernel(1, "-fPIC", NO_RDC)]
    build_directory.link_with_pruner(*args, env=LOG_ENV)
    assert (build_directory / "debug.log").stat().st_mode & 0o077 == 0
    records = consume_records(build_directory)
    expected = KEY_TOPICS | {"settings", "classification", "miss", "miss cause", "store"}
    assert {topic for _, topic, _ in records} >= expected
    assert __version__ in select_texts(records, "version")[0]
    assert select_texts(records, "command") == [f"icpx -fsycl {' '.join(args)} -o pruned"]
    assert re.match(r"bare1\.o spir64.* state=needed", select_texts(records, "verdict")[0])
    assert_commands_succeeded(records, "llvm-spirv")
    assert records[-1][1:] == ("result", "exit status 0")

    command = [PRUNER, "icpx", "-fsycl", *args, "-o"]
    links = [build_directory.start(*command, name, env=LOG_ENV) for name in "abc"]
    assert [link.communicate() for link in links] == [("", "")] * 3
    records = consume_records(build_directory)
    hit_pids = {pid for pid, topic, text in records if topic == "hit" and text.startswith("link")}
    assert hit_pids == {str(link.pid) for link in links}


def test_clang_link_logs_keys_and_commands(clang_build_directory):
    language = make_openmp(devices="gfx90a")
    command = language.make_link_command(*language.compile_units(clang_build_directory))
    clang_build_directory.run_pruner(*command, "-o", "app", env=LOG_ENV)
    records = consume_records(clang_build_directory)
    assert {topic for _, topic, _ in records} >= KEY_TOPICS | {"miss", "store"}
    assert_commands_succeeded(records, "mcpu=gfx90a")


def test_fallback_is_logged_without_credentials(build_directory):
    # The invalid setting ends the link before it can send a request.
    env = LOG_ENV | {
        "PRUNER_SHARED": "http://secret-user:secret%27password@127.0.0.1/cache?key=secret-query",
        "PRUNER_SHARED_TOKEN": "secret'token",
        "PRUNER_JOBS": "many",
        "UNRELATED_TOKEN": "secret-variable",
    }
    args = ["-DA=secret'token", "-DB=secret'password", "new\nline é.o"]
    build_directory.link_with_pruner(*args, env=env, status=2)
    records = consume_records(build_directory)
    assert "secret" not in str(records)
    assert "http://(hidden)@127.0.0.1/cache?(hidden)" in select_texts(records, "settings")[0]
    assert r"new\nline é.o" in select_texts(records, "command")[0]
    assert "bad-settings: PRUNER_JOBS" in select_texts(records, "message")[0]


@pytest.mark.parametrize("log_file", ["", "missing/debug.log"])
def test_link_succeeds_without_log(build_directory, log_file):
    env = {"PRUNER_LOG_FILE": log_file, "PYTHONPROFILEIMPORTTIME": "1"}
    unit = build_directory.compile_minimal_kernel(1, "-fPIC", NO_RDC)
    stderr = build_directory.link_with_pruner(NO_RDC, "-shared", unit, env=env).stderr
    assert ("pruner.cli.debug_log" in stderr) == bool(log_file)
    assert ("warning: cannot open log_file missing/debug.log: No such" in stderr) == bool(log_file)
