"""Extracts device code from its containers, and writes it decompressed to separate files."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from pruner.audit.analysis.code import ScanOptions
from pruner.audit.model import Code, Problem
from pruner.audit.scan import Paths, ProgressCallback, scan_paths
from pruner.formats.device import registry
from pruner.formats.region import FormatError, Region
from pruner.payloads import containers
from pruner.payloads.containers import OffloadEntry
from pruner.targets.target_names import is_target_match
from pruner.util.kernel_names import get_source_function
from pruner.util.kernel_templates import get_template_name
from pruner.util.text_format import demangle_symbol

_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_]+")
_MAX_COMPONENT_LENGTH = 80


class Extraction(NamedTuple):
    written: tuple[str, ...]
    problems: tuple[Problem, ...]
    """The unreadable inputs, and the output files that already existed."""


def extract_images(
    paths: Paths,
    folder: str | os.PathLike[str],
    *,
    kernels: Sequence[str] = (),
    targets: Sequence[str] = (),
    progress: ProgressCallback = lambda _: None,
) -> Extraction:
    """Write the code in `paths` that matches `kernels` and `targets` to the directory `folder`.

    An empty filter matches everything. The parameter names are part of `pruner.api`.
    """

    def is_staging_directory(path: str) -> bool:
        return os.path.basename(path) == os.path.basename(staging_directory)

    os.makedirs(folder, exist_ok=True)
    written_paths = []
    with tempfile.TemporaryDirectory(prefix=".pruner-", dir=folder) as staging_directory:
        write = partial(_write_matching_entries, staging_directory, kernels, targets)
        problems = list(
            scan_paths(
                paths, ScanOptions(visit_code=write), is_staging_directory, progress
            ).problems
        )
        for name in sorted(os.listdir(staging_directory)):
            path = os.path.join(folder, name)
            try:
                # Exclusive creation fails for any existing file, including a dangling symlink.
                open(path, "x").close()
            except FileExistsError:
                problems.append(Problem(path, path, "already exists; not overwritten"))
            else:
                os.replace(os.path.join(staging_directory, name), path)
                written_paths.append(path)
    return Extraction(tuple(written_paths), tuple(problems))


def _write_matching_entries(
    staging_directory: str, kernels: Sequence[str], targets: Sequence[str], code: Code, data: Region
) -> None:
    symbols = [kernel.symbol for kernel in code.kernels]
    if kernels and not (symbols := [name for name in symbols if _is_kernel_match(name, kernels)]):
        return
    name_counts: Counter[tuple[str, str]] = Counter()
    for entry in containers.split_image(OffloadEntry(code.kind, code.target, data, 0)):
        if any(is_target_match(entry.target, pattern) for pattern in targets or ["*"]):
            stem = _make_stem(symbols, entry.target, code)
            suffix = registry.detect_format(entry.data).file_suffix
            # An image may contain several binaries for one target.
            name_counts[stem, suffix] += 1
            number = f".{name_counts[stem, suffix]}" if name_counts[stem, suffix] > 1 else ""
            _write_file(os.path.join(staging_directory, f"{stem}{number}.{suffix}"), entry.data)


def _is_kernel_match(symbol: str, patterns: Sequence[str]) -> bool:
    names = (
        symbol,
        demangle_symbol(symbol),
        get_template_name(symbol),
        get_source_function(symbol),
    )
    return any(
        pattern in name or fnmatchcase(name, pattern) for pattern in patterns for name in names
    )


def _make_stem(symbols: Sequence[str], target: str, code: Code) -> str:
    """Return a sanitized file name without suffix. Copies of an image get the same name."""
    components = (get_source_function(symbols[0]) if symbols else "no kernel", target)
    sanitized = (
        _UNSAFE_CHARACTERS.sub("_", component)[-_MAX_COMPONENT_LENGTH:] for component in components
    )
    return "-".join([*sanitized, code.short_digest])


def _write_file(path: str, data: Region) -> None:
    try:
        with open(path, "wb") as file:
            # A fatbin pads PTX with zeros, which ptxas rejects in a file.
            file.write(bytes(data).rstrip(b"\0") if path.endswith(".ptx") else data.get_view())
    except OSError as error:
        if os.path.exists(path):
            os.remove(path)
        raise FormatError(f"cannot write {os.path.basename(path)}: {error.strerror}") from None
