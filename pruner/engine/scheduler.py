"""Dispatches ready tasks to the executors, longest first, and records them in the trace."""

import heapq
import itertools
import math
import os
import re
import shlex
import signal
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

from pruner.cache import statistics
from pruner.engine.context import Context
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.graph.nodes import Action
from pruner.engine.task import (
    PERSISTENT_WORKER,
    ActionLockedError,
    Backlog,
    Executor,
    ImageLabel,
    Task,
)
from pruner.engine.trace import TaskEvent
from pruner.util import log
from pruner.util.event_loop import Future
from pruner.util.processes import STDERR, CapturedOutput, ProcessResult, kill_process_tree
from pruner.util.text_format import escape_control_characters, format_count

_OUT_OF_MEMORY_PATTERN = r"bad_alloc|LLVM ERROR: out of memory"
_KILLED_STATUSES = (-signal.SIGKILL, 128 + signal.SIGKILL)
# The startup time of the fastest code generator.
_MIN_TASK_SECONDS = 0.05
# Tasks within one bucket are ordered by worker key, so that a persistent worker is reused.
_DURATION_BUCKET_SECONDS = 0.25

# The queues, by priority. Tasks that generate no code come first, because their results add the
# code generators' tasks. Local-only tasks have a queue of their own, so that they block no others.
_DEFAULT_QUEUE, _LOCAL_CODEGEN_QUEUE, _PORTABLE_CODEGEN_QUEUE = range(3)

_Priority = tuple[float, tuple[str, ...], float, int]
_QueueItem = tuple[_Priority, Task, Future[ProcessResult]]


