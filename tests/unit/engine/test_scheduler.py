"""Tasks without a graph node: cancellation and the free-slot query."""

import signal
from contextlib import closing
from pathlib import Path

import pytest

from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine.context import Reporter, open_context
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.scheduler import Scheduler
from pruner.engine.task import Task, TaskLabel


@pytest.fixture
def context(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    settings = Settings(cache=False, jobs=1)
    with open_context(settings, Cache(settings), Reporter()) as context:
        yield context


def test_canceled_tasks_stop_and_release_their_slot(context):
    commands = ["sleep", "600"], ["touch", "canceled"], ["touch", "completed"]
    running, queued, _ = tasks = [Task(argv, TaskLabel("")) for argv in commands]
    with closing(Scheduler(context, LocalExecutor(context))) as scheduler:
        assert scheduler.has_free_slot()
        futures = [context.loop.create_task(scheduler.run_task(task)) for task in tasks]
        assert running.process and not queued.process and not scheduler.has_free_slot()
        scheduler.cancel_task(queued)
        scheduler.cancel_task(running)
        results = context.loop.run_until_complete(context.loop.gather(futures))
        assert scheduler.has_free_slot()
    assert [result.exit_status for result in results] == [-signal.SIGKILL, -signal.SIGKILL, 0]
    assert Path("completed").exists() and not Path("canceled").exists()
