"""Intercepts the driver behind a compiler wrapper such as `mpiicpx`, Spack's or `env`.

A wrapper may add, drop, sort and rewrite arguments, change the environment, and process the output
afterwards. So it runs once, with the user's arguments. CCC_OVERRIDE_OPTIONS then makes clang pass
all its arguments to pruner as the compiler for an Ada source, the only kind of job whose failure
clang reports with no message of its own. That second pruner process performs the link. flang does
the same under FCC_OVERRIDE_OPTIONS, once it is switched to clang's driver mode.
"""

import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

from pruner.invocation import classification, output_paths, response_files
from pruner.util import credentials, framing
from pruner.util.event_loop import EventLoop, SignalInterrupt
from pruner.util.processes import SubprocessSet, kill_process_tree

_CLANG_OVERRIDE = "CCC_OVERRIDE_OPTIONS"
_FLANG_OVERRIDE = "FCC_OVERRIDE_OPTIONS"
# The prefix of each forwarded argument. clang forwards its `-L` options without parsing them.
_ARGUMENT_PREFIX = "-L_"
_PIPE_CAPACITY = 1 << 16


def run_wrapper(argv: list[str]) -> tuple[int | None, int | None]:
    """Run the wrapper command `argv`. Return its exit status and the exit status of the link.

    The first is None if the command must run as stock, and the second if no driver called back.
    Raise OSError if the wrapper cannot be started.
    """
    program = classification.get_pruner_path()
    if os.environ.keys() & {_CLANG_OVERRIDE, _FLANG_OVERRIDE} or not os.access(program, os.X_OK):
        return None, None
    # An override cannot contain a space, so it names pruner by a file descriptor.
    fd_directory, program_fd = f"/proc/{os.getpid()}/fd", os.open(program, os.O_RDONLY)
    pipe_fd = os.open(f"{fd_directory}/{os.pipe()[0]}", os.O_RDWR | os.O_NONBLOCK)
    _send_message(pipe_fd, {"credentials": credentials.get_removed_variables()})
    # A driver in a container cannot open these paths. It then writes its error to this file, in
    # the only directory that it is certain to share with this process.
    working_directory = "." if " " in os.getcwd() else os.getcwd()
    diagnostics_path = f"{working_directory}/.pruner-{os.urandom(6).hex()}.dia"
    edits = (
        f"#s/^/{_ARGUMENT_PREFIX}/ +-B{fd_directory} +-ccc-gcc-name +{program_fd} "
        f"+-Qunused-arguments +--serialize-diagnostics +{diagnostics_path} "
        f"+-fsyntax-only +-x +ada +{fd_directory}/{program_fd}"
    )
    # flang does not serialize diagnostics, but it unlinks the file of `-MJ` at startup.
    marker_path = f"{diagnostics_path}.json"
    has_marker = _create_marker(marker_path)
    overrides = {
        _CLANG_OVERRIDE: edits,
        _FLANG_OVERRIDE: f"{edits} +--driver-mode=gcc +-MJ +{marker_path}",
    }
    callback_state = json.dumps([f"{fd_directory}/{pipe_fd}", overrides])
    environment = overrides | {classification.WRAPPER_CALLBACK_VARIABLE: callback_state}
    with EventLoop() as loop:
        processes = SubprocessSet(loop, os.environ)
        try:
            wrapper = processes.spawn_process(argv, environment, captured_fds=())
            status = loop.run_until_complete(wrapper.result_future).exit_status
        except SignalInterrupt as interrupt:
            kill_process_tree(wrapper.pid, interrupt.signal_number)
            raise
        finally:
            has_diagnostics = _remove_if_present(diagnostics_path)
            has_flang_started = has_marker and not _remove_if_present(marker_path)
    link_status = _receive_message(pipe_fd).get("status")
    is_unreachable = link_status is None and (has_diagnostics or has_flang_started)
    return None if is_unreachable else status, link_status


