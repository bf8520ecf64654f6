"""Job slots and memory reservations shared between processes."""

import errno
import fcntl
import math
import subprocess
import sys
import time
from contextlib import contextmanager

from pruner.util.interprocess import InterprocessCoordinator
from pruner.util.job_limiter import JobLimiter

SLOT_HOLDER_SCRIPT = """if True:
    import select, sys
    from pruner.util.interprocess import InterprocessCoordinator
    from pruner.util.job_limiter import JobLimiter
    coordinator, memory = InterprocessCoordinator(sys.argv[1]), float(sys.argv[3])
    limiter = JobLimiter(1, None, lambda: 1e99, coordinator, int(sys.argv[2]))
    def is_stdin_closed():
        return select.select([sys.stdin], [], [], 0.01)[0]
    print(limiter.try_acquire_slot(memory), flush=True)
    while not is_stdin_closed():
        coordinator.write_heartbeat()
        if "--reacquire" in sys.argv:
            limiter.release_slot(memory)
            while not limiter.try_acquire_slot(memory) and not is_stdin_closed():
                coordinator.write_heartbeat()
"""


@contextmanager
def run_concurrent_link(directory, max_jobs, memory, *extra_args):
    argv = [
        sys.executable,
        "-c",
        SLOT_HOLDER_SCRIPT,
        str(directory),
        str(max_jobs),
        str(memory),
        *extra_args,
    ]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"True\n"
        yield


def test_only_code_generation_waits_for_machine_slot(tmp_path):
    limiter = JobLimiter(1, None, lambda: math.inf, InterprocessCoordinator(str(tmp_path)), 1)
    with run_concurrent_link(tmp_path, 1, 1):
        assert not limiter.try_acquire_slot(1) and limiter.is_waiting_for_concurrent_links
        assert limiter.try_acquire_slot(0)
        limiter.release_slot(0)
    assert limiter.try_acquire_slot(1)


def test_memory_reserved_by_concurrent_links_is_counted(tmp_path):
    limiter = JobLimiter(4, None, lambda: 10, InterprocessCoordinator(str(tmp_path)), 4)
    with run_concurrent_link(tmp_path, 4, 8):
        assert not limiter.try_acquire_slot(8) and limiter.is_waiting_for_concurrent_links
        assert not limiter.try_acquire_slot(math.inf)
        assert limiter.try_acquire_slot(2)


def test_long_link_yields_slot_to_waiting_link(tmp_path):
    limiter = JobLimiter(1, None, lambda: math.inf, InterprocessCoordinator(str(tmp_path)), 1)
    deadline = time.time() + 60
    with run_concurrent_link(tmp_path, 1, 1, "--reacquire"):
        while not limiter.try_acquire_slot(1):
            assert time.time() < deadline
            time.sleep(0.025)


def test_coordination_is_disabled_without_file_locks(tmp_path, monkeypatch):
    def raise_enolck(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", raise_enolck)
    coordinator = InterprocessCoordinator(str(tmp_path))
    with run_concurrent_link(tmp_path, 1, 1):
        assert JobLimiter(1, None, lambda: 0, coordinator, 1).try_acquire_slot(1)
        assert coordinator.try_lock_action("0" * 64)
