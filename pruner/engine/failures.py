"""Reports a failed action. For a back end, it also saves a reproducer."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress

from pruner.engine import tool_output
from pruner.engine.context import Context
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action
from pruner.engine.task import ImageLabel, Task
from pruner.engine.workspace import Workspace
from pruner.errors import CommandFailedError, make_exit_error
from pruner.util.files import read_file
from pruner.util.processes import CapturedOutput, ProcessResult

_MAX_LISTED_UNITS = 10


class TaskFailedError(Exception):
    """A task exited with a nonzero status, or was killed by a signal."""

    def __init__(self, task: Task, result: ProcessResult) -> None:
        super().__init__(task.argv[0])
        self.task, self.result = task, result


def report_failure(error: TaskFailedError, context: Context) -> CommandFailedError:
    """Print the output of a failed action, and return the error to raise for any failed task."""
    task, (status, log, *_) = error.task, error.result
    action, label, root = task.node, task.label, context.workspace.root
    if not isinstance(action, Action):
        return make_exit_error(os.path.basename(task.argv[0]), status)
    description, notes = f"{label.unit}: {action.name}", list[str]()
    if isinstance(label, ImageLabel):
        description += label.device and f" for {label.device}"
        notes += _describe_kernels(label)
        if directory := _save_inputs(task, context.workspace):
            log = CapturedOutput(*(text.replace(root, directory) for text in log))
            command = shlex.join(arg.replace(root, directory) for arg in task.argv)
            notes += [
                f"its input is saved in {directory}; to reproduce the failure:",
                f"  {command}",
            ]
    log = tool_output.normalize_paths(log, zip(task.inputs, action.inputs, strict=True), root)
    context.reporter.write_output(
        tool_output.format_for_display(log, walk.find_payloads(action), label.unit)
    )
    command_error = make_exit_error(description, status)
    command_error.notes = notes
    return command_error


def _describe_kernels(label: ImageLabel) -> Iterator[str]:
    from pruner.util.kernel_names import format_kernel_list

    kernels_by_unit: dict[str, list[str]] = {}
    for kernel in label.kernels:
        kernels_by_unit.setdefault(label.find_unit(kernel), []).append(kernel)
    for unit, kernels in list(kernels_by_unit.items())[:_MAX_LISTED_UNITS]:
        yield f"kernels in the image from {unit}: {format_kernel_list(kernels)}"
    if len(kernels_by_unit) > _MAX_LISTED_UNITS:
        yield f"and kernels from {len(kernels_by_unit) - _MAX_LISTED_UNITS:,} more units"


def _save_inputs(task: Task, workspace: Workspace) -> str | None:
    """Copy the inputs of `task` to a new directory beside `workspace`. Return None on failure."""
    directory = f"{workspace.parent}/pruner-failed-{os.urandom(4).hex()}"
    with suppress(OSError):
        os.mkdir(directory, 0o700)
        for path in task.inputs:
            # Do not move the file: a pending cache write may still read it.
            workspace.write_file(f"{directory}/{os.path.basename(path)}", read_file(path))
        return directory
    return None
