"""Reads and edits the `clang -cc1` commands that the driver prints."""

from collections.abc import Sequence
from itertools import pairwise

type Argv = Sequence[str]

HEADER_OUTPUT = "-fsycl-int-header="
FOOTER_OUTPUT = "-fsycl-int-footer="
HEADER_INPUT = "-include-internal-header"
FOOTER_INPUT = "-include-internal-footer"
UNIQUE_PREFIX = "-fsycl-unique-prefix="
EMBEDDED_OBJECT = "-fembed-offload-object="
DEPFILE = "-dependency-file"
STOP_AT_FIRST_ERROR = "-Wfatal-errors"

_ACTIONS = ("-emit-obj", "-emit-llvm-bc")
_DEPFILE_FLAGS = ("-sys-header-deps", "-MP")
_PER_SOURCE_OPTIONS = (
    *("-o", "-main-file-name", "-full-main-file-name", "-dwarf-debug-flags"),
    *("-record-command-line", "-dependency-filter", "-dumpdir", "-include"),
    *(HEADER_INPUT, FOOTER_INPUT, HEADER_OUTPUT, FOOTER_OUTPUT, UNIQUE_PREFIX, EMBEDDED_OBJECT),
)


def get_values(argv: Argv, option: str) -> list[str]:
    """Return the values of `option`, which are joined to it if it ends in `=`."""
    if option.endswith("="):
        return [arg.removeprefix(option) for arg in argv if arg.startswith(option)]
    return [value for name, value in pairwise(argv) if name == option]


def get_value(argv: Argv, option: str) -> str:
    """Return the last value of `option`, or an empty string."""
    return "".join(get_values(argv, option)[-1:])


def remove_options(argv: Argv, *options: str) -> list[str]:
    """Return `argv` without `options` and their values."""
    joined = tuple(option for option in options if option.endswith("="))
    kept, remaining = [], iter(argv)
    for arg in remaining:
        if arg.startswith(joined):
            continue
        if arg in options:
            next(remaining)
        else:
            kept.append(arg)
    return kept


def add_options(argv: Argv, *args: str) -> list[str]:
    """Insert `args` before the `-x LANGUAGE SOURCE` that ends `argv`."""
    return [*argv[:-3], *args, *argv[-3:]]


def set_option(argv: Argv, option: str, value: str) -> list[str]:
    args = [option + value] if option.endswith("=") else [option, value]
    return add_options(remove_options(argv, option), *args)


def set_action(argv: Argv, *action: str) -> list[str]:
    """Replace the code generation action of `argv` with `action`, such as `-E`."""
    return add_options([arg for arg in argv if arg not in _ACTIONS], *action)


def set_source(argv: Argv, source: str) -> list[str]:
    return [*argv[:-1], source]


def remove_depfile_options(argv: Argv) -> list[str]:
    return [arg for arg in remove_options(argv, DEPFILE, "-MT") if arg not in _DEPFILE_FLAGS]


def copy_depfile_options(source_argv: Argv, argv: Argv) -> list[str]:
    """Return `argv` with the depfile options of `source_argv` in place of its own."""
    options = [arg for arg in source_argv if arg in _DEPFILE_FLAGS]
    for option in (DEPFILE, "-MT"):
        options += [arg for value in get_values(source_argv, option) for arg in (option, value)]
    return add_options(remove_depfile_options(argv), *options)


def use_pch(argv: Argv, pch_path: str, *headers: str) -> list[str]:
    """Return `argv` with `pch_path` and then `headers` in front of its forced includes."""
    includes = [arg for path in headers for arg in ("-include", path)]
    return [*argv[:2], STOP_AT_FIRST_ERROR, "-include-pch", pch_path, *includes, *argv[2:]]


def get_shared_options(argv: Argv) -> list[str]:
    """Return `argv` without the names of its source, forced includes and outputs."""
    return set_source(remove_options(remove_depfile_options(argv), *_PER_SOURCE_OPTIONS), "")


def generates_code(argv: Argv) -> bool:
    return "-cc1" in argv[1:2] and argv[-3] == "-x" and any(arg in _ACTIONS for arg in argv)


def has_debug_info(argv: Argv) -> bool:
    return bool(get_value(argv, "-debug-info-kind="))
