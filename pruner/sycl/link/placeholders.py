"""Rewrites a link command so that the driver's `-###` run reads none of the user's inputs.

The driver starts several processes for each input that it can open. Each run of inputs, and each
library directory, is therefore replaced by a placeholder: an argument that the driver copies unread
to the same position of the linker command. Small stub inputs give the driver the inputs' bundle
ids. Placeholders are expanded before any job runs.
"""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pruner.errors import FallbackError, PassThroughError
from pruner.formats.containers import bundle
from pruner.formats.host import archive, elf
from pruner.formats.region import FormatError, map_file
from pruner.invocation import classification, options
from pruner.invocation.validation import validate_driver_options
from pruner.util.files import WORKSPACE

INPUT_PLACEHOLDER_PREFIX = "--pruner-mask-"
DIRECTORY_PLACEHOLDER_PREFIX = "/pruner-folder-"
STUB_OBJECT_PREFIX = f"{WORKSPACE}/objects"
"""The stub `<prefix>N.o` represents the objects that follow N sources."""
RDC_PROBE_OBJECT = f"{WORKSPACE}/twin.o"
"""A second stub object. The link is RDC if the driver merges it with the first."""
STUB_ARCHIVE = f"{WORKSPACE}/archives.a"
STUB_INPUTS = (STUB_OBJECT_PREFIX, RDC_PROBE_OBJECT, STUB_ARCHIVE)

_INPUT_SUFFIXES = (".o", ".a", ".so", ".lo", ".os", ".obj")
_SOURCE_SUFFIXES = (
    *(".c", ".C", ".cc", ".CC", ".cp", ".cpp", ".CPP", ".cxx", ".CXX", ".c++", ".cppm", ".sycl"),
    *(".i", ".ii", ".h", ".hh", ".hpp", ".hxx", ".s", ".S", ".cu", ".hip", ".ll", ".bc"),
    *(".f", ".F", ".f90", ".F90", ".for", ".FOR", ".fpp", ".FPP"),
)
# Intel's `-xHost` and `-xcore-avx2` name a processor.
_LANGUAGE_PATTERN = (
    r"none|ir|(c|c\+\+|cl|cuda|hip|assembler|cpp)(-(header|module|with-cpp|.*output))?"
)
_PARTIAL_LINK_OPTIONS = ("-r", "-i", "-Ur", "--relocatable")


class LinkCommand(NamedTuple):
    driver_path: str
    args: tuple[str, ...]
    """The driver's arguments, with placeholders and stub objects."""
    library_path: str
    """LIBRARY_PATH, with a placeholder for each directory."""
    placeholders: dict[str, list[str]]
    """The linker arguments that each placeholder expands to."""
    spellings: list[tuple[list[str], list[str]]]
    """Pairs of rewritten driver arguments and the original arguments."""
    linker_args: tuple[str, ...]
    """The user's linker arguments, without placeholders."""
    sources_before: dict[str, int]
    """The number of sources before each input that follows a source."""
    sources: tuple[str, ...]
    option_names: frozenset[str]

    @property
    def is_compile(self) -> bool:
        """True for `-c`, where the source is the only input of the device link."""
        return "-c" in self.option_names

    def expand_placeholders(self, args: Iterable[str]) -> list[str]:
        """Return `args` with each placeholder replaced by the arguments that it represents."""
        expanded = [original for arg in args for original in self.placeholders.get(arg, (arg,))]
        for index, arg in enumerate(expanded):
            if " -###" in arg:
                expanded[index] = self._restore_recorded_command(arg)
            elif INPUT_PLACEHOLDER_PREFIX in arg or DIRECTORY_PLACEHOLDER_PREFIX in arg:
                raise FallbackError(
                    "unknown-job", f"the driver rewrote an input placeholder: {arg}"
                )
        return expanded

    def _restore_recorded_command(self, recorded: str) -> str:
        """Return the user's command line for `recorded`, the one that debug info would store."""

        def quote_args(args: list[str]) -> str:
            return "".join(re.sub(r"[\\ ]", r"\\\g<0>", arg) + " " for arg in args)

        recorded = re.sub(rf" (-###|{WORKSPACE}/\S+)(?= |$)", "", recorded) + " "
        for rewritten, original in self.spellings:
            recorded = recorded.replace(quote_args(rewritten), quote_args(original), 1)
        return recorded[:-1]


def get_stub_object_path(source_count: int) -> str:
    return f"{STUB_OBJECT_PREFIX}{source_count}.o"


def parse_link_command(invocation: classification.Invocation) -> LinkCommand:
    """Parse `invocation` and replace its inputs with placeholders.

    Raise PassThroughError if it has no device link, or FallbackError if it is unsupported.
    """
    driver = invocation.driver_path
    if driver is None:
        raise FallbackError("missing-file", invocation.driver_name)
    parsed = invocation.options
    names = frozenset(option.name for option in parsed)
    rewriter = _CommandRewriter(names)
    for option in parsed:
        rewriter.add_option(option)
    if not rewriter.has_inputs or (
        "-c" in names and (len(rewriter.sources) != 1 or rewriter.has_files)
    ):
        raise PassThroughError
    reject_unsupported_options(parsed)
    if "-fsycl-link" in names and "-o" not in names:
        raise FallbackError("unsupported-option", "-fsycl-link without -o")
    if "-" in rewriter.sources:
        raise FallbackError("compiles-sources", "the link compiles its standard input")
    if "-c" in names:
        args = tuple(arg for option in parsed for arg in option.args)
        return LinkCommand(driver, args, "", {}, [], (), {}, tuple(rewriter.sources), names)
    directories = os.environ.get("LIBRARY_PATH")
    library_path = (
        ":".join(map(rewriter.replace_directory, directories.split(":"))) if directories else ""
    )
    return LinkCommand(
        driver,
        tuple(rewriter.driver_args),
        library_path,
        rewriter.placeholders,
        rewriter.spellings,
        tuple(rewriter.linker_args),
        rewriter.sources_before,
        tuple(rewriter.sources),
        names,
    )


