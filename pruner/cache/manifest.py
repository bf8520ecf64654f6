"""Serialize a named tuple with the stat signatures of the paths that it depends on."""

import json
from collections.abc import Callable, Iterable

from pruner.cache.file_digests import get_stat_signature, parse_ctime_ns

# File timestamps have a coarser resolution than `time.time_ns`.
_TIMESTAMP_RESOLUTION_NS = 20 * 10**6


def deserialize_manifest[T](manifest: str | bytes, value_type: Callable[..., T]) -> T | None:
    """Return the `value_type` in `manifest`, or None if one of its paths has changed."""
    paths, signatures, fields = json.loads(manifest)
    return value_type(*fields) if signatures == list(map(get_stat_signature, paths)) else None


def serialize_manifest(
    value: tuple[object, ...], paths: Iterable[str], start_time_ns: int
) -> str | None:
    """Return a manifest of `value`, or None if one of `paths` changed after `start_time_ns`."""
    unique_paths = list(dict.fromkeys(paths))
    signatures = list(map(get_stat_signature, unique_paths))
    if any(
        ctime > start_time_ns - _TIMESTAMP_RESOLUTION_NS
        for ctime in map(parse_ctime_ns, signatures)
    ):
        return None
    return json.dumps([unique_paths, signatures, value])
