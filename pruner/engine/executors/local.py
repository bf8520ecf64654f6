"""Runs tasks on this machine, within the limits of its CPUs, its memory and make's jobserver."""

import importlib
import os
import sys
import time
from typing import TYPE_CHECKING

from pruner.engine.context import Context
from pruner.engine.task import Task, WorkerPool
from pruner.util import resources
from pruner.util.event_loop import Future
from pruner.util.interprocess import POLL_INTERVAL_SECONDS
from pruner.util.job_limiter import JobLimiter, open_jobserver
from pruner.util.processes import STDERR, ProcessResult

if TYPE_CHECKING:
    from pruner.engine.action_cache import ActionCache

_WORKER_IDLE_TIMEOUT_SECONDS = 1.0


class LocalExecutor:
    def __init__(
        self, context: Context, action_cache: ActionCache | None = None, job_limit: int = 0
    ) -> None:
        """Only worker pools need `action_cache`. A nonzero `job_limit` caps the `jobs` setting."""
        cpu_count = resources.get_cpu_count()
        max_jobs = min(context.settings.jobs or cpu_count, job_limit or sys.maxsize)
        jobserver_fd = open_jobserver(os.environ.get("MAKEFLAGS", ""))
        self._limiter = JobLimiter(
            max_jobs, jobserver_fd, coordinator=context.coordinator, machine_max_jobs=cpu_count
        )
        self._context = context
        self._action_cache = action_cache
        self._worker_pools: dict[str, WorkerPool] = {}
        self._poll_timer: Future[None] | None = None
        self._last_completion_time = 0.0

    def try_start(self, task: Task, queued_count: int) -> Future[ProcessResult | None] | None:
        loop, limiter = self._context.loop, self._limiter
        if limiter.try_acquire_slot(task.reserved_memory):
            return loop.create_task(self._run_task(task, queued_count))
        # The reader and the timer only wake the loop; the scheduler then retries.
        if limiter.is_waiting_for_token and (jobserver_fd := limiter.jobserver_fd) is not None:
            loop.add_reader(jobserver_fd, lambda: loop.remove_reader(jobserver_fd))
        is_timer_pending = self._poll_timer and not self._poll_timer.is_done
        if limiter.is_waiting_for_concurrent_links and not is_timer_pending:
            self._poll_timer = loop.sleep(POLL_INTERVAL_SECONDS)
            # Idle workers hold memory that the concurrent links need.
            if time.monotonic() > self._last_completion_time + _WORKER_IDLE_TIMEOUT_SECONDS:
                self._stop_idle_workers()
        return None

    def has_free_slot(self, reserved_memory: float) -> bool:
        if is_acquired := self._limiter.try_acquire_slot(reserved_memory):
            self._limiter.release_slot(reserved_memory)
        return is_acquired

    def close(self) -> None:
        self._stop_idle_workers()
        if self._limiter.jobserver_fd is not None:
            self._context.loop.remove_reader(self._limiter.jobserver_fd)
        self._limiter.close()

    async def _run_task(self, task: Task, queued_count: int) -> ProcessResult | None:
        reserved_memory, task.location = task.reserved_memory, ""
        try:
            if task.worker_key:
                pool = self._get_worker_pool(task.worker_pool)
                return await pool.run_task(task, queued_count, self._run_in_subprocess)
            return await self._run_in_subprocess(task)
        finally:
            self._limiter.release_slot(reserved_memory)
            self._last_completion_time = time.monotonic()

    async def _run_in_subprocess(self, task: Task) -> ProcessResult:
        if STDERR not in task.captured:
            self._context.reporter.clear_progress_line()
        task.process = self._context.start_process(task.argv, captured=task.captured)
        with self._context.coordinator.stall_monitor.watch_process(task.process.pid):
            return await task.process.result_future

    def _get_worker_pool(self, name: str) -> WorkerPool:
        if name not in self._worker_pools:
            module_name, class_name = name.split(":")
            pool_class = getattr(importlib.import_module(module_name), class_name)
            max_idle = self._limiter.max_jobs
            self._worker_pools[name] = pool_class(self._context, self._action_cache, max_idle)
        return self._worker_pools[name]

    def _stop_idle_workers(self) -> None:
        for pool in self._worker_pools.values():
            pool.close()
