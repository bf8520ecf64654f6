"""Checks the arguments of a SYCL device job against the allowlist in `option_tables`."""

import os
from collections.abc import Iterator, Sequence

from pruner.errors import UncacheableError
from pruner.formats.device import bitcode, spirv
from pruner.formats.host import archive, elf
from pruner.formats.region import FormatError, Region, map_file
from pruner.invocation import response_files
from pruner.toolchain import tools
from pruner.toolchain.option_tables import (
    TABLES,
    OptionTable,
    is_allowed_flag,
    parse_names,
)

GRAPH_FILE = "\1"
"""This replaces the path in an argument that names an input or output of the job."""

# Unlike a linker script or a thin archive, a file in one of these formats names no other file.
_SELF_CONTAINED_MAGICS = (bitcode.MAGIC, spirv.MAGIC, elf.MAGIC, archive.MAGIC)
_MAX_NESTING_DEPTH = 16


def list_input_files(tool: str, args: Sequence[str]) -> list[str]:
    """Return the files that `args` name outside the graph, or raise UncacheableError."""
    name = tools.get_canonical_name(tool)
    return list(_check_arguments(tools.LLD if name == tools.LD_LLD else name, args))


def _check_arguments(table_name: str, args: Sequence[str], depth: int = 0) -> Iterator[str]:
    if depth > _MAX_NESTING_DEPTH:
        raise UncacheableError(f"options are nested more than {_MAX_NESTING_DEPTH} levels deep")
    if table_name == tools.LLD:
        yield from _check_lld_arguments(args, depth)
        return
    table, remaining = TABLES.get(table_name, OptionTable()), iter(filter(None, args))
    for arg in remaining:
        name, has_value, value = arg.lstrip("-").partition("=")
        # Only IGC has options without a dash; `ids` is a subcommand of ocloc.
        is_option = arg[0] == "-" or table_name == "IGC" or arg == "ids"
        if arg[0] == "@":
            yield from _check_response_file(table_name, arg[1:], depth)
        elif not is_option:
            yield from _check_positional_argument(arg)
        elif arg.startswith(("-Wl,", "-Wa,", "-Wp,")):
            nested_name = tools.LLD if arg[2] == "l" else ""
            yield from _check_arguments(nested_name, arg.split(",")[1:], depth + 1)
        elif name in table.nested:
            if name == "device_options":
                next(remaining, "")  # The list of devices precedes the options.
            nested_args = _split_options(value if has_value else next(remaining, ""), name)
            yield from _check_arguments(table.nested[name], nested_args, depth + 1)
        elif name in parse_names(table.input_files):
            path = value if has_value else next(remaining, "")
            _read_input_file(path)
            yield path
        elif name in parse_names(table.graph_files):
            path = value if has_value else next(remaining, "")
            if GRAPH_FILE not in path and path != os.devnull:
                raise UncacheableError(f"option {arg} names a file outside the job: {path}")
        elif name in parse_names(table.values):
            if not has_value:
                next(remaining, "")
        elif not is_allowed_flag(name, table):
            raise UncacheableError(f"option {arg.replace(GRAPH_FILE, '')} is not on the allowlist")


def _check_lld_arguments(args: Sequence[str], depth: int) -> Iterator[str]:
    # Imported lazily: it compiles large patterns, and only links for AMD GPUs run lld.
    from pruner.toolchain import linker_allowlist

    for kind, spelling, value in linker_allowlist.classify_arguments(tools.LLD, args):
        if kind == "input" and value.startswith("@"):
            yield from _check_response_file(tools.LLD, value[1:], depth)
        elif kind == "input":
            yield from _check_positional_argument(value)
        elif kind == "data file":
            _read_input_file(value)
            yield value
        elif kind != "verbatim" and not (kind == "output" and value.startswith(GRAPH_FILE)):
            raise UncacheableError(f"option {spelling[0]} names a file outside the job: {value}")


def _check_response_file(table_name: str, path: str, depth: int) -> Iterator[str]:
    args = response_files.split_arguments(os.fsdecode(bytes(_read_input_file(path))))
    yield path
    yield from _check_arguments(table_name, args, depth + 1)


def _check_positional_argument(arg: str) -> Iterator[str]:
    if not arg.startswith(GRAPH_FILE):
        if not any(map(_read_input_file(arg).startswith, _SELF_CONTAINED_MAGICS)):
            raise UncacheableError(f"input {arg} is not bitcode, SPIR-V, ELF or a regular archive")
        yield arg


def _split_options(value: str, option_name: str) -> list[str]:
    """Split the value of `option_name`. The driver passes some of the user's quotes through."""
    if option_name == "igc_opts":
        return [setting.strip("'\" ") for setting in value.replace(";", ",").split(",")]
    args = response_files.split_arguments(value)
    if len(args) == 1 and args[0] != value:
        return _split_options(args[0], option_name)
    return args


def _read_input_file(path: str) -> Region:
    try:
        return map_file(path)
    except FormatError:
        raise UncacheableError(f"argument {path} is not on the allowlist or a file") from None
