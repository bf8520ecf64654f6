"""The linker shim: pruner as the driver starts it, under a linker's name.

It sends its arguments to the pruner process that owns the link, and acts on the response. The link
waits for each shim's startup, so this module imports little.
"""

import marshal
import os
import socket
import sys

from pruner.util import framing

SOCKET_NAME = "socket"
"""The name of the server's socket in the directory of the shims."""


def query_server() -> int | list[str]:
    """Send `sys.argv` to the server. Return the exit status, or the command to execute."""
    directory, name = os.path.split(sys.argv[0])
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rwb") as stream:
            connection.connect(f"{directory}/{SOCKET_NAME}")
            framing.write_frame(stream, marshal.dumps([name, *sys.argv[1:]]))
            response: int | list[str] = marshal.loads(framing.read_frame(stream))
    except OSError, EOFError, KeyboardInterrupt:
        # The server was killed, or is about to kill this process.
        return 1
    if isinstance(response, int) and response < 0:
        import signal

        # Die by the linker's signal, because the driver's error message names it.
        if -response != signal.SIGKILL:
            signal.signal(-response, signal.SIG_DFL)
        os.kill(os.getpid(), -response)
    return response
