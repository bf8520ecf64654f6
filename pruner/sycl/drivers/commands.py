"""Converts a driver's commands into actions, connected by the temporary files that they name."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from pruner.engine.graph.nodes import Action, InputArg, Node, OutputArg
from pruner.errors import FallbackError
from pruner.sycl.drivers.model import split_temporary_paths

# These options name a stub input. For a bitcode input, their value does not affect the output.
_SOURCE_NAME_OPTIONS = (
    "-main-file-name",
    "-full-main-file-name",
    "-dwarf-debug-flags",
    "-record-command-line",
)


def find_temporary_paths(argv: Sequence[str]) -> list[str]:
    """Return the distinct temporary files that the command `argv` reads or writes, in order."""
    args = (arg for previous_arg, arg in pairwise(argv) if previous_arg not in _SOURCE_NAME_OPTIONS)
    return list(dict.fromkeys(path for arg in args for path in split_temporary_paths(arg)[1]))


def make_action(
    argv: Sequence[str], inputs: Mapping[str, Node], suffix: str = ""
) -> tuple[Action, str]:
    """Return the action for `argv` and the path of its output. `inputs` has the nodes by path."""
    outputs = [path for path in find_temporary_paths(argv) if path not in inputs]
    if len(outputs) != 1:
        raise make_unknown_job_error(argv)
    args: list[str | InputArg | OutputArg] = []
    for previous_arg, arg in pairwise(argv):
        prefix, paths = split_temporary_paths(arg)
        if previous_arg in _SOURCE_NAME_OPTIONS:
            args.append("unit")
        elif len(paths) > 1:
            raise make_unknown_job_error(argv)
        elif paths == outputs:
            args.append(OutputArg(prefix, suffix or os.path.splitext(outputs[0])[1]))
        else:
            # `@` reads a list of files, which become separate arguments of the action.
            args.append(InputArg(prefix.removeprefix("@"), inputs[paths[0]]) if paths else arg)
    return Action(argv[0], tuple(args)), outputs[0]


def get_option_values(argv: Sequence[str], option: str) -> list[str]:
    """Return the rest of each argument in `argv` that starts with `option`."""
    return [arg.removeprefix(option) for arg in argv if arg.startswith(option)]


def validate_arguments(argv: Sequence[str], pattern: str) -> None:
    """Raise FallbackError if an argument of `argv`, which pruner emulates, is outside `pattern`."""
    for arg in argv[1:]:
        if not re.fullmatch(pattern, arg):
            raise FallbackError("unknown-job", f"{os.path.basename(argv[0])} {arg}")


def validate_outputs_are_read(commands: Sequence[Sequence[str]], outputs: Iterable[str]) -> None:
    """Raise FallbackError if no other of `commands` reads one of `outputs`.

    The plan would omit the command that writes it, and lose that command's kernels.
    """
    counts = Counter(path for argv in commands for path in find_temporary_paths(argv))
    for path in outputs:
        if counts[path] == 1:
            raise make_unknown_job_error(
                next(argv for argv in commands if path in find_temporary_paths(argv))
            )


def make_unknown_job_error(argv: Sequence[str]) -> FallbackError:
    options = [arg for arg in argv[1:4] if re.fullmatch(r"-[\w=,-]+", arg)]
    return FallbackError("unknown-job", " ".join([os.path.basename(argv[0]), *options]))