def reject_unsupported_options(parsed: Sequence[options.Option]) -> None:
    """Raise FallbackError if the options `parsed` include one that pruner cannot reproduce."""
    validate_driver_options(parsed)
    for option in parsed:
        for arg in _get_linker_args(option):
            if arg in _PARTIAL_LINK_OPTIONS:
                raise FallbackError("unsupported-option", arg)


class _CommandRewriter:
    def __init__(self, names: frozenset[str]) -> None:
        self.driver_args: list[str] = []
        self.linker_args: list[str] = []
        self.placeholders: dict[str, list[str]] = {}
        self.spellings: list[tuple[list[str], list[str]]] = []
        self.sources: list[str] = []
        self.sources_before: dict[str, int] = {}
        self.has_files = self.has_inputs = False
        # If its objects were placeholders, `-fsycl-link` would plan a host link as well.
        self._replaces_objects = "-fsycl-link" not in names
        self._language = "none"
        self._current_placeholder: str | None = None
        self._stub_indices = {0}

    def add_option(self, option: options.Option) -> None:
        name, value = option.name, option.value or ""
        if not name:
            self._add_input(value)
        elif any(map(_is_replaced, linker_args := _get_linker_args(option))):
            self._add_linker_args(linker_args, option.args)
        elif name == "-L":
            self._append_driver_args(f"-L{self.replace_directory(value)}")
            self.spellings.append((self.driver_args[-1:], [f"-L{value}"]))
        else:
            self._append_driver_args(*option.args)
            self.linker_args += [f"-l{value}"] if name == "-l" else linker_args
            self.has_inputs |= name == "-l" or any(
                arg.startswith(("-l", "--library")) for arg in linker_args
            )
            if name == "-x" and re.fullmatch(_LANGUAGE_PATTERN, value):
                self._language = value

    def replace_directory(self, directory: str) -> str:
        """Return a new placeholder for the library search path `directory`."""
        placeholder = f"{DIRECTORY_PLACEHOLDER_PREFIX}{len(self.placeholders)}"
        self.placeholders[f"-L{placeholder}"] = [f"-L{directory or '.'}"]
        self.linker_args.append(f"-L{directory or '.'}")
        return placeholder

    def _add_input(self, arg: str) -> None:
        self.has_inputs = True
        if self._language != "none" or arg == "-" or arg.endswith(_SOURCE_SUFFIXES):
            self.sources.append(arg)
            self._append_driver_args(arg)
        elif not _is_binary_input(arg):
            # A linker script, a missing file, or a source with a suffix that only the driver knows.
            self.linker_args.append(arg)
            self._append_driver_args(arg)
        else:
            self.has_files = True
            if self.sources:
                self._add_stub_after_sources(arg)
            if self._replaces_objects or arg.endswith(".a"):
                if self._current_placeholder is None:
                    self.spellings.append(
                        ([f"-Wl,{INPUT_PLACEHOLDER_PREFIX}{len(self.placeholders)}"], [])
                    )
                self.spellings[-1][1].append(arg)
                self._append_to_placeholder(arg)
            else:
                self.linker_args.append(arg)

    def _add_stub_after_sources(self, arg: str) -> None:
        """Add a stub for the object `arg`, because the RDC merge order affects the images."""
        self.sources_before.setdefault(arg, len(self.sources))
        if len(self.sources) not in self._stub_indices:
            self._stub_indices.add(len(self.sources))
            self._append_driver_args(get_stub_object_path(len(self.sources)))

    def _add_linker_args(self, args: list[str], original_args: list[str]) -> None:
        start, self._current_placeholder = len(self.driver_args), None
        for arg in args:
            if _is_replaced(arg):
                self.has_inputs = self.has_files = True
                self._append_to_placeholder(arg)
            else:
                self._append_driver_args(*(["-Xlinker", arg] if "," in arg else [f"-Wl,{arg}"]))
                self.linker_args.append(arg)
        self.spellings.append((self.driver_args[start:], original_args))
        self._current_placeholder = None

    def _append_driver_args(self, *args: str) -> None:
        self.driver_args += args
        self._current_placeholder = None

    def _append_to_placeholder(self, arg: str) -> None:
        if self._current_placeholder is None:
            self._current_placeholder = f"{INPUT_PLACEHOLDER_PREFIX}{len(self.placeholders)}"
            self.driver_args.append(f"-Wl,{self._current_placeholder}")
        self.linker_args.append(arg)
        self.placeholders.setdefault(self._current_placeholder, []).append(arg)


def _get_linker_args(option: options.Option) -> list[str]:
    if option.name == "-Wl,":
        return [arg for arg in (option.value or "").split(",") if arg]
    return [option.value or ""] if option.name == "-Xlinker" else []


def _is_replaced(linker_arg: str) -> bool:
    """Return True if `linker_arg` must be replaced by a placeholder.

    Other options stay visible, because the driver reacts to some, such as -Bstatic. `-o` is
    replaced because the dry run of clang-linker-wrapper would use it as its output.
    """
    replaced_prefixes = ("-L", "--library-path", "@", "-o", "--output")
    return linker_arg.startswith(replaced_prefixes) or linker_arg[:1] != "-"


def _is_binary_input(arg: str) -> bool:
    if arg.endswith(_INPUT_SUFFIXES):
        return os.path.exists(arg)
    try:
        data = map_file(arg)
    except FormatError:
        return False
    return data.startswith(elf.MAGIC) or archive.is_archive(data) or bundle.is_bundle(data)
