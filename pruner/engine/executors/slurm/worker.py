"""`python -m ...worker MAX_JOBS`: the program of a Slurm step, which runs the requests on stdin.

It uses the same local executor as the link, and needs no shared directory.
"""

import os
import shutil
import sys
import time
from collections import deque

from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine import context as engine_context
from pruner.engine import outputs
from pruner.engine.action_cache import ActionCache
from pruner.engine.executors.local import LocalExecutor
from pruner.engine.executors.slurm import messages
from pruner.engine.executors.slurm.messages import Message
from pruner.engine.graph.nodes import Action
from pruner.engine.keys import CacheKey
from pruner.engine.task import Task, TaskLabel
from pruner.errors import make_exit_error
from pruner.formats.region import FormatError
from pruner.util.event_loop import Future
from pruner.util.files import WORKSPACE, read_file
from pruner.util.processes import STDIN, STDOUT, ProcessResult

_MISMATCH_MESSAGES = {
    "uncacheable_reason": "{} or one of its components is missing",
    "tools": "{} or a library that it loads differs from the local one",
    "libraries": "a file that {} reads differs from the local one",
    "environment": "the environment variables that {} reads differ from the local ones",
    "flags": "{} would compile for a different CPU",
}
_BLOCK_SIZE = 1 << 12


class _NodeMismatchError(Exception):
    """The node's toolchain or environment differs from the link's, so its results are invalid."""


class _Worker:
    def __init__(self, context: engine_context.Context) -> None:
        self._context, self._loop = context, context.loop
        self._action_cache = ActionCache(context)
        self._executor = LocalExecutor(context, self._action_cache)
        self._keys: dict[tuple[str, ...], Future[CacheKey]] = {}
        self._queue: deque[tuple[Task, int, Future[Future[ProcessResult | None]]]] = deque()
        self._input_buffer = bytearray()
        self._last_heartbeat = time.monotonic()
        self._end_of_input: Future[None] = Future()
        # Redirect stdin, so that no tool can consume the link's requests.
        self._request_fd = os.dup(STDIN)
        os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN)

    def serve_requests(self) -> None:
        self._loop.add_reader(self._request_fd, self._read_requests)
        self._loop.idle_callbacks += [self._start_queued_tasks, self._send_heartbeat]
        _write_stdout(messages.HANDSHAKE)
        self._loop.run_until_complete(self._end_of_input)

    def _read_requests(self) -> None:
        chunk = os.read(self._request_fd, 1 << 20)
        self._input_buffer += chunk
        for request in messages.consume_messages(self._input_buffer):
            self._loop.create_background_task(self._handle_request(request))
        if not chunk:
            self._loop.set_result(self._end_of_input, None)

    def _send_heartbeat(self) -> None:
        if time.monotonic() > self._last_heartbeat + messages.HEARTBEAT_INTERVAL_SECONDS:
            self._last_heartbeat = time.monotonic()
            _write_stdout(Message({}).encode())

    def _start_queued_tasks(self) -> None:
        while self._queue and (running := self._executor.try_start(*self._queue[0][:2])):
            self._loop.set_result(self._queue.popleft()[2], running)

    async def _handle_request(self, request: Message) -> None:
        directory = self._context.workspace.allocate_path("")
        try:
            await self._verify_command_key(
                tuple(request.metadata["template"]), CacheKey(*request.metadata["key"])
            )
            response = await self._run_request(request, directory)
        except _NodeMismatchError as reason:
            response = Message({"mismatch": str(reason)})
        except Exception as error:
            response = Message({"failure": str(error)})
        shutil.rmtree(directory, ignore_errors=True)
        response.metadata["id"] = request.metadata["id"]
        _write_stdout(response.encode())

    async def _verify_command_key(self, template: tuple[str, ...], expected: CacheKey) -> None:
        if template not in self._keys:
            # Hashing the tools can be slow, and must not block the heartbeat.
            self._keys[template] = self._loop.run_in_executor(
                lambda: self._action_cache.keys.compute_command_key(template)
            )
        actual = await self._keys[template]
        for part, message in _MISMATCH_MESSAGES.items():
            if getattr(actual, part) != getattr(expected, part):
                raise _NodeMismatchError(message.format(os.path.basename(template[0])))

    async def _run_request(self, request: Message, directory: str) -> Message:
        metadata = request.metadata
        argv = [arg.replace(WORKSPACE, directory) for arg in metadata["argv"]]
        task = Task(argv, TaskLabel(""), Action(argv[0], tuple(argv[1:])))
        task.output, task.reserved_memory = f"{directory}/{metadata['output']}", metadata["memory"]
        task.estimated_seconds = metadata["seconds"]
        task.worker_pool = metadata["worker_pool"]
        task.worker_key = tuple(metadata["template"]) if task.worker_pool else ()
        os.mkdir(directory)
        for name, content in zip(metadata["inputs"], request.files, strict=True):
            self._context.workspace.write_file(f"{directory}/{name}", content)
        started: Future[Future[ProcessResult | None]] = Future()
        self._queue.append((task, metadata["waiting_count"], started))
        result = await (await started)
        assert result
        if result.exit_status:
            raise make_exit_error(os.path.basename(task.argv[0]), result.exit_status)
        if not self._action_cache.keys.file_digests.are_files_unchanged():
            raise _NodeMismatchError("a tool or one of its input files changed during the link")
        if error := outputs.find_output_error(task):
            raise ValueError(f"incomplete output of {os.path.basename(argv[0])}: {error}")
        log = [text.replace(directory, WORKSPACE) for text in result.output]
        result_metadata = {
            "log": log,
            "seconds": result.elapsed_seconds,
            "memory": result.peak_memory_bytes,
        }
        return Message(result_metadata, [_read_complete_output(task.output)])


def _read_complete_output(path: str) -> bytes:
    """Read `path`, and raise OSError if the disk is full, as it may then be truncated.

    Some tools report success on a full disk. A successful append shows that there was space.
    """
    if os.path.getsize(path) > messages.MAX_FILES_SIZE:
        raise ValueError(f"output exceeds the limit of {messages.MAX_FILES_SIZE} bytes")
    content = read_file(path)
    with open(path, "ab") as file:
        file.write(bytes(_BLOCK_SIZE))
    return content


def _write_stdout(data: bytes) -> None:
    # Under PYTHONUNBUFFERED, `sys.stdout` would lose the rest of a write interrupted by a signal.
    with open(STDOUT, "wb", closefd=False) as stream:
        stream.write(data)


def main() -> None:
    settings = Settings(cache=False, jobs=int(sys.argv[1]))
    try:
        with engine_context.open_context(
            settings, Cache(settings), engine_context.Reporter()
        ) as context:
            _Worker(context).serve_requests()
    except FormatError as error:
        sys.exit(f"invalid request from client: {error}")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
