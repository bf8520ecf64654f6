"""Parses the arguments of pruner's subcommands, and dispatches to the module in `commands/`."""

import argparse
import difflib
import importlib
import os
import sys
from typing import NoReturn

from pruner import __version__, config
from pruner.cli import COMMANDS
from pruner.cli.console import print_error, warn_about_unknown_variables
from pruner.config import SettingsError
from pruner.formats.region import FormatError

_HELP = """\
usage: pruner COMPILER ARGS...
       pruner COMMAND [ARGS...]
       pruner --version

In front of a SYCL link, pruner keeps host-only code out of the device link
and produces the same kernels. Any other compiler command is passed through.

  pruner icpx -fsycl main.o kernels.o -o app

commands:
  explain  show what pruner would do with a link, and why
  audit    show where device code is, and the possible savings
  check    fail on unneeded, forbidden or missing device code
  diff     compare the kernels and images of two files
  extract  write images to separate files
  filter   print the inputs that need a device link
  stats    show links, units pruned, cache hits and fallbacks
  cache    show, trim or clear the cache
  config   show each setting and its origin
  profile  rank links, units and kernels by back-end time
  shims    create symlinks to pruner that are named after compilers

`pruner COMMAND --help` has options and an example.\
"""


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_error(f"{message}; see `{self.prog} --help`")
        sys.exit(2)


def dispatch_command(argv: list[str]) -> int:
    """Run the subcommand or top-level option in `argv`, and return the exit status."""
    if argv[:1] == ["--version"]:
        print(f"pruner {__version__}")
        return 0
    if argv[:1] == ["help"]:
        argv = [argv[1], "--help"] if argv[1:] and argv[1] != "help" else ["--help"]
    if not argv or argv[0] in ("-h", "--help"):
        print(_HELP, file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    if argv[0] not in COMMANDS and not argv[0].startswith("-"):
        print_error(f"unknown command '{argv[0]}'; {_suggest_command(argv[0])}")
        return 2
    if argv[0] not in COMMANDS:
        print_error(f"unknown option '{argv[0]}'; expected a compiler or a command first")
        return 2
    warn_about_unknown_variables()
    module = importlib.import_module(f"pruner.cli.commands.{argv[0]}")
    parser = _ArgumentParser(
        prog=f"pruner {argv[0]}",
        description=module.__doc__,
        epilog=f"example:\n  {module.EXAMPLE}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    # A file name may not be representable in the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status: int = module.run_command(parser.parse_args(argv[1:]))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (FormatError, SettingsError) as error:
        print_error(f"error: {error}")
        return 2
    except OSError as error:
        print_error(f"error: {error.filename or 'output'}: {error.strerror}")
        return 2
    except Exception as error:
        if config.load_with_errors()[0].debug:
            sys.excepthook(type(error), error, error.__traceback__)
        print_error(f"internal error: {error}; PRUNER_DEBUG=1 shows the traceback")
        return 2
    return status


def report_missing_program(program: str, error: Exception) -> int:
    """Print why executing `program` raised `error`, and return the shell's status, 126 or 127."""
    # An unreadable directory on PATH gives EACCES even if the program exists nowhere.
    is_found = "/" in program or any(
        os.path.isfile(f"{directory}/{program}") for directory in os.get_exec_path()
    )
    if is_found and isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
        print_error(f"cannot run {program}: {error.strerror}")
        return 126
    hint = _suggest_command(program)
    print_error(f"{program}: no such compiler on PATH, and no such command; {hint}")
    return 127


def _suggest_command(name: str) -> str:
    matches = difflib.get_close_matches(name.lower(), (*COMMANDS, "help", "--version"), 1)
    return f"did you mean `pruner {matches[0]}`?" if matches else "see `pruner --help`"


def add_all_option(parser: argparse.ArgumentParser, help_text: str) -> None:
    parser.add_argument("--all", action="store_true", help=help_text)


def add_format_option(parser: argparse.ArgumentParser, *formats: str) -> None:
    choices = ("text", "json", *formats)
    parser.add_argument("--format", choices=choices, default="text", help="default: text")
