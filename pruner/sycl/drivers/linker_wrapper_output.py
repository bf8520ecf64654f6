"""Parses the commands that `clang-linker-wrapper` prints. Unknown output raises FallbackError."""

import os
import re

from pruner.errors import FallbackError
from pruner.sycl.drivers import linker_wrapper_graph
from pruner.sycl.drivers.linker_wrapper_graph import WRAP_COMMAND
from pruner.sycl.ocloc import ocloc_commands
from pruner.toolchain import tools
from pruner.util.files import WORKSPACE

SPACE_SUBSTITUTE = "\1"
"""The substitute for a space in an argument, because commands are printed without quotes."""

_FIELD = r",? ?\b(input|output|compile-opts|link-opts):(?: |$)"


def parse_commands(output: str, wrapper_argv: list[str]) -> tuple[list[list[str]], str]:
    """Return the commands and the diagnostics in the `output` of the command `wrapper_argv`."""
    commands, diagnostics = [], []
    for line in filter(None, output.splitlines()):
        if command := re.fullmatch(r' ?"([^"]*)" (.*)', line):
            commands.append(_split_command(command[1], command[2], wrapper_argv))
        elif line.lstrip().startswith(f"{WRAP_COMMAND}:"):
            commands += _parse_wrap_command(line)
        elif line.startswith((" ", '"')) or re.match(r"[\w -]+: (inputs?|output): ", line):
            raise FallbackError("unknown-job", f"the linker wrapper's command {line.split()[0]}")
        else:
            diagnostics.append(f"{line}\n")
    return commands, "".join(diagnostics)


def parse_image_options(output: str) -> dict[str, list[str]]:
    """Return the compile and link options of each target's images, from verbose `output`."""
    options, targets = {}, list[str]()
    for line in output.splitlines():
        fields = _parse_fields(line)
        if "compile-opts" in fields:
            values = [set(fields.get(name, ())) for name in ("compile-opts", "link-opts")]
            if any(len(value) != 1 for value in values):
                raise FallbackError(
                    "unknown-job", "the images of one target differ in their options"
                )
            options[max(targets, key=len, default="")] = [value.pop() for value in values]
            targets = []
        payloads = filter(None, map(linker_wrapper_graph.parse_extracted_path, line.split()))
        targets += [target for stem, target in payloads if re.fullmatch(r"u\d+", stem)]
    return options


def _parse_fields(line: str) -> dict[str, list[str]]:
    """Return the values of each `name: value` in `line`. The leading text has the name ''."""
    parts = ["", *re.split(_FIELD, line.strip().removeprefix(f"{WRAP_COMMAND}:"))]
    fields: dict[str, list[str]] = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        fields.setdefault(name, []).append(value)
    return fields


def _parse_wrap_command(line: str) -> list[list[str]]:
    """Return the command that wraps images, or none if `line` has only options."""
    fields = _parse_fields(line)
    outputs = fields.get("output", [])
    inputs = [path for value in fields.get("input", ()) for path in value.split(",")]
    are_paths = all(re.fullmatch(rf"{WORKSPACE}/\S+", path) for path in (*outputs, *inputs))
    if fields[""] != [""] or not are_paths or len(outputs) != bool(inputs):
        raise FallbackError("unknown-job", f"the linker wrapper's command {line.strip()}")
    return [[WRAP_COMMAND, *outputs, *inputs]] if inputs else []


def _split_command(tool: str, output: str, wrapper_argv: list[str]) -> list[str]:
    """Return the command of `tool`, given its arguments as the linker wrapper printed them."""
    if '"' in output:
        raise FallbackError("unknown-job", f"{os.path.basename(tool)} with quoted arguments")
    # The linker wrapper separates `-L` from its directory, but a placeholder is one argument.
    output = re.sub(r"(?<= -L) ", "", output)
    rest, option, spirv_options = output.partition(" --llvm-spirv-opts ")
    args = [*rest.split(" "), *([option.strip(), spirv_options] if option else [])]
    args = [arg for arg in args if arg]
    if os.path.basename(tool) == tools.OCLOC:
        args = ocloc_commands.join_build_options(args, wrapper_argv)
    return [tool, *(arg.replace(SPACE_SUBSTITUTE, " ") for arg in args)]
