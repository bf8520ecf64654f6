"""Removes a failed link's output, and removes temporary files from a link's depfile."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from pruner.formats.depfile import quote_path
from pruner.invocation.response_files import expand_response_files
from pruner.toolchain import linker_arguments
from pruner.util.files import read_file


def remove_output(output: str, inputs: Iterable[str]) -> None:
    """Remove `output` as the driver does after a failed job, unless it is one of `inputs`."""
    with suppress(OSError):
        is_input = any(os.path.exists(path) and os.path.samefile(path, output) for path in inputs)
        if os.path.isfile(output) and os.access(output, os.W_OK) and not is_input:
            os.unlink(output)


def rewrite_depfile(
    argv: list[str],
    workspace_root: str,
    original_paths: Mapping[str, str],
    extra_dependencies: Sequence[str] = (),
) -> None:
    """Remove the files under `workspace_root` from the depfile that the linker `argv` wrote.

    A missing dependency would make every build link again. Each temporary file is replaced by its
    entry in `original_paths`, if it has one. `extra_dependencies` are added, for the temporary
    files whose names are not known.
    """
    if not any("dependency-file" in arg or arg.startswith("@") for arg in argv):
        return
    roots = "|".join(map(re.escape, (quote_path(workspace_root), workspace_root)))

    def get_original_path(match: re.Match[str]) -> str:
        path = original_paths.get(f"{workspace_root}/{match[1]}", "")
        return quote_path(path) if os.path.exists(path) else ""

    depfiles = linker_arguments.get_option_values(expand_response_files(argv), "dependency-file")
    for path in filter(os.path.isfile, depfiles):
        text = re.sub(rf"(?:{roots})/([^\s:]+)", get_original_path, os.fsdecode(read_file(path)))
        text = _add_dependencies(text, extra_dependencies)
        with open(path, "wb") as file:
            file.write(os.fsencode(re.sub(r"^ *\\\n|^\n:\n", "", text, flags=re.M)))


def _add_dependencies(text: str, paths: Sequence[str]) -> str:
    """Add `paths` to the first rule of `text`, and a phony rule for each, as the linkers do."""
    quoted_paths = [quote_path(path) for path in paths if os.path.exists(path)]
    prerequisites = "".join(f" \\\n {path}" for path in quoted_paths)
    text = re.sub(r":(?=\s)", lambda _: f":{prerequisites}", text, count=1)
    return text + "".join(f"\n{path}:\n" for path in quoted_paths)
