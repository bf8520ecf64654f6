"""Handles the callback from a compiler driver that runs behind a compiler wrapper."""

import os

from pruner import cli
from pruner.invocation import classification, compiler_wrapper, response_files


def handle_driver_callback() -> int:
    """Run the command that the driver received, and return the exit status for the driver."""
    callback = compiler_wrapper.WrapperCallback()
    argv = callback.argv
    invocation = classification.Invocation(argv)
    is_link = classification.classify_command(invocation) in (
        classification.SYCL_COMPILE,
        classification.SYCL_LINK,
        classification.CLANG_OFFLOAD_LINK,
    )
    status = cli.run_launcher(invocation) if is_link else None
    if status is None:
        return cli.exec_command(_move_args_to_response_file(argv))
    callback.report_status(status)
    # The driver prints an additional error for any status other than 0 and 1.
    return min(status, 1)


def _move_args_to_response_file(argv: list[str]) -> list[str]:
    """Return `argv`, with its arguments in a response file if it is too long to execute.

    The driver expands the user's response files, so `argv` may exceed the system's limit.
    """
    if sum(map(len, argv)) <= response_files.MAX_COMMAND_LENGTH:
        return argv
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(response_files.join_arguments(argv[1:])))
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    return [argv[0], f"@/proc/self/fd/{descriptor}"]
