"""Compiles small images in persistent ocloc workers, because process startup is nearly half of
their compile time.

A worker serves only one command template, since IGC sets some options once per process. Its results
are used only after it has matched a new process byte for byte on two consecutive images. An image
that fails in a worker, or crashes it, is compiled again in a new process, whose result is final.
"""

import marshal
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pruner.engine import outputs
from pruner.engine.action_cache import ActionCache, EntryKind
from pruner.engine.context import Context
from pruner.engine.task import PERSISTENT_WORKER, Task
from pruner.util import framing
from pruner.util.event_loop import Future
from pruner.util.files import read_file
from pruner.util.processes import STDERR, STDIN, STDOUT, ProcessResult, kill_process_tree

_WORKER_SCRIPT = os.path.join(os.path.dirname(__file__), "worker_main.py")
_RESPONSE_FD = 3
_REQUIRED_MATCH_COUNT = 2
# With fewer queued tasks, a self-test or a new worker costs more than it saves.
_MIN_TASKS_FOR_SELF_TEST, _MIN_TASKS_FOR_NEW_WORKER = 8, 2
# Queued tasks required per estimated second of a self-test task. Two tasks run twice, and each
# later one saves about 40 ms. The ratio is doubled, since an image can exceed its estimate.
_MIN_TASKS_PER_SELF_TEST_SECOND = 100
# ocloc leaks memory in a long-lived process.
_MAX_REQUESTS_PER_WORKER = 200
# Workers get only tasks estimated at under a second, so a slower worker is assumed to hang.
_REQUEST_TIMEOUT_SECONDS = 10
_SELF_TEST_ENTRY = EntryKind[bool]("worker self-test")

WorkerKey = tuple[str, ...]
ProcessRunner = Callable[[Task], Awaitable[ProcessResult]]


class _Worker:
    def __init__(self, context: Context, worker_key: WorkerKey, libraries: list[str]) -> None:
        self.worker_key = worker_key
        self.request_count = 0
        self._context = context
        self._response: Future[tuple[int, int] | None] = Future()
        child_fd, self._request_fd = os.pipe()
        argv = [sys.executable, "-I", "-S", _WORKER_SCRIPT, *libraries]
        self._child = context.processes.spawn_process(
            argv, None, (STDOUT, STDERR, _RESPONSE_FD), {STDIN: child_fd}
        )
        os.close(child_fd)
        self._child.on_output = self._read_response
        context.loop.add_done_callback(self._child.result_future, lambda: self._set_response(None))

    async def run_command(self, argv: list[str]) -> ProcessResult | None:
        """Run `argv` in this worker. Return None on any failure."""
        if self._child.result_future.is_done:
            return None
        self._response, start_time = Future(), time.monotonic()
        request = marshal.dumps(list(map(os.fsencode, argv)))
        with suppress(BrokenPipeError):
            os.write(self._request_fd, framing.encode_frame(request))
        loop = self._context.loop
        loop.add_done_callback(
            loop.sleep(_REQUEST_TIMEOUT_SECONDS), partial(self._kill_if_pending, self._response)
        )
        response = await self._response
        if response is None or response[0]:
            return None
        self.request_count += 1
        self._context.processes.drain_output(self._child)
        return ProcessResult(
            0, self._child.consume_output(), time.monotonic() - start_time, response[1] << 10
        )

    def close(self) -> None:
        os.close(self._request_fd)

    def _kill_if_pending(self, response: Future[Any]) -> None:
        if not response.is_done:
            kill_process_tree(self._child.pid)

    def _read_response(self) -> None:
        if response := framing.pop_frame(self._child.output_buffers[_RESPONSE_FD]):
            self._set_response(marshal.loads(response))

    def _set_response(self, response: tuple[int, int] | None) -> None:
        if not self._response.is_done:
            self._context.loop.set_result(self._response, response)


