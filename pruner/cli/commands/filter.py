"""Print the inputs that need the SYCL device link, in their order.

An input that cannot be read is printed too, and the exit status is then 2."""

import argparse
import os
import sys

from pruner.audit.model import Unit
from pruner.cli import scan_arguments
from pruner.formats.region import FormatError
from pruner.invocation import response_files
from pruner.targets import target_names
from pruner.util.text_format import escape_control_characters

EXAMPLE = "pruner filter --format response *.o > device.rsp && icpx -fsycl -fsycl-link @device.rsp"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_arguments.add_path_arguments(parser)
    parser.add_argument("--target", help="only inputs with code for this target")
    parser.add_argument("--format", choices=("lines", "response"), default="lines")


def run_command(options: argparse.Namespace) -> int:
    paths = scan_arguments.expand_path_arguments(options.paths)
    inventory = scan_arguments.scan_with_progress(paths)
    needed_files = [unit.file for unit in inventory.units if _is_needed(unit, options.target)]
    needed_files += [problem.file for problem in inventory.problems]
    argument_indices = {path: index for index, path in reversed(list(enumerate(paths)))}

    def get_argument_index(file: str) -> int:
        """Return the index of the argument that is `file` or a directory that contains it."""
        while file not in argument_indices and file != os.path.dirname(file):
            file = os.path.dirname(file) if f"{file}/" not in argument_indices else f"{file}/"
        return argument_indices.get(file, len(argument_indices))

    # The compiler would parse a name that starts with `-` or `@` as an option or a response file.
    files = [
        f"./{file}" if file[:1] in "-@" else file
        for file in sorted(dict.fromkeys(needed_files), key=get_argument_index)
    ]
    if sys.stdout.isatty():
        files = list(map(escape_control_characters, files))
    if options.format == "response":
        output = response_files.join_arguments(files)
    elif multiline_names := [file for file in files if "\n" in file]:
        raise FormatError(
            f"{multiline_names[0]}: the file name contains a newline; use --format response"
        )
    else:
        output = "".join(f"{file}\n" for file in files)
    sys.stdout.buffer.write(os.fsencode(output))
    return 2 if inventory.problems else 0


def _is_needed(unit: Unit, target: str | None) -> bool:
    return unit.type == "object" and any(
        code.kind == "sycl"
        and code.state != "empty"
        and target_names.is_target_match(code.target, target or "*")
        for code in unit.codes
    )
