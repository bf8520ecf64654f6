"""Create symlinks to pruner that are named after compilers, such as icpx, clang++ and hipcc.

With DIR first on PATH, each runs the next program of its name through pruner."""

import argparse
import os
import shlex

from pruner.cli.render import text
from pruner.config import SettingsError
from pruner.invocation import classification

EXAMPLE = 'pruner shims ~/shims && export PATH=~/shims:"$PATH"'

_DEFAULT_SHIMS = ("icpx", "icx", "dpcpp", "clang++")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR")


def run_command(options: argparse.Namespace) -> int:
    # A build that finds a program named hipcc assumes that ROCm is installed.
    names = [
        name
        for name in classification.COMPILER_SHIMS
        if name in _DEFAULT_SHIMS or classification.resolve_program(name)
    ]
    paths = [os.path.join(options.directory, name) for name in names]
    for path in paths:
        if os.path.lexists(path) and not classification.is_pruner(path):
            raise SettingsError(f"{path}: already exists and is not a symlink to pruner")
    os.makedirs(options.directory, exist_ok=True)
    for path in paths:
        if os.path.lexists(path):
            os.unlink(path)
        os.symlink(classification.get_pruner_path(), path)
    if skipped_names := [name for name in classification.COMPILER_SHIMS if name not in names]:
        text.print_line(f"Skipped, not on PATH: {', '.join(skipped_names)}")
    text.print_line(f"Created {', '.join(names)}. To use them:")
    text.print_line(f'  export PATH={shlex.quote(os.path.abspath(options.directory))}:"$PATH"')
    return 0
