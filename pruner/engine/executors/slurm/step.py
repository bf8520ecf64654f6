"""Track the tasks that are in flight on one Slurm step."""

import itertools
import math
import os
import time
from collections.abc import Callable
from functools import partial

from pruner.cache import statistics
from pruner.engine.context import Context
from pruner.engine.executors.slurm.allocation import SlurmNode
from pruner.engine.executors.slurm.messages import Message
from pruner.engine.executors.slurm.srun import Srun
from pruner.engine.graph.nodes import Action
from pruner.engine.keys import KeyCalculator, get_command_template
from pruner.engine.task import Task
from pruner.util.event_loop import Future
from pruner.util.files import read_file
from pruner.util.processes import CapturedOutput, ProcessResult

# One failure may be caused by the job, but this many in a row indicate a faulty node.
_MAX_CONSECUTIVE_FAILURES = 8


class SlurmStep:
    def __init__(
        self,
        context: Context,
        keys: KeyCalculator,
        node: SlurmNode,
        cpu_count: int,
        exclude_node: Callable[[str, str], None],
    ) -> None:
        """Start a step with `cpu_count` CPUs on `node`. Raise OSError if srun cannot be run."""
        self.node = node
        self.cpu_count = cpu_count
        self.idle_since = time.monotonic()
        self._context = context
        self._keys = keys
        self._exclude_node = partial(exclude_node, node.name)
        self._request_ids = itertools.count()
        self._pending: dict[int, tuple[Task, Future[ProcessResult | None]]] = {}
        self._consecutive_failures = 0
        self._memory_limit = node.memory_per_cpu * cpu_count or math.inf
        self.srun = Srun(context.loop, node, cpu_count, self._handle_response, self._exclude_node)
        context.cache.increment_counter(statistics.CLUSTER_STEPS)

    @property
    def load(self) -> float:
        """The number of tasks per CPU."""
        return len(self._pending) / self.cpu_count

    def has_memory_for(self, task: Task) -> bool:
        """Return True if `task` fits in memory with any combination of the step's other tasks."""
        sizes = sorted(
            [task.reserved_memory, *(other.reserved_memory for other, _ in self._pending.values())]
        )
        return sum(sizes[-self.cpu_count :]) <= self._memory_limit

    def submit_task(self, task: Task, waiting_count: int) -> Future[ProcessResult | None]:
        assert isinstance(task.node, Action)
        request_id, template = next(self._request_ids), get_command_template(task.node)
        future = Future[ProcessResult | None]()
        request = {
            "id": request_id,
            "template": template,
            "key": self._keys.compute_command_key(template),
            "argv": list(map(self._context.workspace.normalize_paths, task.argv)),
            "inputs": list(map(os.path.basename, task.inputs)),
            "output": os.path.basename(task.output),
            "seconds": task.estimated_seconds,
            "memory": task.reserved_memory,
            "worker_pool": task.worker_pool if task.worker_key else "",
            "waiting_count": waiting_count,
        }
        self.srun.send_message(Message(request, list(map(read_file, task.inputs))))
        self._pending[request_id] = task, future
        task.location = self.node.name
        return future

    def stop(self) -> None:
        """Stop the step, and return its tasks to the scheduler."""
        self.srun.stop()
        while self._pending:
            self._requeue_task(self._pending.popitem()[1][1])

    def _handle_response(self, response: Message) -> None:
        self.idle_since = time.monotonic()
        if "mismatch" in response.metadata:
            self._exclude_node(response.metadata["mismatch"])
        elif "failure" in response.metadata:
            self._handle_failure(
                *self._pending.pop(response.metadata["id"]), response.metadata["failure"]
            )
        else:
            self._handle_result(*self._pending.pop(response.metadata["id"]), response)

    def _handle_result(
        self, task: Task, future: Future[ProcessResult | None], response: Message
    ) -> None:
        metadata, workspace = response.metadata, self._context.workspace
        self._consecutive_failures = 0
        workspace.write_file(task.output, response.files[0])
        self._context.cache.increment_counter(statistics.CLUSTER_JOBS)
        output = CapturedOutput(*map(workspace.resolve_paths, metadata["log"]))
        self._context.loop.set_result(
            future, ProcessResult(0, output, metadata["seconds"], metadata["memory"])
        )

    def _handle_failure(self, task: Task, future: Future[ProcessResult | None], cause: str) -> None:
        """Requeue `task` for local execution, since only a local failure is final."""
        task.is_local_only = True
        self._requeue_task(future)
        self._consecutive_failures += 1
        if self._consecutive_failures == _MAX_CONSECUTIVE_FAILURES:
            self._exclude_node(
                f"{_MAX_CONSECUTIVE_FAILURES} consecutive jobs failed; last error: {cause}"
            )

    def _requeue_task(self, future: Future[ProcessResult | None]) -> None:
        self._context.cache.increment_counter(statistics.CLUSTER_JOBS_REQUEUED)
        self._context.loop.set_result(future, None)
