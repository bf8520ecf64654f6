"""Looks in a preprocessed source for everything but kernels that can produce device code.

The host pass proves that the source submits no kernel (`integration.KERNEL_GUARD`). That leaves
declarations which are device code by themselves, and kernels that only the device pass sees.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from pruner.sycl.compile.blocks import Block, CallGraph, find_blocks
from pruner.sycl.compile.preprocessed import TranslationUnit

# Macros are expanded, and an alias has to spell what it aliases, so device code has one of these.
_ATTRIBUTES = (b"sycl_device", b"sycl_kernel", b"sycl_external", b"indirectly_callable", b"ifunc")
_KEYWORDS = (
    *(b"__sycl_detail__", b"device_global", b"specialization_id", b"work_group_static", b"pipe"),
    *(b"#pragma comment", b"#pragma detect_mismatch", b"#ident", b"#pragma omp declare"),
)
_MARKER = re.compile(
    rb"[(,:\[]\s*+\w*?(?:%b)\w*+\s*+[(),\]]|(?<!\w)(?!pipe\s*\()(?:%b)\b"
    % (b"|".join(_ATTRIBUTES), b"|".join(_KEYWORDS))
)
# A SYCL_EXTERNAL prototype is no device code. `skip` looks for its definition in the host object.
_PROTOTYPE = re.compile(
    rb'sycl_device\)\)[\w\s:<>*&"]*?[\w>*&][\s*&]++(?!__|asm|noexcept|throw|operator)\w++\s*+\('
    rb'[^;{"=]*+;'
)
_DEVICE_FUNCTION = re.compile(rb"sycl_device\)\)([^;{]*)")
_CALLED_NAME = re.compile(rb"\b(\w++)\s*+\(")
_KERNEL_SUBMISSION = re.compile(
    rb"\b(?:single_task|parallel_for\w*|nd_launch|launch_grouped|launch_task|ext_oneapi_\w+2d)\b"
)
# These submit a kernel for some arguments only, as in `handler::copy` between accessors.
_COMMAND_SUBMISSION = re.compile(rb"\b(?:submit\w*|queue|handler)\b")
_COMPILE_TIME_FUNCTION = re.compile(rb"\b(?:constexpr|consteval|auto)\b")
_MANGLING_PREFIX = re.compile(r"_Z(?:NK?)?(?:St)?")
_LENGTH = re.compile(r"\d+")
_LINE_PRAGMA = re.compile(rb"\n *#pragma (?:(?:GCC|clang) diagnostic|unroll|clang loop).*")


class Baseline(NamedTuple):
    """The toolchain's headers, which a self-test has shown to produce no device code."""

    markers: dict[str, list[str]]
    """The lines that have a marker of device code, by file."""
    directories: list[str]
    """The directories that hold the headers."""
    digests: dict[str, int]
    """The digest of each file's tokens, which saves the search for markers in an equal file."""

    def is_toolchain_file(self, path: str) -> bool:
        return _resolve_directory(path.rpartition("/")[0]) in self.directories

    def find_new_marker(self, path: str, tokens: bytes) -> str:
        """Return a line of `tokens` with a marker that the baseline lacks, or an empty string."""
        if self.digests.get(path := _resolve_path(path)) == xxh3_64_intdigest(tokens):
            return ""
        known_lines = set(self.markers.get(path, ()))
        return next((line for line in _find_marker_lines(tokens) if line not in known_lines), "")


def create_baseline(unit: TranslationUnit) -> Baseline:
    markers: dict[str, list[str]] = {}
    for path, tokens in unit.tokens_by_path.items():
        for line in _find_marker_lines(tokens):
            markers.setdefault(_resolve_path(path), []).append(line)
    paths = {segment.path for segment in unit.segments if segment.is_system and "/" in segment.path}
    directories = sorted({_resolve_directory(os.path.dirname(path)) for path in paths})
    digests = {
        _resolve_path(path): xxh3_64_intdigest(tokens)
        for path, tokens in unit.tokens_by_path.items()
    }
    return Baseline(markers, directories, digests)


def find_marker(device_unit: TranslationUnit, baseline: Baseline) -> str:
    """Describe the first declaration that may be device code, or return an empty string."""
    for path, tokens in device_unit.tokens_by_path.items():
        if line := baseline.find_new_marker(path, tokens):
            return f"{path}: {line[:100]}"
    return ""


def find_device_function_names(texts: Iterable[bytes]) -> set[str]:
    """Return a superset of the names that `texts` declare `SYCL_EXTERNAL`."""
    declarations = [match for text in texts for match in _DEVICE_FUNCTION.findall(text)]
    return set(map(os.fsdecode, _CALLED_NAME.findall(b";".join(declarations))))


