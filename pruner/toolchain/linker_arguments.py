"""Tokenizes a GNU-style linker command line, and resolves its inputs as the linker does."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from pruner.formats.host import linker_script

VALUE_OPTIONS = frozenset(
    [
        *"AFILRTabefhlmouyz",
        *("Map", "dT", "default-script", "defsym", "dependency-file", "dynamic-linker", "entry"),
        *("dynamic-list", "exclude-libs", "format", "just-symbols", "library", "library-path"),
        *("mllvm", "out-implib", "output", "plugin", "plugin-opt", "retain-symbols-file", "rpath"),
        *("rpath-link", "script", "soname", "undefined", "version-script", "wrap"),
    ]
)
"""The options whose value is the next argument, even if that looks like an input."""

# The options whose value is a file that the linker writes.
_OUTPUT_OPTIONS = (
    *("o", "output", "Map", "dependency-file", "out-implib", "print-archive-stats", "reproduce"),
    *("print-symbol-order", "print-symbol-counts", "why-extract", "opt-remarks-filename"),
    *("thinlto-cache-dir", "lto-obj-path", "time-trace", "time-trace-file", "separate-debug-file"),
)
_STATIC_OPTIONS = ("Bstatic", "dn", "non_shared", "static")
_DYNAMIC_OPTIONS = ("Bdynamic", "dy", "call_shared")


class LinkerArgument(NamedTuple):
    """One option with its value, or one input."""

    name: str
    """The option without leading dashes. Empty for an input."""
    value: str
    args: tuple[str, ...]
    """The one or two arguments, as they were written."""


class LinkerInput(NamedTuple):
    path: str
    library: str
    """The value of `-l`, if the file was found by a library search."""
    is_whole_archive: bool
    """True if `--whole-archive` is in effect."""


def tokenize_arguments(
    args: Iterable[str], value_options: Container[str] = VALUE_OPTIONS
) -> Iterator[LinkerArgument]:
    """Yield the options and inputs in `args`. Each of `value_options` takes the next argument."""
    remaining = iter(args)
    for arg in remaining:
        name = arg.lstrip("-")
        if name == arg:
            yield LinkerArgument("", arg, (arg,))
        elif name in value_options:
            value = next(remaining, "")
            yield LinkerArgument(name, value, (arg, value))
        elif arg.startswith(("-l", "-L", "-T")):
            yield LinkerArgument(arg[1], arg[2:], (arg,))
        else:
            name, _, value = name.partition("=")
            yield LinkerArgument(name, value, (arg,))


def parse_options(args: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the value of each of `tokenize_arguments(args)`."""
    return ((name, value) for name, value, _ in tokenize_arguments(args))


def get_option_values(args: Iterable[str], *names: str) -> list[str]:
    """Return the value of each option in `args` that has one of `names`, in order."""
    return [value for name, value, _ in tokenize_arguments(args) if name in names]


def get_search_directories(args: Sequence[str]) -> list[str]:
    """Return the `-L` directories in `args`, with a leading `=` replaced by the sysroot."""
    sysroot = "".join(get_option_values(args, "sysroot")[-1:])
    return [
        sysroot + directory[1:] if directory.startswith("=") else directory
        for directory in get_option_values(args, "L", "library-path")
    ]


def get_output_path(args: Sequence[str]) -> str:
    """Return the value of the last `-o` in `args`, or an empty string."""
    return "".join(get_option_values(args, "o", "output")[-1:])


def remove_output_options(args: Sequence[str]) -> list[str]:
    """Return `args` without the options that make the linker write a file."""
    kept = (token for token in tokenize_arguments(args) if token.name not in _OUTPUT_OPTIONS)
    return [arg for token in kept for arg in token.args]


def list_library_candidates(
    name: str, directories: Iterable[str], is_static: bool = False
) -> Iterator[str]:
    """Yield the paths that the linker tries for `-l<name>` in `directories`, in order."""
    suffixes = (".a",) if is_static else (".so", ".a")
    files = [name[1:]] if name.startswith(":") else [f"lib{name}{suffix}" for suffix in suffixes]
    # The linkers append even an absolute name to the directory.
    return (f"{directory or '.'}/{file}" for directory in directories for file in files)


def find_inputs(
    args: Sequence[str], is_skipped: Callable[[LinkerInput], bool] = lambda _: False
) -> Iterator[LinkerInput]:
    """Yield the objects and archives of `args` in order, with repetitions.

    Linker scripts are expanded and shared libraries omitted. `is_skipped` filters the inputs that
    `args` name directly.
    """
    resolver = _InputResolver(list(dict.fromkeys(get_search_directories(args))))
    is_static = is_whole_archive = is_binary_format = False
    state_stack: list[tuple[bool, bool]] = []
    for name, value in parse_options(args):
        path, library = "", ""
        if name in _STATIC_OPTIONS or name in _DYNAMIC_OPTIONS:
            is_static = name in _STATIC_OPTIONS
        elif name in ("whole-archive", "no-whole-archive"):
            is_whole_archive = name == "whole-archive"
        elif name == "push-state":
            state_stack.append((is_static, is_whole_archive))
        elif name == "pop-state" and state_stack:
            is_static, is_whole_archive = state_stack.pop()
        elif name in ("b", "format"):
            is_binary_format = value == "binary"
        elif name == "" and not is_binary_format:
            path = value
        elif name in ("T", "script"):
            path = resolver.find_file(value, ".")
        elif name in ("l", "library"):
            path, library = resolver.find_library(value, is_static), value
        if path and not is_skipped(linker_input := LinkerInput(path, library, is_whole_archive)):
            yield from resolver.expand_scripts(linker_input, is_static)


class _InputResolver:
    """Searches the `-L` directories, to which each linker script may add."""

    def __init__(self, directories: list[str]) -> None:
        self._directories = directories
        self._library_paths: dict[tuple[str, bool], str] = {}

    def find_library(self, name: str, is_static: bool) -> str:
        """Return the path of `-l<name>`, or an empty string."""
        if not self._library_paths.get((name, is_static)):
            paths = list_library_candidates(name, self._directories, is_static)
            self._library_paths[name, is_static] = next(filter(os.path.isfile, paths), "")
        return self._library_paths[name, is_static]

    def find_file(self, name: str, first_directory: str) -> str:
        """Return the path of a script or of its input `name`, or an empty string."""
        directories = (first_directory, "", *self._directories)
        paths = (os.path.join(directory, name) for directory in directories)
        return next(filter(os.path.isfile, paths), "")

    def expand_scripts(
        self, linker_input: LinkerInput, is_static: bool, parent_scripts: tuple[str, ...] = ()
    ) -> Iterator[LinkerInput]:
        """Yield `linker_input` or, if it is a script, its inputs except for `parent_scripts`."""
        path = linker_input.path
        script = None if path.endswith(".o") else linker_script.read_linker_script(path)
        if script is None:
            if not path.endswith(".so") and ".so." not in os.path.basename(path):
                yield linker_input
            return
        self._directories += script.search_directories
        parent_scripts = (*parent_scripts, os.path.realpath(path))
        for name in script.inputs:
            if name.startswith("-l"):
                input_path = self.find_library(name[2:], is_static)
            else:
                input_path = self.find_file(name, os.path.dirname(path))
            if input_path and os.path.realpath(input_path) not in parent_scripts:
                nested_input = linker_input._replace(path=input_path)
                yield from self.expand_scripts(nested_input, is_static, parent_scripts)
