"""The event loop, and the scheduler and job limiter that run on it."""

import signal
import time

import pytest

from pruner.cache.storage import Cache
from pruner.cli.reporter import TerminalReporter
from pruner.config import Settings
from pruner.engine import context as engine_context
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.graph.nodes import Action
from pruner.engine.scheduler import Scheduler
from pruner.engine.task import Task, TaskLabel
from pruner.errors import FallbackError
from pruner.util.event_loop import EventLoop, Future
from pruner.util.processes import SubprocessSet


async def raise_after_sleep(loop, message="unawaited"):
    await loop.sleep(0)
    raise ValueError(message)


def test_child_is_reaped_when_parent_blocked_sigchld():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        with EventLoop() as loop:
            child = SubprocessSet(loop, {}).spawn_process(
                ["/bin/grep", "SigBlk", "/proc/self/status"]
            )
            loop.run_until_complete(loop.sleep(0.5))
            assert child.result_future.is_done
        assert (
            int(child.result_future.result.output.stdout.split()[1], 16) == 1 << signal.SIGCHLD - 1
        )
    finally:
        assert signal.SIGCHLD in signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def test_unawaited_exception_is_raised():
    with EventLoop() as loop, pytest.raises(ValueError, match="unawaited"):
        loop.create_task(raise_after_sleep(loop))
        loop.run_until_complete(loop.sleep(0.01))


def test_background_exception_interrupts_pending_future():
    with EventLoop() as loop, pytest.raises(ValueError, match="unawaited"):
        loop.create_background_task(raise_after_sleep(loop))
        loop.run_until_complete(Future())


def test_handled_and_secondary_exceptions_are_not_raised():
    async def handle_error():
        with pytest.raises(ValueError):
            await loop.create_task(raise_after_sleep(loop))
        return "handled"

    with EventLoop() as loop:
        assert loop.run_until_complete(loop.create_task(handle_error())) == "handled"
        loop.create_task(raise_after_sleep(loop))
        with pytest.raises(ValueError, match="first"):
            loop.run_until_complete(loop.create_task(raise_after_sleep(loop, "first")))
        assert loop.run_until_complete(loop.run_in_executor(lambda: "cleanup")) == "cleanup"


def test_timers_expire_in_deadline_order():
    with EventLoop() as loop:
        start_time, late, early = time.monotonic(), loop.sleep(60), loop.sleep(0.02)
        loop.run_until_complete(early)
        assert time.monotonic() - start_time >= 0.02 and not late.is_done


@pytest.fixture
def single_slot_scheduler(tmp_path, monkeypatch):
    """Yield a loop, and a function that starts a command on a scheduler with one slot."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    settings = Settings(cache=False, jobs=1)
    with engine_context.open_context(settings, Cache(settings), TerminalReporter()) as context:
        scheduler = Scheduler(context, LocalExecutor(context))

        def start_command(*argv, estimated_seconds=0):
            task = Task(list(argv), TaskLabel(""), Action(argv[0], argv[1:]))
            task.estimated_seconds, task.generates_code = estimated_seconds, bool(estimated_seconds)
            return context.loop.create_task(scheduler.run_task(task))

        yield context.loop, start_command


def test_spawn_failure_releases_slot(single_slot_scheduler):
    loop, start_command = single_slot_scheduler
    with pytest.raises(FallbackError, match="missing-file"):
        loop.run_until_complete(start_command("/no/such/tool"))
    second = start_command("true")
    loop.run_until_complete(loop.sleep(0.5))
    assert second.is_done and second.result.exit_status == 0


def test_tasks_run_serially_longest_first(single_slot_scheduler, tmp_path):
    loop, start_command = single_slot_scheduler
    script = f"echo $0 >> {tmp_path}/log; sleep 0.02; echo $0 >> {tmp_path}/log"
    loop.run_until_complete(
        loop.gather(
            [start_command("sh", "-c", script, str(n), estimated_seconds=n) for n in (1, 3, 2)]
        )
    )
    assert (tmp_path / "log").read_text().split() == list("332211")
