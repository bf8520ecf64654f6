"""Runs each action at most once: materializes its inputs, and reads and writes the action cache."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pruner.cache import statistics
from pruner.engine import tool_output, trace
from pruner.engine.action_cache import (
    ACTION_ENTRY,
    ActionCache,
    ActionMetadata,
    CacheEntry,
    LazyKey,
    SavedWork,
)
from pruner.engine.action_locks import ActionLocks
from pruner.engine.build_log import BuildLog
from pruner.engine.context import Context
from pruner.engine.failures import TaskFailedError
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact, DepfileArg, InputArg, Node, OutputArg
from pruner.engine.keys import KeyCalculator
from pruner.engine.scheduler import Scheduler
from pruner.engine.task import ActionLockedError, ActionResult, ImageLabel, Task, TaskLabel
from pruner.errors import FallbackError
from pruner.toolchain import tools
from pruner.util.event_loop import Future
from pruner.util.processes import CapturedOutput, ProcessResult

# A linear estimate of a code generator's peak memory from the size of its inputs.
_BASE_MEMORY, _MEMORY_PER_INPUT_BYTE, _MAX_ESTIMATED_MEMORY = 256 << 20, 1000, 8 << 30
_MEMORY_SAFETY_FACTOR = 1.25
_LIBRARIES_LABEL = TaskLabel("the device libraries")

_BuildFunction = Callable[[], Awaitable[ActionResult]]


class MaterializedFile(NamedTuple):
    """The workspace file of a node."""

    path: str
    process_results: Mapping[Node, ProcessResult] = {}
    """The actions that ran to produce the file, with their results."""
    secondary_paths: Sequence[str] = ()
    """The outputs after the first, if the node is an action."""

    @property
    def log(self) -> CapturedOutput:
        return tool_output.join_outputs(result.output for result in self.process_results.values())

    @property
    def seconds(self) -> float:
        return sum(result.elapsed_seconds for result in self.process_results.values())


class CustomNode(Node):
    """The base class of a client's node that an action can read as a file."""

    async def materialize(self, runner: ActionRunner, label: TaskLabel) -> MaterializedFile:
        """Write the node's file to the workspace. `runner` calls this once for equal nodes."""
        raise NotImplementedError


