"""Builds the inventory of files and directories. It never executes or modifies an input."""

import mmap
import os
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from pruner.audit.analysis.code import ScanOptions
from pruner.audit.files import kpacks
from pruner.audit.files.inspection import inspect_file
from pruner.audit.files.walk import (
    DiscoveredFile,
    ExcludePredicate,
    WalkItem,
    convert_location_to_path,
    walk_paths,
)
from pruner.audit.model import Inventory, Problem, Unit
from pruner.formats.isolation import map_in_subprocess
from pruner.formats.region import FormatError

Paths = Iterable[str | os.PathLike[str]]
ProgressCallback = Callable[[int], None]
"""A callback that receives the number of files read."""

# Limits on the batch of one child process, which the parent keeps mapped or in memory.
_MAX_BATCH_BYTES = 64 << 20
_MAX_BATCH_FDS = 200


def scan_paths(
    paths: Paths,
    options: ScanOptions,
    is_excluded: ExcludePredicate = lambda _: False,
    progress: ProgressCallback = lambda _: None,
) -> Inventory:
    """Inspect every file under `paths` in child processes. An unreadable file becomes a Problem."""
    return kpacks.attach_kpack_code(_inspect_files(paths, options, is_excluded, progress))


def rescan_units(units: Collection[Unit], options: ScanOptions) -> Inventory:
    """Inspect `units` again with `options`, skipping the other members of their packages."""
    paths = sorted({convert_location_to_path(unit.location) for unit in units})

    def is_unrelated(path: str) -> bool:
        index = bisect_left(paths, convert_location_to_path(path))
        return index == len(paths) or not paths[index].startswith(convert_location_to_path(path))

    files = dict.fromkeys(unit.file for unit in units)
    inventory = _inspect_files(files, options, is_unrelated, lambda _: None)
    requested_paths = set(paths)
    problems = (
        problem
        for problem in inventory.problems
        if convert_location_to_path(problem.location) in requested_paths
    )
    return inventory._replace(problems=tuple(problems))


def _inspect_files(
    paths: Paths,
    options: ScanOptions,
    is_excluded: ExcludePredicate,
    progress: ProgressCallback,
) -> Inventory:
    inspect_with_options = partial(_inspect_file, options)
    units: list[Unit] = []
    problems: list[Problem] = []
    for batch in _create_batches(
        walk_paths([os.fspath(path) for path in paths], is_excluded), problems
    ):
        for file, result in zip(batch, map_in_subprocess(inspect_with_options, batch), strict=True):
            if isinstance(result, FormatError):
                problems.append(Problem(file.location, file.file, str(result)))
            else:
                units.append(result)
            progress(len(units))
    return Inventory(tuple(units), tuple(problems))


def _inspect_file(options: ScanOptions, file: DiscoveredFile) -> Unit:
    return inspect_file(*file, options)._replace(size=len(file.data))


def _create_batches(
    items: Iterable[WalkItem], problems: list[Problem]
) -> Iterator[list[DiscoveredFile]]:
    batch: list[DiscoveredFile] = []
    buffer_ids: set[int] = set()
    batch_size = fd_count = 0
    for item in items:
        if isinstance(item, Problem):
            problems.append(item)
        elif item:
            batch.append(item)
            buffer = item.data.buffer
            if isinstance(buffer, mmap.mmap):
                batch_size += len(item.data)
                fd_count += id(buffer) not in buffer_ids
            elif id(buffer) not in buffer_ids:
                batch_size += len(buffer)
            buffer_ids.add(id(buffer))
        if item is None or batch_size >= _MAX_BATCH_BYTES or fd_count >= _MAX_BATCH_FDS:
            yield batch
            batch, buffer_ids, batch_size, fd_count = [], set(), 0, 0
    yield batch