class OclocWorkerPool:
    def __init__(self, context: Context, action_cache: ActionCache, max_idle_workers: int) -> None:
        self._context = context
        self._action_cache = action_cache
        self._max_idle_workers = max_idle_workers
        self._idle_workers: list[_Worker] = []
        self._self_test_results: dict[WorkerKey, bool | None] = {}
        self._running_self_tests: set[WorkerKey] = set()

    async def run_task(
        self, task: Task, queued_count: int, run_in_subprocess: ProcessRunner
    ) -> ProcessResult:
        is_verified = self._get_self_test_result(task.worker_key)
        has_idle_worker = any(worker.worker_key == task.worker_key for worker in self._idle_workers)
        if is_verified is None and task.worker_key not in self._running_self_tests:
            if has_idle_worker or queued_count >= max(
                _MIN_TASKS_FOR_SELF_TEST, _MIN_TASKS_PER_SELF_TEST_SECOND * task.estimated_seconds
            ):
                return await self._run_self_test(task, run_in_subprocess)
        elif is_verified and (has_idle_worker or queued_count >= _MIN_TASKS_FOR_NEW_WORKER):
            result = await self._run_in_worker(self._acquire_worker(task.worker_key), task)
            if result:
                task.location = PERSISTENT_WORKER
                return result
        return await run_in_subprocess(task)

    def close(self) -> None:
        while self._idle_workers:
            self._idle_workers.pop().close()

    async def _run_self_test(self, task: Task, run_in_subprocess: ProcessRunner) -> ProcessResult:
        worker_key, worker = task.worker_key, self._acquire_worker(task.worker_key)
        self._running_self_tests.add(worker_key)
        worker_result = await self._run_in_worker(worker, task)
        worker_output = read_file(task.output) if worker_result else None
        with suppress(FileNotFoundError):
            os.unlink(task.output)
        result = await run_in_subprocess(task)
        self._running_self_tests.remove(worker_key)
        if not result.exit_status and not outputs.find_output_error(task):
            is_identical = worker_output == read_file(task.output)
            if not is_identical or worker.request_count >= _REQUIRED_MATCH_COUNT:
                self._record_self_test_result(worker_key, is_identical)
                key = partial(self._action_cache.keys.compute_command_key, worker_key)
                self._action_cache.put_metadata(_SELF_TEST_ENTRY, key, lambda: is_identical)
        return result

    async def _run_in_worker(self, worker: _Worker, task: Task) -> ProcessResult | None:
        result = await worker.run_command(task.argv)
        if result and outputs.find_output_error(task):
            result = None
        if result and worker.request_count < _MAX_REQUESTS_PER_WORKER:
            self._idle_workers.append(worker)
        else:
            worker.close()
        if not result:
            self._context.count_disabled_optimization("shared ocloc process: an image failed in it")
        return result

    def _get_self_test_result(self, worker_key: WorkerKey) -> bool | None:
        if worker_key not in self._self_test_results:
            key = partial(self._action_cache.keys.compute_command_key, worker_key)
            self._record_self_test_result(
                worker_key, self._action_cache.get_metadata(_SELF_TEST_ENTRY, key)
            )
        return self._self_test_results[worker_key]

    def _record_self_test_result(self, worker_key: WorkerKey, is_verified: bool | None) -> None:
        self._self_test_results[worker_key] = is_verified
        if is_verified is False:
            self._context.count_disabled_optimization(
                "shared ocloc process: it does not give the same bytes"
            )

    def _acquire_worker(self, worker_key: WorkerKey) -> _Worker:
        for worker in self._idle_workers:
            if worker.worker_key == worker_key:
                self._idle_workers.remove(worker)
                return worker
        if len(self._idle_workers) >= self._max_idle_workers:
            self._idle_workers.pop(0).close()
        files = self._action_cache.keys.get_tool_identity(worker_key[0]).files
        libraries = [
            next((file for file in files if re.search(pattern, file)), "")
            for pattern in (r"/libocloc\.so", r"/libigc\.so")
        ]
        return _Worker(self._context, worker_key, libraries)