class Scheduler:
    def __init__(
        self,
        context: Context,
        local_executor: LocalExecutor,
        remote_executors: Sequence[Executor] = (),
        verbose: bool = False,
    ) -> None:
        """With `verbose`, print each command as it starts."""
        self.backlog = Backlog()
        self._context = context
        self._local_executor = local_executor
        self._executors: Sequence[Executor] = (local_executor, *remote_executors)
        self._verbose = verbose
        self._queues: tuple[list[_QueueItem], ...] = ([], [], [])
        self._queued_counts: Counter[tuple[str, ...]] = Counter()
        """The number of queued tasks by worker key."""
        self._sequence_numbers = itertools.count()
        self._start_times: dict[Task, float] = {}
        """The start time of each running task."""
        self._completed_count = 0
        self._producer_numbers: dict[str, int] = {}
        """The number of the task that wrote each output path."""
        context.loop.idle_callbacks += [self._dispatch_tasks, self._show_progress]

    async def run_task(self, task: Task) -> ProcessResult:
        """Run `task`. If it is an action's and runs out of memory, retry it once, alone."""
        result = await self._run_attempt(task)
        if isinstance(task.node, Action) and not task.is_canceled and _is_out_of_memory(result):
            task.reserved_memory, task.worker_key = math.inf, ()
            self._context.cache.increment_counter(statistics.JOBS_RETRIED_SERIALLY)
            result = await self._run_attempt(task)
        return result

    def cancel_task(self, task: Task) -> None:
        """Dequeue `task`, or kill its process tree. `run_task` then returns status `-SIGKILL`.

        A task that has finished, or runs on another machine or in a worker, is not affected.
        """
        task.is_canceled = True
        if task.process and not task.process.result_future.is_done:
            kill_process_tree(task.process.pid)
        for queue_index, queue in enumerate(self._queues):
            for item in [item for item in queue if item[1] is task]:
                queue.remove(item)
                heapq.heapify(queue)
                self._update_counts(task, queue_index, -1)
                self._start_times[task] = time.monotonic()
                result = ProcessResult(-signal.SIGKILL, CapturedOutput())
                self._context.loop.set_result(item[2], result)

    def has_free_slot(self, reserved_memory: float = 0) -> bool:
        """Return True if a further task with `reserved_memory` would start on this machine now."""
        self._dispatch_tasks()
        return not any(self._queues) and self._local_executor.has_free_slot(reserved_memory)

    def close(self) -> None:
        """Close the executors. No task starts afterward."""
        executors, self._executors = self._executors, ()
        for executor in executors:
            executor.close()

    async def _run_attempt(self, task: Task) -> ProcessResult:
        # The predecessor is the last producer of an input, or else the last task to complete.
        producers = (self._producer_numbers.get(path, 0) for path in task.inputs)
        predecessor = max(producers, default=0) or self._completed_count
        future: Future[ProcessResult] = Future()
        self._enqueue_task(task, future)
        if not task.generates_code:
            self._dispatch_tasks()
        result = await future
        start_time, seconds = self._start_times.pop(task), result.elapsed_seconds
        if task.location:
            log.write_record("task", task.argv, {"on": task.location, "status": result.exit_status})
            # The executor may have queued the task before it ran.
            start_time = max(start_time, time.monotonic() - seconds)
        self._completed_count += 1
        number = self._producer_numbers[task.output] = self._completed_count
        is_action = isinstance(task.node, Action)
        self._context.cache.increment_counter(statistics.JOBS, is_action)
        event = TaskEvent(task.label, number, predecessor, is_action, result, task.location)
        self._context.trace.add_event(os.path.basename(task.argv[0]), event, start_time, seconds)
        return result

    def _enqueue_task(self, task: Task, future: Future[ProcessResult]) -> None:
        seconds, queue_index = task.estimated_seconds, _select_queue(task)
        bucket = seconds // _DURATION_BUCKET_SECONDS
        priority = (-bucket, task.worker_key, -seconds, next(self._sequence_numbers))
        heapq.heappush(self._queues[queue_index], (priority, task, future))
        self._update_counts(task, queue_index, 1)

    def _update_counts(self, task: Task, queue_index: int, delta: int) -> None:
        self._queued_counts[task.worker_key] += delta
        if queue_index == _PORTABLE_CODEGEN_QUEUE:
            task_count, seconds = self.backlog
            seconds += delta * max(task.estimated_seconds, _MIN_TASK_SECONDS)
            self.backlog = Backlog(task_count + delta, seconds)

    def _dispatch_tasks(self) -> None:
        for queue_index, queue in enumerate(self._queues):
            while queue and self._try_dispatch_first(queue_index):
                pass

    def _try_dispatch_first(self, queue_index: int) -> bool:
        """Start, reject or reclassify a queue's first task. Return False if it stays queued."""
        _, task, future = self._queues[queue_index][0]
        is_locked = task.try_lock is not None and not task.try_lock()
        task.try_lock = None
        is_portable = queue_index == _PORTABLE_CODEGEN_QUEUE
        attempts = (
            executor.try_start(task, self._queued_counts[task.worker_key])
            for executor in (self._executors if is_portable else self._executors[:1])
        )
        execution = None if is_locked else next(filter(None, attempts), None)
        if not (is_locked or execution) and _select_queue(task) == queue_index:
            return False
        heapq.heappop(self._queues[queue_index])
        self._update_counts(task, queue_index, -1)
        if is_locked:
            self._context.loop.set_exception(future, ActionLockedError())
        elif not execution:
            # An executor has marked the task as local-only.
            self._enqueue_task(task, future)
        else:
            self._start_times[task] = time.monotonic()
            if self._verbose:
                command = escape_control_characters(shlex.join(task.argv))
                self._context.reporter.write_output(CapturedOutput(stderr=f" {command}\n"))
            callback = partial(self._handle_completion, task, execution, future)
            self._context.loop.add_done_callback(execution, callback)
        return True

    def _handle_completion(
        self, task: Task, execution: Future[ProcessResult | None], future: Future[ProcessResult]
    ) -> None:
        if execution.exception:
            self._context.loop.set_exception(future, execution.exception)
        elif execution.result is None:
            del self._start_times[task]
            self._enqueue_task(task, future)
        else:
            self._context.loop.set_result(future, execution.result)

    def _show_progress(self) -> None:
        # A task whose stderr is not captured may write to the terminal at any time.
        if self._start_times and all(STDERR in task.captured for task in self._start_times):
            self._context.reporter.show_progress(self._format_progress)

    def _format_progress(self) -> str:
        running, completed = self._start_times, self._completed_count
        total = completed + len(running) + sum(map(len, self._queues))
        hostnames = {task.location for task in running} - {"", PERSISTENT_WORKER}
        nodes = f" on this and {format_count(len(hostnames), 'other node')}" if hostnames else ""
        names = ", ".join(map(_format_task, itertools.islice(running, 3)))
        operation = "compile" if self._context.trace.is_compile else "device link"
        return f"{operation}, {completed} of {total} jobs done{nodes}; running {names}"


def _select_queue(task: Task) -> int:
    if not task.generates_code:
        return _DEFAULT_QUEUE
    is_local = task.is_local_only or task.reserved_memory == math.inf
    return _LOCAL_CODEGEN_QUEUE if is_local else _PORTABLE_CODEGEN_QUEUE


def _is_out_of_memory(result: ProcessResult) -> bool:
    return result.exit_status in _KILLED_STATUSES or bool(
        result.exit_status and re.search(_OUT_OF_MEMORY_PATTERN, "".join(result.output))
    )


def _format_task(task: Task) -> str:
    from pruner.util.kernel_names import format_kernel_label

    label, details = task.label, [task.label.unit]
    if isinstance(label, ImageLabel) and label.kernels:
        details = [label.device, format_kernel_label(label.kernels[0])[:40]]
    return " ".join(filter(None, [os.path.basename(task.argv[0]), *details]))
