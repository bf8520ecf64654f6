"""Write images and payloads to files, decompressed, and print the names. Nothing is overwritten.

Exits 0, 1 if nothing matched, and 2 if something could not be read or written."""

import argparse

from pruner import api
from pruner.cli import scan_arguments
from pruner.cli.console import print_error
from pruner.cli.render import text

EXAMPLE = "pruner extract libsolver.so -o images --kernel Scale --target spir64"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_arguments.add_path_arguments(parser)
    add_argument = parser.add_argument
    add_argument(
        "-o", "--output", required=True, metavar="DIR", help="created if it does not exist"
    )
    add_argument(
        "--kernel", action="append", default=[], help="a substring of its name, or a glob pattern"
    )
    add_argument("--target", action="append", default=[], help="as in `pruner check`")


def run_command(options: argparse.Namespace) -> int:
    with scan_arguments.show_progress() as progress:
        written_paths, problems = api.extract(
            scan_arguments.expand_path_arguments(options.paths),
            options.output,
            kernels=options.kernel,
            targets=[name for value in options.target for name in value.split(",")],
            progress=progress,
        )
    for path in written_paths:
        text.print_line(path)
    for problem in problems:
        print_error(f"error: {problem}")
    if not written_paths and not problems:
        print_error("no device code matches; `pruner audit --by target,kernel` lists all of it")
    return 2 if problems else int(not written_paths)
