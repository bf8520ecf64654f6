"""Iterates over the files to inspect in directories, packages and archives."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pruner.audit.files.inspection import can_inspect
from pruner.audit.model import Problem
from pruner.formats.containers import gpu_fat_binary
from pruner.formats.host import archive, pe_coff
from pruner.formats.packages import detection, unsupported
from pruner.formats.region import FormatError, Region, map_file
from pruner.payloads import units
from pruner.payloads.containers import MAX_NESTING_DEPTH

if TYPE_CHECKING:
    from pruner.formats.packages.extraction import ExtractionBudget

# A file with such a name and an unknown format is reported as corrupt, and not skipped.
_BINARY_NAME = re.compile(
    r"\.(o|obj|a|so(\.\d+)*|dll|pyd|exe|bc|spv|cubin|fatbin|hsaco|syclbin|kpack"
    r"|whl|zip|conda|tar|t[gx]z|tbz2?|tzst|gz|bz2|xz|zst|lz4|lzma)\)?$"
)
_LINKER_SCRIPT = re.compile(rb"(?:\s|/\*.*?\*/)*+(INPUT|GROUP|OUTPUT_FORMAT)\b", re.S)
# These names contain the package version, so locations omit them and name their members directly.
_CONDA_TARBALL = re.compile(r"\.conda: (pkg|info)-[^/]*\.tar\.zst$")

ExcludePredicate = Callable[[str], bool]
"""A predicate on a path. The path of a package member is `PACKAGE/MEMBER`."""


class DiscoveredFile(NamedTuple):
    location: str
    file: str
    data: Region


WalkItem = DiscoveredFile | Problem | None
"""None means that the data of the preceding items is about to be deleted from disk."""


def convert_location_to_path(location: str) -> str:
    return location.replace(": ", "/")


def walk_paths(paths: Iterable[str], is_excluded: ExcludePredicate) -> Iterator[WalkItem]:
    visited: set[str] = set()
    for path in paths:
        if is_excluded(path):
            continue
        if os.path.isdir(path):
            yield from _walk_directory(path, is_excluded, visited)
        elif path not in visited:
            visited.add(path)
            yield from _walk_file(path, is_excluded, is_explicit=True)


def _walk_directory(
    root: str, is_excluded: ExcludePredicate, visited: set[str]
) -> Iterator[WalkItem]:
    """Walk `root`. Follow symlinks last, and only to targets that are not in `visited`."""
    pending: list[tuple[str, str]] = []
    symlinks = [root]
    while pending or symlinks:
        path, real_path = (
            pending.pop() if pending else (symlinks[-1], os.path.realpath(symlinks.pop()))
        )
        if f"\0{real_path}" in visited or path in visited:
            continue
        visited.update((f"\0{real_path}", path))
        if os.path.isfile(path):
            yield from _walk_file(path, is_excluded, is_explicit=False)
        elif os.path.isdir(path):
            try:
                entries = sorted(os.scandir(path), key=lambda entry: entry.name, reverse=True)
            except OSError as error:
                yield Problem(path, path, str(error.strerror))
                continue
            for entry in (entry for entry in entries if not is_excluded(entry.path)):
                if entry.is_symlink():
                    symlinks.append(entry.path)
                else:
                    pending.append((entry.path, os.path.join(real_path, entry.name)))
        elif _BINARY_NAME.search(path):
            yield from _walk_file(path, is_excluded, is_explicit=False)


def _walk_file(path: str, is_excluded: ExcludePredicate, is_explicit: bool) -> Iterator[WalkItem]:
    try:
        data = map_file(path)
    except FormatError as error:
        yield Problem(path, path, str(error))
    else:
        yield from _FileWalker(path, is_excluded).walk_data(path, data, 0, is_explicit)


class _FileWalker:
    def __init__(self, file: str, is_excluded: ExcludePredicate) -> None:
        self._file = file
        self._is_excluded = is_excluded
        self._budget: ExtractionBudget | None = None

    def walk_data(
        self, location: str, data: Region, depth: int, is_explicit: bool = False
    ) -> Iterator[WalkItem]:
        try:
            if depth > MAX_NESTING_DEPTH:
                raise FormatError(f"nested more than {MAX_NESTING_DEPTH} deep")
            if format_name := unsupported.detect_unsupported_format(location, data):
                raise FormatError(f"{format_name} is not supported")
            if archive.is_archive(data) and not gpu_fat_binary.is_fat_binary(data):
                if depth and data.startswith(archive.THIN_MAGIC):
                    raise FormatError(
                        "nested thin archive: cannot resolve the paths of its members"
                    )
                for member in units.resolve_archive_members(location, data):
                    yield from self.walk_data(member.name, member.data, depth + 1)
            elif pe_coff.is_import_stub(data):
                return
            elif can_inspect(data):
                yield DiscoveredFile(location, self._file, data)
            elif package_format := detection.detect_package_format(data):
                yield from self._walk_package(location, data, package_format, depth)
            elif (is_explicit or _BINARY_NAME.search(location)) and not _is_linker_script(data):
                raise FormatError("in no format that pruner knows" if data else "empty file")
        except FormatError as error:
            yield Problem(location, self._file, str(error))

    def _walk_package(
        self, location: str, data: Region, package_format: str, depth: int
    ) -> Iterator[WalkItem]:
        from pruner.formats.packages import extraction

        self._budget = self._budget or extraction.ExtractionBudget()
        package_location = _CONDA_TARBALL.sub(".conda", location)
        for member in extraction.read_members(data, package_format, self._budget):
            member_location = (
                f"{package_location}: {member.name or _get_decompressed_name(location)}"
            )
            if self._is_excluded(
                convert_location_to_path(_CONDA_TARBALL.sub(".conda", member_location))
            ):
                continue
            try:
                with extraction.extract_member(
                    member, partial(_should_extract, member_location)
                ) as (
                    content,
                    is_on_disk,
                ):
                    yield from self.walk_data(member_location, content, depth + 1)
                    if is_on_disk:
                        yield None
            except FormatError as error:
                yield Problem(member_location, self._file, str(error))


def _get_decompressed_name(location: str) -> str:
    """Return the file name in `location` without its compression suffix."""
    return os.path.splitext(re.split(r"/|: |\(", location)[-1].rstrip(")"))[0]


def _should_extract(location: str, prefix: Region) -> bool:
    is_archive_or_package = (
        archive.is_archive(prefix) or detection.detect_package_format(prefix) is not None
    )
    return not unsupported.detect_unsupported_format(location, prefix) and (
        is_archive_or_package or can_inspect(prefix)
    )


def _is_linker_script(data: Region) -> bool:
    return _LINKER_SCRIPT.match(data.get_prefix(4096).get_view()) is not None
