"""Caches the output of toolchain queries such as `-###`, so that a relink starts no program.

The working directory is replaced by a placeholder in the query, the result and the dependencies,
so that a second checkout shares the entry. That checkout then validates its own files, and gets
the result only if they are the same files that the first one used.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from pruner.cache import entry, manifest
from pruner.cache.storage import Cache
from pruner.util.environment import get_stable_environment

_WORKING_DIRECTORY_PLACEHOLDER = "/pruner-working-directory"


def load_query_result[T](cache: Cache, query: object, result_type: Callable[..., T]) -> T | None:
    """Return the cached result of `query`, or None if it is missing or a dependency changed."""
    if not (metadata := cache.get_metadata(_compute_key(query))):
        return None
    text = metadata.decode().replace(_WORKING_DIRECTORY_PLACEHOLDER, _encode_working_directory())
    return manifest.deserialize_manifest(text, result_type)


def store_query_result(
    cache: Cache,
    query: object,
    result: tuple[object, ...],
    paths: Iterable[str],
    start_time_ns: int,
) -> None:
    """Cache `result` for as long as `paths` stay as they were at `start_time_ns`."""
    if cache.is_enabled and (text := manifest.serialize_manifest(result, paths, start_time_ns)):
        cache.put_metadata(_compute_key(query), _replace_working_directory(text).encode())


def find_toolchain_paths(jobs: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yield the toolchain's files and directories that `jobs` name, and their parents."""
    for job in jobs:
        for previous_arg, arg in pairwise(["", *job]):
            path = arg.removeprefix("-L").removeprefix("-input=").removeprefix("--linker-path=")
            is_placeholder = path.startswith(("/pruner-", "/dev/"))
            is_read = previous_arg not in ("-o", "-dumpdir", "-rpath")
            if path.startswith("/") and is_read and not is_placeholder:
                yield from (path, os.path.dirname(path))
                if "/crtbegin" in path:
                    # The driver would select a newer GCC that is installed next to this one.
                    yield os.path.dirname(os.path.dirname(path))


def _compute_key(query: object) -> str:
    # The driver gets LIBRARY_PATH as placeholders, which are part of the query.
    environment = get_stable_environment() | {"LIBRARY_PATH": ""}
    text = json.dumps([os.uname().nodename, environment, query])
    return entry.compute_key("query", _replace_working_directory(text))


def _replace_working_directory(json_text: str) -> str:
    pattern = re.escape(_encode_working_directory()) + r'(?=[/"])'
    return re.sub(pattern, _WORKING_DIRECTORY_PLACEHOLDER, json_text)


def _encode_working_directory() -> str:
    """Return the working directory as it appears inside a JSON string."""
    return json.dumps(os.getcwd())[1:-1]
