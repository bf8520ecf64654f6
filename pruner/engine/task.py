"""Defines tasks, their labels and results, and the interfaces of executors and worker pools."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from pruner.engine.graph.nodes import Action, Artifact, Node
from pruner.engine.graph.value import Value
from pruner.util.event_loop import Future
from pruner.util.processes import STDERR, STDOUT, CapturedOutput, ProcessResult, Subprocess

PERSISTENT_WORKER = "a shared process"
"""The `Task.location` of a task that ran in a persistent worker. Traces contain this value."""


class TaskLabel(Value):
    """The unit and the target that messages and traces attribute a task to."""

    unit: str
    target: str = ""

    def serialize_trace_args(self) -> dict[str, object]:
        return {"unit": self.unit, "target": self.target}


class ImageLabel(TaskLabel):
    """The label of a back-end action, which compiles one image."""

    kernels: tuple[str, ...] = ()
    device: str = ""
    find_unit: Callable[[str], str] = lambda _: ""
    """A function that maps each of `kernels` to the unit that defines it."""
    is_last_action: bool = True
    """True for the action that produces the final image."""
    earlier_actions: tuple[Action, ...] = ()
    """The planned back-end actions that precede this one."""

    def serialize_trace_args(self) -> dict[str, object]:
        sources = list(map(self.find_unit, self.kernels))
        image_args = {"kernels": self.kernels, "sources": sources, "device": self.device}
        return super().serialize_trace_args() | image_args


class Task:
    """A command whose input files exist, so that it can start."""

    def __init__(self, argv: list[str], label: TaskLabel, node: Node | None = None) -> None:
        """`node` is the graph node that `argv` was expanded from, if there is one."""
        self.argv = argv
        self.label = label
        self.node = node
        self.inputs: list[str] = []
        """The workspace paths of `node.inputs`. Each is the suffix of an argument."""
        self.output = ""
        """The workspace path of the first output. It is empty if stdout is the result."""
        self.secondary_outputs: list[str] = []
        self.depfile = ""
        """The one of `secondary_outputs` that is a depfile, if any."""
        self.captured: Sequence[int] = (STDOUT, STDERR)
        self.estimated_seconds = 0.0
        self.reserved_memory = 0.0
        """The bytes to reserve. Infinity makes the task run alone."""
        self.generates_code = False
        """True for a code generator. No other task may run on another machine."""
        self.is_local_only = False
        self.worker_key: tuple[str, ...] = ()
        """Tasks with equal keys may share a persistent worker. An empty key needs a new process."""
        self.worker_pool = ""
        """The `WorkerPool` that serves `worker_key`, as `module:class`. Passing it by name defers
        its import, and lets a remote executor forward it."""
        self.location = ""
        """A hostname or `PERSISTENT_WORKER`. It is empty for a local child process."""
        self.process: Subprocess | None = None
        """The local child process, once it has started."""
        self.is_canceled = False
        self.try_lock: Callable[[], bool] | None = None
        """Called before the task starts. If it returns False, ActionLockedError is raised."""


class ActionLockedError(Exception):
    """A task did not run, because a concurrent link is running or has cached the same action."""


class ActionResult(NamedTuple):
    """The cacheable result of an action."""

    artifact: Artifact
    log: CapturedOutput
    seconds: float
    """The time that producing the result took."""
    image_count: int = 0
    """The number of final images in `artifact`. Each device of a fat binary counts as one."""
    secondary_artifacts: tuple[Artifact, ...] = ()
    """The outputs after the first, in argument order."""


class Backlog(NamedTuple):
    """The size of the queue of tasks that may run on another machine."""

    task_count: int = 0
    seconds: float = 0


class Executor(Protocol):
    def try_start(self, task: Task, queued_count: int, /) -> Future[ProcessResult | None] | None:
        """Start `task`, or return None if this executor is full or cannot run it.

        A result of None requeues the task. `queued_count` is the number of queued tasks with the
        same worker key, including `task`.
        """

    def close(self) -> None:
        """Release all resources. No task starts afterward."""


class WorkerPool(Protocol):
    """Persistent processes of one tool, each of which runs many tasks. The constructor takes the
    `Context`, the `ActionCache` and the maximum number of idle workers."""

    async def run_task(
        self,
        task: Task,
        queued_count: int,
        run_in_subprocess: Callable[[Task], Awaitable[ProcessResult]],
        /,
    ) -> ProcessResult:
        """Run `task` in a worker, or else with `run_in_subprocess`."""

    def close(self) -> None:
        """Stop the idle workers. The pool remains usable."""
