"""Keeps the user's output paths out of a dry run.

Even with `-###`, clang unlinks the output of `--emit-static-lib` and the file of `-MJ`, and writes
the file of `--serialize-diagnostics`. A compiler wrapper may do anything to its output.
"""

import itertools
import os
from collections.abc import Callable

from pruner.invocation import options, response_files

DEFAULT_OUTPUT = "a.out"

_SIDE_OUTPUT_OPTIONS = ("-MJ", "-serialize-diagnostics", "--serialize-diagnostics")
# The driver's other options that start with `-o`, apart from `-object` itself.
_OTHER_OPTION_PREFIXES = ("-objcmt-", "-objc-isystem", "-object-file-name")


class OutputPlaceholder:
    """Replaces each output path for a dry run whose jobs will be executed.

    The driver derives other names from the path, and some of them reach the output. So the
    placeholder keeps the path and inserts a nonexistent directory before the file name. Deleting
    that directory from the printed jobs gives the jobs for the real path.
    """

    def __init__(self) -> None:
        self.directory = f"pruner-output-{os.urandom(8).hex()}"

    def replace_outputs(self, parsed: list[options.Option]) -> list[str]:
        """Return the arguments of `parsed` with a placeholder as the value of each `-o`."""
        return [arg for option in parsed for arg in _rewrite_output(option, self._insert_directory)]

    def restore_outputs(self, text: str) -> str:
        return text.replace(f"{self.directory}/", "")

    def _insert_directory(self, path: str) -> str:
        parent, separator, name = path.rpartition("/")
        # `-` is stdout, which the driver treats differently from a path.
        return path if path == "-" else f"{parent}{separator}{self.directory}/{name}"


def find_output(parsed: list[options.Option]) -> str | None:
    """Return the path of the last `-o` in `parsed`, in any spelling."""
    return next(filter(None, map(_get_output, reversed(parsed))), None)


def redirect_outputs(args: list[str], output: str) -> list[str]:
    """Return `args` with `output` as the value of each `-o`, for a run whose results are discarded.

    Side outputs and rewritten response files get paths that start with `output`. Raise
    ResponseFileError if a response file cannot be read.
    """
    expansions = [response_files.expand_response_files([arg]) for arg in args]
    parsed = options.parse_options([arg for expansion in expansions for arg in expansion])
    redirected = (arg for option in parsed for arg in _redirect_option(option, output))
    result = []
    for index, (arg, expansion) in enumerate(zip(args, expansions, strict=True)):
        replacement = list(itertools.islice(redirected, len(expansion)))
        if replacement == expansion:
            result.append(arg)
        elif expansion == [arg]:
            result += replacement
        else:
            # The expanded arguments may exceed the limit on a command's length.
            with open(f"{output}.{index}.rsp", "wb") as file:
                file.write(os.fsencode(response_files.join_arguments(replacement)))
            result.append(f"@{file.name}")
    return result


def _get_output(option: options.Option) -> str | None:
    """Return the output path that `option` sets, or None if it is another option."""
    arg = option.args[0]
    if option.name == "-o" and not arg.startswith("-o="):
        return option.value
    is_joined = arg.startswith("-o") and len(option.args) == 1 and arg != "-object"
    return arg[2:] if is_joined and not arg.startswith(_OTHER_OPTION_PREFIXES) else None


def _rewrite_output(option: options.Option, rewrite_path: Callable[[str], str]) -> list[str]:
    """Return the arguments of `option`, with `rewrite_path` applied to its output path if any."""
    *leading, last = option.args
    path = _get_output(option)
    return [*leading, last.removesuffix(path) + rewrite_path(path)] if path else option.args


def _redirect_option(option: options.Option, output: str) -> list[str]:
    """Return the arguments of `option`, equal in number, with its output redirected to `output`."""
    *leading, last = option.args
    if leading and leading[0] in _SIDE_OUTPUT_OPTIONS:
        return [*leading, f"{output}{option.name}"]
    if not leading and last.startswith("-MJ") and last != "-MJ":
        return [f"-MJ{output}-MJ"]
    return _rewrite_output(option, lambda _: output)
