"""Validates the files that a task wrote, before they are cached or passed to another task."""

from pruner.engine.task import Task
from pruner.formats import completeness
from pruner.formats.region import FormatError, map_file


def find_output_error(task: Task) -> str:
    """Return why an output of `task` is incomplete, or an empty string if all are complete."""
    try:
        for path in (task.output, *task.secondary_outputs):
            if path != task.depfile:
                completeness.validate_file(path)
        if task.depfile and bytes(map_file(task.depfile))[-1:] != b"\n":
            return "the depfile does not end in a newline"
    except FormatError as error:
        return str(error)
    return ""


def find_ambiguous_sizes(task: Task) -> set[tuple[int, int]]:
    """Return the index and size of each valid output file that only a second run can confirm."""
    return completeness.find_ambiguous_sizes(task.output)
