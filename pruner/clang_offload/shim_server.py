"""Installs linker shims on the driver's `COMPILER_PATH`, and serves their requests."""

import marshal
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from pruner.clang_offload.shim_client import SOCKET_NAME
from pruner.engine.context import Context
from pruner.errors import FallbackError
from pruner.invocation import classification
from pruner.util import framing

Response = int | list[str]
"""The shim's exit status, or the command that it executes."""
RequestHandler = Callable[[list[str]], Awaitable[Response]]
"""A coroutine function of the shim's name and arguments."""


@contextmanager
def serve_shims(
    names: Iterable[str], handle_request: RequestHandler, context: Context
) -> Iterator[dict[str, str]]:
    """Yield the environment variables with which a driver finds a shim for each of `names`."""
    pruner_path = classification.get_pruner_path()
    if not os.access(pruner_path, os.X_OK):
        raise FallbackError("missing-file", f"{pruner_path}: pruner's executable does not exist")
    os.mkdir(f"{context.workspace.root}/shims")
    directory_fd = os.open(f"{context.workspace.root}/shims", os.O_RDONLY)
    # The real path may be too long for a socket, or contain the colon that separates entries.
    directory = f"/proc/{os.getpid()}/fd/{directory_fd}"
    for name in names:
        os.symlink(pruner_path, f"{directory}/{name}")
    listener = socket.create_server(f"{directory}/{SOCKET_NAME}", family=socket.AF_UNIX)

    def accept_connection() -> None:
        connection, _ = listener.accept()
        context.loop.create_background_task(_serve_connection(connection, handle_request))

    context.loop.add_reader(listener.fileno(), accept_connection)
    try:
        directories = filter(None, [directory, os.environ.get("COMPILER_PATH")])
        yield {"COMPILER_PATH": ":".join(directories)}
    finally:
        context.loop.remove_reader(listener.fileno())
        listener.close()
        os.close(directory_fd)


async def _serve_connection(connection: socket.socket, handle_request: RequestHandler) -> None:
    # A shim writes as soon as it has connected, so this read does not block the loop.
    with connection, connection.makefile("rb") as stream:
        try:
            argv = marshal.loads(framing.read_frame(stream))
        except EOFError:
            return
        response = await handle_request(argv)
        # The shim may have been killed by a signal.
        with suppress(OSError):
            connection.sendall(framing.encode_frame(marshal.dumps(response)))