def query_wrapped_command(argv: list[str]) -> list[str] | None:
    """Return the driver command that the wrapper command `argv` would run, or None.

    The driver only prints its arguments; `-###` also keeps any other compiler from linking. The
    wrapper gets a temporary output path, and the result has the user's path again.
    """
    import tempfile

    with tempfile.TemporaryDirectory(prefix="pruner-") as directory, EventLoop() as loop:
        try:
            output = output_paths.find_output(classification.Invocation(argv).options)
            name = os.path.basename(output or "") or output_paths.DEFAULT_OUTPUT
            temporary_output = os.path.join(directory, name)
            args = output_paths.redirect_outputs(argv[1:], temporary_output)
        except response_files.ResponseFileError:
            return None
        args += [] if output else ["-o", temporary_output]
        overrides = dict.fromkeys((_CLANG_OVERRIDE, _FLANG_OVERRIDE), "s/^/_/ ^--version")
        wrapper = SubprocessSet(loop, os.environ).spawn_process([argv[0], *args, "-###"], overrides)
        stdout, stderr = loop.run_until_complete(wrapper.result_future).output
    install_directories = re.findall("^InstalledDir: (.*)", stdout, re.M)
    last_driver_log = re.split("### [CF]CC_OVERRIDE_OPTIONS", stderr)[-1]
    args = re.findall(r"^### Replacing '(.*?)' with '_\1'$", last_driver_log, re.M | re.S)
    if not install_directories or not args:
        return None
    driver = "flang" if re.search(r"\bflang(-new)? version", stdout) else "clang++"
    output = output or output_paths.DEFAULT_OUTPUT
    restored_args = (arg.replace(temporary_output, output) for arg in args if arg != "-###")
    return [f"{install_directories[-1]}/{driver}", *restored_args]


class WrapperCallback:
    """The state of the pruner process that a wrapped driver starts.

    Constructing it removes the overrides from the environment and restores the credentials.
    """

    def __init__(self) -> None:
        pipe_path, overrides = json.loads(os.environ.pop(classification.WRAPPER_CALLBACK_VARIABLE))
        for variable, edits in overrides.items():
            if other_edits := os.environ.pop(variable, "").replace(edits, "").strip():
                os.environ[variable] = other_edits
        self._pipe_fd = os.open(pipe_path, os.O_RDWR | os.O_NONBLOCK)
        credentials.get_removed_variables().update(self.report_status(0).get("credentials", {}))
        args = response_files.expand_response_files(sys.argv[1:])
        forwarded_args = (arg for arg in args if arg.startswith(_ARGUMENT_PREFIX))
        self.argv = [
            _find_parent_driver(),
            *(arg.removeprefix(_ARGUMENT_PREFIX) for arg in forwarded_args),
        ]
        """The command that the wrapper gave the driver."""

    def report_status(self, status: int) -> dict[str, Any]:
        """Set `status` in the pipe's message, and return the previous message."""
        message = _receive_message(self._pipe_fd)
        _send_message(self._pipe_fd, message | {"status": status})
        return message


def _receive_message(pipe_fd: int) -> dict[str, Any]:
    """Drain `pipe_fd` and return its last message, or an empty one.

    The pipe holds the state that both processes share. Unlike an environment variable, it is not
    inherited by other programs.
    """
    message: dict[str, Any] = {}
    with suppress(BlockingIOError):
        buffer = bytearray(os.read(pipe_fd, _PIPE_CAPACITY))
        while payload := framing.pop_frame(buffer):
            message = json.loads(payload)
    return message


def _send_message(pipe_fd: int, message: dict[str, Any]) -> None:
    os.write(pipe_fd, framing.encode_frame(json.dumps(message).encode()))


def _create_marker(path: str) -> bool:
    """Create an empty file at `path`. Return False if that fails."""
    with suppress(OSError), open(path, "xb"):
        return True
    return False


def _remove_if_present(path: str) -> bool:
    """Unlink `path`. Return False if that fails."""
    with suppress(OSError):
        os.unlink(path)
        return True
    return False


def _find_parent_driver() -> str:
    """Return the program of the parent process, under the name that selects its driver mode."""
    with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
        name = os.fsdecode(file.read().partition(b"\0")[0])
    if "flang" in os.path.basename(name) and classification.resolve_program(name):
        return classification.bypass_shim(name)
    return classification.resolve_program(name) or os.readlink(f"/proc/{os.getppid()}/exe")