def find_device_definition(
    symbols: Collection[str], device_unit: TranslationUnit, baseline: Baseline
) -> str:
    """Return one of the host's defined `symbols` that may be declared `SYCL_EXTERNAL`."""
    files = device_unit.tokens_by_path
    project_names = find_device_function_names(
        tokens for path, tokens in files.items() if not baseline.is_toolchain_file(path)
    )
    names = find_device_function_names(files.values())
    mangled_names = [f"{len(name)}{name}" for name in project_names]
    for symbol in symbols:
        # The toolchain declares its functions, such as `sinf`, in the global namespace.
        is_global = not symbol.startswith(("_ZN", "_ZSt"))
        if is_global and names.intersection(split_symbol_name(symbol)):
            return symbol
        if any(name in symbol for name in mangled_names):
            return symbol
    return ""


def split_symbol_name(symbol: str) -> list[str]:
    """Return the identifiers in the name of `symbol`, up to its template or function arguments."""
    prefix = _MANGLING_PREFIX.match(symbol)
    if not prefix:
        return [symbol]
    identifiers, offset = [], prefix.end()
    while length := _LENGTH.match(symbol, offset):
        offset = length.end() + int(length[0])
        identifiers.append(symbol[length.end() : offset])
        if "N" not in prefix[0]:
            break
    return identifiers


def find_device_only_code(
    device_unit: TranslationUnit, host_unit: TranslationUnit, baseline: Baseline, source: str
) -> str:
    """Describe a difference between the two units that may hide a kernel from the host pass.

    The only differences accepted are inside the bodies of run-time functions in headers that
    submit no kernel, and only if no chain of calls leads from such a body to a submission.
    """
    device_files, host_files = (
        {
            path: tokens
            for path, tokens in unit.tokens_by_path.items()
            if not baseline.is_toolchain_file(path)
        }
        for unit in (device_unit, host_unit)
    )
    call_graph = None
    for path in device_files | host_files:
        device_text, host_text = device_files.get(path, b""), host_files.get(path, b"")
        if device_text == host_text or device_text.split() == host_text.split():
            continue
        bodies = None if path == source else _find_differing_bodies(device_text, host_text)
        if bodies is None:
            return path
        if _KERNEL_SUBMISSION.search(device_text) or any(map(_COMMAND_SUBMISSION.search, bodies)):
            return path
        call_graph = call_graph or CallGraph(b"".join(device_files.values()), _KERNEL_SUBMISSION)
        if any(map(call_graph.can_reach_target, bodies)):
            return path
    return ""


@cache
def _resolve_directory(directory: str) -> str:
    return os.path.realpath(directory)


def _resolve_path(path: str) -> str:
    """Return one spelling of `path`, since `-I` and `-isystem` may name a toolchain directory."""
    directory, _, name = path.rpartition("/")
    return f"{_resolve_directory(directory)}/{name}"


def _find_marker_lines(tokens: bytes) -> Iterator[str]:
    for keyword in (*_ATTRIBUTES, *_KEYWORDS):
        offset = tokens.find(keyword)
        while offset >= 0:
            if _PROTOTYPE.match(tokens, offset):
                offset = tokens.find(keyword, offset + 1)
                continue
            start, end = tokens.rfind(b"\n", 0, offset) + 1, tokens.find(b"\n", offset)
            end = len(tokens) if end < 0 else end
            # The parentheses of an attribute may be on other lines, so a line's ends count as such.
            if _MARKER.search(b"(%b)" % tokens[start:end]):
                yield os.fsdecode(tokens[start:end].strip())
            offset = tokens.find(keyword, end)


def _find_differing_bodies(device_text: bytes, host_text: bytes) -> list[bytes] | None:
    """Return the device's text of each function that differs, or None if anything else differs."""
    device_parts, host_parts = map(_split_at_function_bodies, (device_text, host_text))
    if len(device_parts) != len(host_parts):
        return None
    bodies = []
    for (block, device_part), (_, host_part) in zip(device_parts, host_parts, strict=True):
        if device_part.split() != host_part.split():
            if block is None or _COMPILE_TIME_FUNCTION.search(block.head):
                return None
            bodies.append(device_part)
    return bodies


def _split_at_function_bodies(text: bytes) -> list[tuple[Block | None, bytes]]:
    """Return each function body of `text` with its block, and the text between them with None."""
    text, offset = _LINE_PRAGMA.sub(b"", text), 0
    parts: list[tuple[Block | None, bytes]] = []
    for block in find_blocks(text):
        if block.is_function:
            parts += [(None, text[offset : block.start]), (block, text[block.start : block.end])]
            offset = block.end
    return [*parts, (None, text[offset:])]
