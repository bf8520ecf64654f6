"""Start and stop Slurm steps, and assign tasks to them.

A pending step holds no task, and an idle step releases its CPUs after a short timeout, so links
that share an allocation never block each other.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from pruner.cache import statistics
from pruner.engine.context import Context
from pruner.engine.executors.slurm import allocation, messages
from pruner.engine.executors.slurm.allocation import SlurmNode
from pruner.engine.graph.nodes import Action
from pruner.engine.keys import KeyCalculator, get_command_template
from pruner.engine.task import Backlog, Task
from pruner.util import resources
from pruner.util.event_loop import Future
from pruner.util.processes import ProcessResult

if TYPE_CHECKING:
    from pruner.engine.executors.slurm.step import SlurmStep

# The approximate time for a step to start and verify its tools.
_STEP_STARTUP_SECONDS = 0.5
# The local cost of sending one task, and the throughput of srun's streams.
_SEND_SECONDS, _BYTES_PER_SECOND = 0.002, 20 << 20
# A node is split into several steps, so that one long job does not hold all its CPUs.
_MAX_CONCURRENT_STEPS, _MIN_CPUS_PER_STEP = 32, 8
_IDLE_TIMEOUT_SECONDS = 1.0
# srun's streams can delay a message by 40 ms, so short tasks are queued on a step in advance.
_PREFETCH_DEPTH = 3


class SlurmExecutor:
    def __init__(
        self, context: Context, keys: KeyCalculator, get_backlog: Callable[[], Backlog]
    ) -> None:
        self._context = context
        self._keys = keys
        self._get_backlog = get_backlog
        self._waiting_since: float | None = None
        self._has_queried_nodes = False
        self._cpus_per_step: dict[SlurmNode, int] = {}
        """The CPU count of one step, for each usable node."""
        self._steps: list[SlurmStep] = []
        self._stopped_steps: list[SlurmStep] = []
        self._idle_timeout_counts: Counter[SlurmNode] = Counter()
        self._is_closed = False
        context.loop.idle_callbacks.append(self._poll_steps)

    def try_start(self, task: Task, waiting_count: int) -> Future[ProcessResult | None] | None:
        if not self._can_run_remotely(task):
            task.is_local_only = True
            return None
        self._start_steps()
        cpu_count = sum(step.cpu_count for step in self._steps)
        has_large_backlog = self._get_backlog().task_count > _PREFETCH_DEPTH * cpu_count
        max_load = _PREFETCH_DEPTH if task.worker_key and has_large_backlog else 1
        ready_steps = (step for step in self._steps if step.srun.is_ready and step.load < max_load)
        candidates = (step for step in ready_steps if step.has_memory_for(task))
        selected_step = min(candidates, key=lambda step: step.load, default=None)
        # A persistent worker's startup is amortized only over the tasks of its own CPU.
        return (
            selected_step.submit_task(task, waiting_count // cpu_count) if selected_step else None
        )

    def close(self) -> None:
        self._is_closed = True
        for step in list(self._steps):
            self._stop_step(step)
        while self._stopped_steps:
            self._stopped_steps.pop().srun.wait_for_exit()

    def _can_run_remotely(self, task: Task) -> bool:
        action = task.node
        if (
            not isinstance(action, Action)
            or not task.output
            or self._keys.find_uncacheable_reason(get_command_template(action))
        ):
            return False
        input_size = sum(map(os.path.getsize, task.inputs))
        memory_limits = (
            node.memory_per_cpu * cpu_count or math.inf
            for node, cpu_count in self._cpus_per_step.items()
        )
        return (
            task.estimated_seconds > _SEND_SECONDS + input_size / _BYTES_PER_SECOND
            and input_size <= messages.MAX_FILES_SIZE
            and task.reserved_memory <= max(memory_limits, default=math.inf)
        )

    def _start_steps(self) -> None:
        """Start steps once the elapsed and the expected wait exceed a step's startup time."""
        backlog, now = self._get_backlog(), time.monotonic()
        self._waiting_since = self._waiting_since or now
        expected_wait = backlog.seconds / (self._context.settings.jobs or resources.get_cpu_count())
        if now - self._waiting_since + expected_wait < _STEP_STARTUP_SECONDS:
            return
        if not self._has_queried_nodes:
            self._has_queried_nodes = True
            self._context.loop.create_background_task(self._find_nodes())
        starting = [step for step in self._steps if not step.srun.is_ready]
        # A delayed step may stay pending, so its CPUs do not reduce the demand on other nodes.
        delayed = [step for step in starting if now > step.idle_since + 2 * _STEP_STARTUP_SECONDS]
        required_cpus = backlog.task_count - sum(
            step.cpu_count for step in starting if step not in delayed
        )
        for node in [
            node for node in self._cpus_per_step if all(step.node != node for step in starting)
        ]:
            used_cpus = sum(step.cpu_count for step in self._steps if step.node == node)
            free_cpus = node.cpu_count - used_cpus
            if required_cpus > 0 and free_cpus and node in self._cpus_per_step:
                required_cpus -= (cpu_count := min(free_cpus, self._cpus_per_step[node]))
                self._start_step(node, cpu_count)

    def _start_step(self, node: SlurmNode, cpu_count: int) -> None:
        from pruner.engine.executors.slurm.step import SlurmStep

        try:
            self._steps.append(
                SlurmStep(self._context, self._keys, node, cpu_count, self._exclude_node)
            )
        except OSError as error:
            self._cpus_per_step.clear()
            self._context.reporter.print_warning(
                f"cannot start Slurm steps: srun: {error.strerror}"
            )

    async def _find_nodes(self) -> None:
        try:
            nodes = await allocation.find_nodes(self._context)
        except allocation.AllocationError as reason:
            self._context.reporter.print_warning(f"cluster execution disabled: {reason}")
            return
        for node in nodes:
            step_count = max(
                min(_MAX_CONCURRENT_STEPS // len(nodes), node.cpu_count // _MIN_CPUS_PER_STEP), 1
            )
            self._cpus_per_step[node] = math.ceil(node.cpu_count / step_count)

    def _poll_steps(self) -> None:
        if self._is_closed:
            return
        now, has_work = time.monotonic(), bool(self._get_backlog().task_count)
        if not has_work:
            self._waiting_since = None
        for step in [*self._steps, *self._stopped_steps]:
            step.srun.check_timeouts()
        # The timeout doubles each time, so that bursts of tasks do not start one step each.
        idle = [
            step
            for step in self._steps
            if not (step.load or has_work)
            and now
            > step.idle_since + _IDLE_TIMEOUT_SECONDS * 2 ** self._idle_timeout_counts[step.node]
        ]
        for step in idle:
            self._stop_step(step)
        self._idle_timeout_counts.update(
            {step.node for step in idle} - {step.node for step in self._steps}
        )

    def _exclude_node(self, name: str, reason: str) -> None:
        # Several components of a heterogeneous job may include the same machine.
        self._cpus_per_step = {
            node: cpu_count for node, cpu_count in self._cpus_per_step.items() if node.name != name
        }
        self._context.reporter.print_warning(f"node {name} excluded: {reason}")
        self._context.cache.increment_counter(statistics.NODES_EXCLUDED)
        for step in [step for step in self._steps if step.node.name == name]:
            self._stop_step(step)

    def _stop_step(self, step: SlurmStep) -> None:
        self._steps.remove(step)
        self._stopped_steps.append(step)
        step.stop()
