"""Stopped and blocked processes are stalled; busy ones are not."""

import subprocess
import time

import pytest

from pruner.util import stalls
from pruner.util.processes import kill_process_tree
from tests.support.build_directory import wait_until

BUSY_CHILD = "sh -c 'echo; while :; do :; done'; exit"


@pytest.mark.parametrize(
    ("command", "is_stalled"),
    [("echo; kill -STOP $$", True), ("echo; sleep 600; exit", True), (BUSY_CHILD, False)],
)
def test_only_an_idle_process_tree_is_stalled(monkeypatch, command, is_stalled):
    monkeypatch.setattr(stalls, "_SAMPLE_INTERVAL_SECONDS", 0)
    monitor = stalls.StallMonitor()
    with subprocess.Popen(["sh", "-c", command], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            with monitor.watch_process(child.pid):
                if is_stalled:
                    wait_until(lambda: monitor.find_stalled_pid() == child.pid)
                else:
                    for _ in range(20):
                        assert monitor.find_stalled_pid() == 0
                        time.sleep(0.01)
            assert monitor.find_stalled_pid() == 0
        finally:
            kill_process_tree(child.pid)