class ActionRunner:
    def __init__(
        self, context: Context, action_cache: ActionCache, scheduler: Scheduler, build_log: BuildLog
    ) -> None:
        self.context = context
        self.action_cache = action_cache
        self.build_log = build_log
        self.assign_worker: Callable[[Task, Action, KeyCalculator], None] = lambda *_: None
        """A client's hook that may set the `worker_key` and `worker_pool` of a back-end task."""
        self._scheduler = scheduler
        self._locks = ActionLocks(context, action_cache.keys)
        self._files: dict[Node, Future[MaterializedFile]] = {}
        self._results: dict[Action, Future[ActionResult]] = {}
        self._actions_to_lock: set[Action] = set()
        """The cache misses that have not started. A concurrent link may have them too."""

    def materialize_node(self, node: Node, label: TaskLabel) -> Future[MaterializedFile]:
        """Produce the file of `node` by running the actions below it.

        Only actions on libraries alone use the cache, because the caller caches the final result.
        """
        if node not in self._files:
            self._files[node] = self.context.loop.create_task(self._create_file(node, label))
        return self._files[node]

    def get_or_run_action(
        self, action: Action, label: TaskLabel, build: _BuildFunction | None = None
    ) -> Future[ActionResult]:
        """Return the cached result of `action`. On a miss, run it, or `build`, and store that."""
        if action not in self._results:
            build = build or partial(self.run_action, action, label)
            coroutine = self._get_or_build(action, label, build)
            self._results[action] = self.context.loop.create_task(coroutine)
        return self._results[action]

    async def run_action(self, action: Action, label: TaskLabel) -> ActionResult:
        """Run `action` without a cache lookup. Raise TaskFailedError if it fails."""
        file = await self._run_and_validate(action, label)
        first, *others = map(self.context.workspace.import_file, (file.path, *file.secondary_paths))
        result = ActionResult(first, file.log, file.seconds, 0, tuple(others))
        if not isinstance(label, ImageLabel) or not label.is_last_action:
            return result
        self.context.cache.increment_counter(statistics.BACK_END_JOBS)
        # An unchanged relink does not import this.
        from pruner.engine import miss_causes

        event = miss_causes.record_miss(action, label, result, self.action_cache, self.context)
        self.context.trace.add_event(action.name, event)
        return result._replace(image_count=1)

    def load_result(self, name: str) -> Future[ActionResult | None]:
        """Load the action result with the entry name `name`, which another entry references."""

        async def load_entry() -> ActionResult | None:
            entry = await self.action_cache.load_entry(ACTION_ENTRY, name)
            return self._deserialize_result(entry) if entry else None

        return self.context.loop.create_task(load_entry())

    def count_hit(
        self, name: str, label: TaskLabel, saved_work: Sequence[SavedWork], hits: int = 1
    ) -> None:
        """Add `hits` and the sum of `saved_work` to the statistics and the trace."""
        seconds = sum(work["seconds"] for work in saved_work)
        image_count = sum(work["images"] for work in saved_work)
        self.context.cache.increment_counter(statistics.HITS, hits)
        self.context.cache.increment_counter(statistics.MILLISECONDS_SAVED, round(seconds * 1000))
        self.context.cache.increment_counter(statistics.IMAGES_REUSED, image_count)
        self.context.trace.add_event(name, trace.HitEvent(label, seconds, image_count))

    async def _get_or_build(
        self, action: Action, label: TaskLabel, build: _BuildFunction
    ) -> ActionResult:
        key: LazyKey = partial(self.action_cache.keys.compute_key, action)
        find_result = partial(self.action_cache.get_result, ACTION_ENTRY, key)
        if action.has_depfile:
            from pruner.engine import discovered_inputs

            find_result = partial(discovered_inputs.find_result, action, self.action_cache)
        while not (entry := await find_result()):
            self._actions_to_lock.add(action)
            try:
                result = await build()
            except ActionLockedError:
                await self._locks.wait_until_unlocked(action)
                continue
            except TaskFailedError:
                self._locks.release(action)
                raise
            if action.has_depfile:
                root = self.context.workspace.root
                key = discovered_inputs.record_dependencies(action, result, self.action_cache, root)
            self.context.cache.increment_counter(statistics.MISSES)
            self._store_result(key, result)
            self.action_cache.call_after_store(partial(self._locks.release, action))
            return result
        self.count_hit(action.name, label, [entry.metadata])
        return self._deserialize_result(entry)

    def _store_result(self, key: LazyKey, result: ActionResult) -> None:
        artifacts = [result.artifact, *result.secondary_artifacts]
        metadata: ActionMetadata = {
            "suffixes": [artifact.suffix for artifact in artifacts],
            "log": result.log,
            "seconds": result.seconds,
            "images": result.image_count,
        }
        self.action_cache.put_result(ACTION_ENTRY, key, metadata.copy, artifacts)

    def _deserialize_result(self, entry: CacheEntry[ActionMetadata]) -> ActionResult:
        metadata, files = entry
        spool_content = self.context.workspace.spool_content
        first, *others = map(spool_content, files, metadata["suffixes"], strict=True)
        log = CapturedOutput(*metadata["log"])
        return ActionResult(first, log, metadata["seconds"], metadata["images"], tuple(others))

    async def _create_file(self, node: Node, label: TaskLabel) -> MaterializedFile:
        materialize = self.context.workspace.materialize_artifact
        match node:
            case Artifact():
                return MaterializedFile(materialize(node))
            case CustomNode():
                return await node.materialize(self, label)
            case Action() if walk.depends_only_on_libraries(node):
                result = await self.get_or_run_action(node, _LIBRARIES_LABEL)
                return MaterializedFile(
                    materialize(result.artifact),
                    {node: ProcessResult(0, result.log)},
                    list(map(materialize, result.secondary_artifacts)),
                )
            case Action():
                return await self._run_and_validate(node, label)
        raise AssertionError(f"cannot materialize the unresolved node {node}")

    async def _run_and_validate(self, action: Action, label: TaskLabel) -> MaterializedFile:
        """Run `action` and validate its outputs. If they may be truncated, run it once more."""
        inputs = await self.context.loop.gather(
            self.materialize_node(node, label) for node in action.inputs
        )
        input_paths = [file.path for file in inputs]
        task = self._create_task(action, input_paths, label)
        file = await self._run_task(action, task, inputs)
        if not task.output:
            # The result is stdout, a pipe that a full disk cannot truncate.
            return file
        # A link that only has cache hits does not import the validators.
        from pruner.engine import outputs

        first_sizes = set()
        if not outputs.find_output_error(task):
            first_sizes = outputs.find_ambiguous_sizes(task)
            if not first_sizes:
                return file
        task = self._create_task(action, input_paths, label)
        task.worker_key, task.is_local_only = (), True
        file = await self._run_task(action, task, inputs)
        error = outputs.find_output_error(task)
        if not error and (unconfirmed := outputs.find_ambiguous_sizes(task) - first_sizes):
            error = f"two runs did not confirm a file size of {min(unconfirmed)[1]} bytes"
        if error:
            raise FallbackError(
                "workspace", f"{action.name} could not write all of its output: {error}"
            )
        return file

    async def _run_task(
        self, action: Action, task: Task, inputs: list[MaterializedFile]
    ) -> MaterializedFile:
        workspace = self.context.workspace
        if action in self._actions_to_lock:
            self._actions_to_lock.remove(action)
            task.try_lock = partial(self._locks.try_acquire, action)
        result = await self._scheduler.run_task(task)
        if result.exit_status:
            raise TaskFailedError(task, result)
        if isinstance(task.label, ImageLabel):
            self.build_log.record_cost(action, task.label, result)
        input_nodes = zip(task.inputs, action.inputs, strict=True)
        log = tool_output.normalize_paths(result.output, input_nodes, workspace.root)
        if not (path := task.output):
            path = workspace.create_file(os.fsencode(result.output.stdout), ".txt")
            log = CapturedOutput(stderr=log.stderr)
        results = dict(item for file in inputs for item in file.process_results.items())
        results[action] = result._replace(output=log)
        return MaterializedFile(path, results, task.secondary_outputs)

    def _create_task(self, action: Action, input_paths: list[str], label: TaskLabel) -> Task:
        """Return a task whose `argv` has workspace paths for the inputs and outputs of `action`."""
        task = Task([action.tool], label, action)
        task.inputs = input_paths
        stem, remaining_inputs = self.context.workspace.allocate_path(""), iter(input_paths)
        output_paths: list[str] = []
        for arg in action.args:
            match arg:
                case OutputArg(prefix, suffix):
                    if (path := stem + suffix) in output_paths:
                        path = self.context.workspace.allocate_path(suffix)
                    output_paths.append(path)
                    task.argv.append(prefix + path)
                    task.depfile = path if isinstance(arg, DepfileArg) else task.depfile
                case InputArg(prefix):
                    task.argv.append(prefix + next(remaining_inputs))
                case str():
                    task.argv.append(arg)
        task.output, *task.secondary_outputs = output_paths or [""]
        # A remote executor returns only one output.
        task.is_local_only = bool(task.secondary_outputs)
        if isinstance(label, ImageLabel):
            self._estimate_cost(task, action, label)
            self.assign_worker(task, action, self.action_cache.keys)
        return task

    def _estimate_cost(self, task: Task, action: Action, label: ImageLabel) -> None:
        """Set the duration and the memory of `task` from the build log, or from its input size."""
        input_size = sum(map(os.path.getsize, task.inputs))
        seconds_per_mib = tools.get_tool_spec(action.tool).seconds_per_mib
        task.generates_code = bool(seconds_per_mib)
        if cost := self.build_log.get_cost(action, label):
            task.estimated_seconds, memory = cost[0], cost[1] * _MEMORY_SAFETY_FACTOR
        else:
            task.estimated_seconds = (seconds_per_mib or 1) * input_size / (1 << 20)
            memory = min(_BASE_MEMORY + _MEMORY_PER_INPUT_BYTE * input_size, _MAX_ESTIMATED_MEMORY)
        task.reserved_memory = memory if task.generates_code else 0
